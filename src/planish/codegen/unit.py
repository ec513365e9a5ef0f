"""What the layers of one build share: headers, helper functions and constants."""

import hashlib
import re
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from planish.codegen.constants import Constant
from planish.ir.tensor import Array

_INCLUDE = re.compile(r'^#include ([<"])(.+)[>"]\n', re.MULTILINE)


@dataclass(frozen=True)
class Pool:
    """The constants of a build by content, so that equal ones are stored once."""

    prefix: str
    constants: dict[bytes, Constant]


class Unit:
    """One version of the layers: the tuned one, or the plain one."""

    def __init__(self, pool: Pool, tag: str = "") -> None:
        self.headers: set[str] = set()
        self.helpers: dict[str, str] = {}
        self.constants: dict[str, Constant] = {}
        self._pool, self._tag = pool, tag
        self._shared_names: dict[str, str] = {}

    def use(self, file: str) -> None:
        """Adds `kernels/c/FILE.c` after the files that it includes."""
        if file in self.helpers:
            return
        text = (files("planish.codegen.kernels") / "c" / f"{file}.c").read_text("utf-8")
        for bracket, name in _INCLUDE.findall(text):
            if bracket == "<":
                self.headers.add(name)
            else:
                self.use(name.removesuffix(".c"))
        self.helpers[file] = re.sub(r"\n{3,}", "\n\n", _INCLUDE.sub("", text)).strip() + "\n"

    def share(self, stem: str, definition: str) -> str:
        """Defines a generated function once, however many layers ask for it, and gives its name.

        The definition calls the function `@NAME@`.
        """
        name = self._shared_names.setdefault(definition, f"{stem}{len(self.helpers)}")
        self.helpers.setdefault(definition, definition.replace("@NAME@", name))
        return name

    def constant(self, name: str, values: Array, alignment: int) -> str:
        """An expression that points at the array's elements, in row-major order."""
        flat = np.ascontiguousarray(values if values.size else np.zeros(1, values.dtype)).ravel()
        alignment = max(alignment, flat.itemsize)
        key = hashlib.sha256(f"{flat.dtype}{alignment}".encode() + flat.tobytes()).digest()
        fresh = Constant(f"{self._pool.prefix}_{name}{self._tag}", flat, alignment)
        constant = self._pool.constants.setdefault(key, fresh)
        known = self.constants.setdefault(constant.name, constant)
        assert known is constant, f"two different constants are both called {name}"
        return constant.pointer
