"""Zig's C compiler, which pip can install. It is clang, but names processors in its own way."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

COMMAND = (sys.executable, "-m", "ziglang", "cc", "-g0", "-fno-sanitize=undefined")
FPU_FEATURES = {"fpv4-sp-d16": "vfp4d16sp", "fpv5-sp-d16": "fp_armv8d16sp", "fpv5-d16": "fp_armv8d16"}
PROCESSOR_FLAGS = ("-mcpu", "-march", "-mfpu", "-mfloat-abi", "-mthumb")


@dataclass(frozen=True)
class ZigTarget:
    machine: str
    is_native: bool
    needs_math: bool

    def translate(self, flags: Sequence[str], *, linking: bool) -> list[str]:
        """gcc's flags in Zig's spelling."""
        options = [flag.partition("=") for flag in flags]
        chosen = {name: value for name, _, value in options if name in PROCESSOR_FLAGS}
        others = ["".join(option) for option in options if option[0] not in PROCESSOR_FLAGS]
        if self.machine == "cortex-m":
            return [*self._cortex_m(chosen, linking), *(flag for flag in others if flag != "-lm")]
        if self.is_native:
            # Zig's default is this very processor, which has whatever a target that runs here needs.
            return ["-mcpu=baseline", *others] if self.machine == "any" else others
        dot_product = "+v8_2a+dotprod" if "dotprod" in chosen.get("-march", "") else ""
        return ["-target", f"{self.machine}-linux-musl", f"-mcpu=baseline{dot_product}", *others]

    def _cortex_m(self, chosen: dict[str, str], linking: bool) -> list[str]:
        """Zig has no C library for bare metal, so musl lends its headers, and its libm when it is needed."""
        core, abi = chosen.get("-mcpu", "cortex-m3").replace("-", "_"), chosen.get("-mfloat-abi", "soft")
        features = ["dsp"] if core == "cortex_m33" else []
        if abi != "soft":
            features.append(FPU_FEATURES.get(chosen.get("-mfpu", ""), "mve_fp"))
        system, library = ("freestanding", "") if linking and not self.needs_math else ("linux", "musl")
        if linking and library and core == "cortex_m0":
            # musl needs Thumb-2, which the board that stands in for an M0 has.
            core, features = "cortex_m3", ["strict_align"]
        triple = f"thumb-{system}-{library}eabi{'hf' if abi == 'hard' else ''}"
        return ["-target", triple, f"-mcpu={'+'.join([core, *features])}", "-fno-PIC", "-fno-stack-protector"]
