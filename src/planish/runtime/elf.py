"""Sections and symbols of little-endian ELF files, as the toolchain has just written them."""

import struct
from dataclasses import dataclass
from pathlib import Path

from planish.errors import PlanishError

SYMBOL_TABLE, NO_BITS = 2, 8
ALLOCATED = 2
FUNCTION = 2


class NotElf(PlanishError):
    """An object file of another format."""


@dataclass(frozen=True)
class Section:
    name: str
    kind: int
    flags: int
    address: int
    data: bytes
    link: int

    @property
    def in_flash(self) -> bool:
        return bool(self.flags & ALLOCATED) and self.kind != NO_BITS


@dataclass(frozen=True)
class Function:
    name: str
    address: int
    size: int


def read_sections(path: Path) -> list[Section]:
    image = path.read_bytes()
    if image[:4] != b"\x7fELF":
        raise NotElf("Code is measured in ELF files, and this compiler writes another kind. Use Linux.")
    wide = image[4] == 2
    start, size, count, names = struct.unpack_from("<40xQ10xHHH" if wide else "<32xI10xHHH", image)
    rows = [struct.unpack_from("<IIQQQQI" if wide else "<7I", image, start + i * size) for i in range(count)]
    return [
        Section(
            _text(image, rows[names][4] + name), kind, flags, address, image[offset : offset + length], link
        )
        for name, kind, flags, address, offset, length, link in rows
    ]


def read_functions(path: Path) -> list[Function]:
    """The functions of a 32-bit Arm program, at their even addresses."""
    sections = read_sections(path)
    return [
        Function(_text(sections[table.link].data, name), address & ~1, size)
        for table in sections
        if table.kind == SYMBOL_TABLE
        for name, address, size, info in struct.iter_unpack("<IIIB3x", table.data)
        if info & 0xF == FUNCTION
    ]


def _text(strings: bytes, start: int) -> str:
    return strings[start : strings.index(0, start)].decode()
