"""The QEMU boards that Cortex-M code runs on."""

from dataclasses import dataclass

ICOUNT_SHIFT = 7
"""While counting, each instruction advances the board's clock by 2**ICOUNT_SHIFT nanoseconds."""
STACK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Board:
    name: str
    counter: int = 0x40028018
    """The address of the FPGA's free-running counter."""
    megahertz: int = 25
    vectors: int = 0
    code: int = 0
    code_bits: int = 22
    ram: int = 0x20000000
    ram_bits: int = 22
    armv8: bool = False
    traps_unaligned: bool = False

    @property
    def defines(self) -> tuple[str, ...]:
        values = {
            "COUNTER": self.counter,
            "MEGAHERTZ": self.megahertz,
            "NANOSECONDS_PER_INSTRUCTION": 2**ICOUNT_SHIFT,
            "CODE": self.code,
            "CODE_BITS": self.code_bits,
            "ARMV8": self.armv8,
            "TRAPS_UNALIGNED": self.traps_unaligned,
        }
        return tuple(f"-DBOARD_{name}={value:#x}u" for name, value in values.items())

    @property
    def linker_script(self) -> str:
        """The stack comes first in RAM, so that overflowing it damages nothing unseen."""
        vector_bytes = 1024
        return f"""
ENTRY(board_boot)
MEMORY {{
    VECTORS : ORIGIN = {self.vectors:#x}, LENGTH = {vector_bytes}
    FLASH : ORIGIN = {self.code + vector_bytes:#x}, LENGTH = {2**self.code_bits - vector_bytes}
    RAM : ORIGIN = {self.ram + STACK_BYTES:#x}, LENGTH = {2**self.ram_bits - STACK_BYTES}
}}
board_stack_top = ORIGIN(RAM);
SECTIONS {{
    .vectors : {{ KEEP(*(.vectors)) }} > VECTORS
    .text : {{ *(.text*) }} > FLASH
    .rodata : {{ *(.rodata*) }} > FLASH
    .ARM.exidx : {{ *(.ARM.exidx*) }} > FLASH
    .data : {{ *(.data*) }} > RAM
    .bss : {{ *(.bss*) *(COMMON) }} > RAM
}}
"""

    def qemu_arguments(self, counting: bool) -> list[str]:
        quiet = ["-nic", "none", "-display", "none", "-monitor", "none", "-serial", "null"]
        clock = ["-icount", f"shift={ICOUNT_SHIFT},align=off,sleep=off"] if counting else []
        return ["-M", self.name, *quiet, "-semihosting-config", "enable=on,target=native", *clock, "-kernel"]


BOARDS = {
    # QEMU's only M0 board has 16 KB of RAM. An M3 that traps unaligned access runs the same code.
    "cortex-m0": Board("mps2-an385", traps_unaligned=True),
    "cortex-m4": Board("mps2-an386"),
    "cortex-m7": Board("mps2-an500"),
    "cortex-m33": Board(
        "mps2-an505", 0x50302018, 20, vectors=0x10000000, code=0x10000000, ram=0x38000000, armv8=True
    ),
    # This board's DDR is large enough for both.
    "cortex-m55": Board(
        "mps3-an547", 0x49302018, 20, code=0x60000000, code_bits=27, ram=0x68000000, ram_bits=27, armv8=True
    ),
}
