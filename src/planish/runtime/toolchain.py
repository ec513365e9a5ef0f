"""Finding compilers and emulators."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from planish.errors import PlanishError
from planish.runtime import cpu, zig

DEBIAN_PACKAGES = {
    "gcc": "gcc",
    "clang": "clang",
    "arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
    "x86_64-linux-gnu-gcc": "gcc-x86-64-linux-gnu",
    "qemu-system-arm": "qemu-system-arm",
    "qemu-aarch64": "qemu-user",
}
TRIPLES = {"cortex-m": "arm-none-eabi", "aarch64": "aarch64-linux-gnu", "x86_64": "x86_64-linux-gnu"}
ZIG_ADVICE = "or get a compiler from pip: `pip install ziglang`, which is the extra `toolchain`"
# A manifest's flags are gcc's, and clang has no use for some of them.
CLANG_LENIENCE = ("-Qunused-arguments", "-Wno-ignored-optimization-argument")


class MissingTool(PlanishError):
    """A compiler or an emulator that is not installed."""


@dataclass(frozen=True)
class Toolchain:
    """Commands that compile and link for one machine."""

    name: str
    compile: tuple[str, ...]
    link: tuple[str, ...]
    zig_target: zig.ZigTarget | None = None

    @property
    def version(self) -> str:
        return tool_version(self.compile)

    def translate(self, flags: Sequence[str], *, linking: bool = False) -> Sequence[str]:
        """gcc's flags in this compiler's spelling."""
        return self.zig_target.translate(flags, linking=linking) if self.zig_target else flags


def find_tool(name: str, alternative: str = "") -> str:
    path = shutil.which(name)
    if path is None:
        advice = f"`apt-get install {DEBIAN_PACKAGES[name]}`" + (f", {alternative}" if alternative else "")
        raise MissingTool(f"{name} is not installed. Install it with {advice}.")
    return path


@cache
def tool_version(command: tuple[str, ...]) -> str:
    result = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    return result.stdout.partition("\n")[0]


def find_toolchain(machine: str, compiler: str | None = None, *, needs_math: bool = True) -> Toolchain:
    """The toolchain for a target's machine. `compiler` is gcc, clang or zig; by default, what is here."""
    is_native = machine in ("any", cpu.machine())
    if compiler == "zig":
        return _zig(zig.ZigTarget(machine, is_native, needs_math))
    try:
        return _native(compiler) if is_native else _cross(TRIPLES[machine], compiler)
    except MissingTool:
        if compiler is None and importlib.util.find_spec("ziglang"):
            return _zig(zig.ZigTarget(machine, is_native, needs_math))
        raise


def _native(compiler: str | None) -> Toolchain:
    command = () if compiler else tuple(shlex.split(os.environ.get("CC", "")))
    if command and not shutil.which(command[0]):
        raise PlanishError(f"CC names {command[0]!r}, which is not installed. Correct CC, or unset it.")
    if not command:
        name = compiler or next(filter(shutil.which, ("gcc", "clang", "cc")), "gcc")
        command = (find_tool(name, ZIG_ADVICE),)
    lenience = CLANG_LENIENCE if "clang" in tool_version(command) else ()
    return Toolchain(Path(command[0]).name, (*command, *lenience), (*command, *lenience))


def _cross(triple: str, compiler: str | None) -> Toolchain:
    gcc = find_tool(f"{triple}-gcc", ZIG_ADVICE)
    headers = _library_headers(gcc)
    if compiler != "clang":
        return Toolchain(f"{triple}-gcc", (gcc,), (gcc,))
    # Clang borrows gcc's C library and linker, whose enums are short on bare metal.
    enums = ("-fshort-enums",) if triple == TRIPLES["cortex-m"] else ()
    clang = (find_tool("clang"), f"--target={triple}", "-idirafter", headers, *enums, *CLANG_LENIENCE)
    return Toolchain("clang", clang, (gcc,))


@cache
def _library_headers(gcc: str) -> str:
    result = subprocess.run(
        [gcc, "-E", "-xc", "-"], input="#include <string.h>\n", capture_output=True, text=True
    )
    found = re.search(r'"([^"]*)/string\.h"', result.stdout)
    if found is None:
        name = Path(gcc).name
        raise MissingTool(
            f"{name} has no C library. Install it with `apt-get install {DEBIAN_PACKAGES[name]}`."
        )
    return found[1]


def _zig(target: zig.ZigTarget) -> Toolchain:
    if not importlib.util.find_spec("ziglang"):
        raise MissingTool("ziglang is not installed. Install it with `pip install ziglang`.")
    return Toolchain("zig", (*zig.COMMAND, *CLANG_LENIENCE), (*zig.COMMAND, *CLANG_LENIENCE), target)
