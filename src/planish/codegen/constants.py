"""Constant arrays as C."""

from dataclasses import dataclass

import numpy as np

from planish.codegen.code import c_type, literal
from planish.ir.tensor import Array

_LONGEST_LIST = 16384
"""Compilers take a string hundreds of times faster than a list of numbers, but people read the list."""
_BYTES_PER_LINE = 512


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    values: Array
    alignment: int

    @property
    def is_bytes(self) -> bool:
        """Whether it is written as a string of little-endian bytes."""
        return self.values.size > _LONGEST_LIST or not np.isfinite(self.values).all()

    @property
    def pointer(self) -> str:
        return f"{self.name}.values" if self.is_bytes else self.name

    def declaration(self) -> str:
        element, count = c_type(self.values.dtype), self.values.size
        if not self.is_bytes:
            return f"extern const {element} {self.name}[{count}];"
        members = f"unsigned char bytes[{self.values.nbytes + 1}]; {element} values[{count}];"
        return f"extern const union {self.name} {{ {members} }} {self.name};"

    def definition(self, macro_prefix: str) -> str:
        attributes = f"{macro_prefix}_WEIGHTS_ATTRIBUTE"
        if self.alignment > self.values.itemsize:
            attributes += f" {macro_prefix}_ALIGNED({self.alignment})"
        if self.is_bytes:
            return f"{attributes} const union {self.name} {self.name} = {{\n{_string(self.values)}}};\n"
        dtype = self.values.dtype
        values = self.values.tolist()
        is_short = dtype.kind in "iu" and dtype.itemsize <= 2
        numbers = list(map(str, values)) if is_short else [literal(value, dtype) for value in values]
        width = 24 if dtype.itemsize == 1 else 8
        lines = "".join(
            f"    {', '.join(numbers[at : at + width])},\n" for at in range(0, len(numbers), width)
        )
        return f"{attributes} const {c_type(dtype)} {self.name}[{len(numbers)}] = {{\n{lines}}};\n"


def _string(values: Array) -> str:
    """Letters stand for themselves and every other byte is an octal escape, so nothing needs care."""
    spellings = [chr(b) if chr(b).isascii() and chr(b).isalpha() else f"\\{b:o}" for b in range(256)]
    table = np.array(spellings, "S4")
    data = values.astype(values.dtype.newbyteorder("<")).view(np.uint8)
    spelled, stride = table[data].tobytes(), _BYTES_PER_LINE * table.itemsize
    lines = b'"\n"'.join(spelled[at : at + stride] for at in range(0, len(spelled), stride))
    return '"' + lines.replace(b"\0", b"").decode("ascii") + '"\n'
