"""What a kernel sees while it writes the body of one layer's function."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from planish.codegen.code import Code, c_type, linear
from planish.codegen.pattern import Pattern
from planish.codegen.unit import Unit
from planish.ir.graph import Node
from planish.ir.tensor import Array, Tensor
from planish.plan.result import Placement
from planish.plan.task import Reach


@dataclass(frozen=True)
class Operand:
    """One tensor of a layer, as C. Rows are as the layer's `Pattern` cuts them."""

    pointer: str
    c_type: str
    rows: int
    row_size: int
    """In elements."""
    ring: int | None
    """Where it is set, only `row` finds a row; otherwise the whole tensor lies behind `pointer`."""
    row_alignment: int
    """The power of two, in bytes, that divides every row's address."""

    def row(self, index: str) -> str:
        """The address of a row, whose index must not be negative."""
        return linear(self.pointer, (self._slot(index), self.row_size))

    def _slot(self, index: str) -> str:
        ring = self.ring
        if ring is None or index == "0":
            return index
        index = index if index.isidentifier() else f"({index})"
        if ring & (ring - 1) == 0:
            return "0" if ring == 1 else f"{index} & {ring - 1}"
        # A multiplication, since small cores divide in a library call.
        shift = (self.rows * ring).bit_length()
        inverse = -(-(1 << shift) // ring)
        if self.rows * inverse >= 2**31:
            return f"{index} % {ring}"
        return f"{index} - {ring} * ({index} * {inverse} >> {shift})"


@dataclass(frozen=True)
class Site:
    """Where and how the plan runs one layer."""

    placements: Mapping[Tensor, Placement]
    scratch: int | None
    carry: int | None
    step: int
    alignment: int


class Frame:
    """The function computes rows `first` to `last - 1`, at most `step` of them in one call.

    Both are C expressions: parameters when the layer is streamed, numbers when one call does it all.
    """

    def __init__(self, node: Node, pattern: Pattern, site: Site, unit: Unit, name: str) -> None:
        self.node, self.pattern, self.unit, self.name = node, pattern, unit, name
        self.code = Code()
        self.step = site.step
        self.is_streamed = site.step < pattern.rows
        self.first: int | str = "first" if self.is_streamed else 0
        self.last: int | str = "last" if self.is_streamed else pattern.rows
        self.declarations: dict[str, str] = {}
        """By variable; the function keeps those that its body mentions."""
        self._site = site

    def input(self, index: int = 0) -> Operand:
        name = "input" if index == 0 else f"input{index}"
        return self._operand(name, self.node.inputs[index], self.pattern.reads.get(index, Reach()), "const ")

    def output(self, index: int = 0) -> Operand:
        name = "output" if index == 0 else f"output{index}"
        return self._operand(name, self.node.outputs[index], Reach() if index else self.pattern.write, "")

    def constant(self, name: str, values: Array, alignment: int = 1) -> str:
        """Puts an array into flash, and gives a variable that points at it."""
        pointer = self.unit.constant(f"{self.name}_{name}", values, alignment)
        self.declarations[name] = f"const {c_type(values.dtype)} *const {name} = {pointer};"
        return name

    def scratch(self, element: str = "int8_t") -> str:
        """The kernel's scratch, aligned like the arena. It holds junk at the start of each call."""
        return self._workspace("scratch", element, self._site.scratch)

    def carry(self, element: str) -> str:
        """The pattern's bytes that last from the layer's first call to its last."""
        return self._workspace("carry", element, self._site.carry)

    def use(self, *files: str) -> None:
        """Includes `kernels/c/FILE.c`, and the files that it includes."""
        for file in files:
            self.unit.use(file)

    def each_row(self, name: str = "y") -> AbstractContextManager[str]:
        """A loop over this call's rows, which gives the row's index."""
        if self.is_streamed and self.step == 1:
            return self._only_row()
        return self.code.loop(name, self.first, self.last)

    @contextmanager
    def _only_row(self) -> Iterator[str]:
        with self.code.block():
            yield "first"

    def _workspace(self, name: str, element: str, offset: int | None) -> str:
        assert offset is not None, f"{self.node.name} asked the planner for no {name}"
        self.declarations[name] = f"{element} *const {name} = ({element} *)({linear('arena', offset)});"
        return name

    def _operand(self, name: str, tensor: Tensor, reach: Reach, qualifier: str) -> Operand:
        element, batch = c_type(tensor.dtype), self.pattern.batch
        ring = None
        if tensor.is_constant:
            start = self.unit.constant(f"{self.name}_{name}", tensor.data, self._site.alignment)
        else:
            placement = self._site.placements[tensor]
            start, ring = f"({qualifier}{element} *)({linear('arena', placement.offset)})", placement.ring
        start = linear(start, ("image", tensor.size // batch if batch > 1 else 0))
        self.declarations[name] = f"{qualifier}{element} *const {name} = {start};"
        row_size = tensor.size // (batch * reach.rows * reach.planes)
        several = batch * reach.rows * reach.planes > 1
        alignment = math.gcd(self._site.alignment, row_size * tensor.dtype.itemsize if several else 0)
        return Operand(name, element, reach.rows, row_size, ring, alignment)


@dataclass(frozen=True)
class Kernel:
    """One way to compute a layer."""

    emit: Callable[[Frame], None]
    scratch: int = 0
    step: int = 1
    """The rows that a call should cover when the layer is streamed."""
    call_cost: float | None = None
    """What a further call costs, in multiply-accumulates, where that is not the target's usual figure."""
