"""Writing C text."""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from planish.ir.tensor import DType

_C_TYPES: Mapping[str, str] = {"float32": "float", "bool": "uint8_t"}


def c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


def literal(value: float, dtype: DType) -> str:
    """A number as a C expression of that type, exactly. Infinities and NaN need `math.h`."""
    if dtype.kind != "f":
        whole = int(value)
        if whole in (-(2**31), -(2**63)):
            return f"INT{whole.bit_length()}_MIN"
        return str(whole) if abs(whole) < 2**31 else f"INT64_C({whole})"
    if math.isnan(value):
        return "NAN"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return ("-INFINITY" if value < 0 else "INFINITY") if np.isinf(single) else f"{single!s}f"


def comment(text: str) -> str:
    """A one-line comment in which any text stays text."""
    safe = text.encode("unicode_escape").decode("ascii")
    return "/* " + re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r"\\\g<0>", safe) + " */"


def linear(*terms: int | str | tuple[str, int]) -> str:
    """A sum of numbers, expressions and (variable, factor) pairs, without the parts that are zero."""
    parts = []
    for term in terms:
        if isinstance(term, str) and term != "0":
            parts.append(f"+ {term}")
        elif isinstance(term, tuple) and term[1] and term[0] != "0":
            name = term[0] if term[0].isidentifier() or term[0].isdigit() else f"({term[0]})"
            product = name if abs(term[1]) == 1 else f"{name} * {abs(term[1])}"
            parts.append(f"{'+' if term[1] > 0 else '-'} {product}")
    constant = sum(int(term) for term in terms if not isinstance(term, str | tuple))
    if constant or not parts:
        parts.append(f"{'+' if constant >= 0 else '-'} {abs(constant)}")
    text = " ".join(parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def unwrapped(lines: list[str]) -> list[str]:
    """The lines without their braces, if they are one bare block."""
    if not lines or lines[0].strip() != "{" or lines.index(lines[0].replace("{", "}")) != len(lines) - 1:
        return lines
    return [line.removeprefix("    ") for line in lines[1:-1]]


class Code:
    """Indented lines of C."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    def __call__(self, *texts: str) -> None:
        """Adds lines. A text of several lines keeps its own relative indentation."""
        for text in texts:
            lines = textwrap.dedent(text).strip("\n").splitlines() if "\n" in text else [text]
            self.lines += [line and "    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self(f"{header} {{".lstrip())
        start = len(self.lines)
        self._depth += 1
        yield
        self.lines[start:] = unwrapped(self.lines[start:])
        self._depth -= 1
        self("}")

    @contextmanager
    def loop(self, name: str, start: int | str, stop: int | str, step: int = 1) -> Iterator[str]:
        """A counted loop. Gives the index as an expression: a number, where there is only one turn."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            with self.block():
                yield str(start)
            return
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        with self.block(f"for (int32_t {name} = {start}; {name} < {stop}; {advance})"):
            yield name

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)
