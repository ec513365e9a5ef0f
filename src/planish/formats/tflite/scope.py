"""What the operators of a model share while it is read: the growing graph, values and variables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from planish.formats import limits
from planish.formats.tflite import tensors
from planish.formats.tflite.flatbuffer import FileTensor
from planish.formats.tflite.tensors import Refusal
from planish.ir.builder import Builder
from planish.ir.graph import InvalidGraph, Node, State, require
from planish.ir.interpreter import evaluate_node
from planish.ir.ops.foreign import Foreign
from planish.ir.ops.unary import Cast
from planish.ir.tensor import Tensor
from planish.ir.verifier import verify_node


class FoldingBuilder(Builder):
    """Checks each node as it comes, and computes at once those that read only constants."""

    def __init__(self, stored_bytes: int) -> None:
        super().__init__()
        self._stored_bytes, self._folded_bytes, self._steps = stored_bytes, 0, 0

    def count_step(self) -> None:
        self._steps += 1
        limits.check_nodes(self._steps)

    def append(self, node: Node) -> tuple[Tensor, ...]:
        self.count_step()
        for tensor in node.outputs:
            limits.check_tensor(tensor.name, tensor.shape, tensor.dtype.itemsize)
        try:
            verify_node(node)
        except InvalidGraph as fault:
            # The shapes were checked when the outputs were made. What is left are types without arithmetic.
            raise Refusal(str(fault).removeprefix(f"{node.name}: ")) from None
        if isinstance(node.op, Foreign) or not all(tensor.is_constant for tensor in node.inputs):
            return super().append(node)
        self._folded_bytes += sum(tensor.nbytes for tensor in node.outputs)
        limits.check_folding(self._folded_bytes, self._stored_bytes)
        values = evaluate_node(node, [tensor.data for tensor in node.inputs])
        return tuple(tensor.with_value(value) for tensor, value in zip(node.outputs, values, strict=True))

    def relabel(self, tensor: Tensor, like: Tensor, name: str) -> Tensor:
        """The same stored numbers on another grid: TFLite Micro moves elements whatever their scales."""
        require(tensor.dtype == like.dtype, f"it has {tensor.dtype} where {like.dtype} is declared")
        if tensor.grid == like.grid:
            return tensor
        return self.add(Cast(), tensor, name=name, dtype=like.dtype, grid=like.grid)


Variable = FileTensor | Tensor
"""A variable tensor, or the constant that stands for a resource variable's handle."""


@dataclass
class Variables:
    """The values that survive a run. A variable becomes state when it is read before it is written."""

    builder: FoldingBuilder
    handles: dict[tuple[bytes, bytes], Tensor] = field(default_factory=dict)
    initial: dict[Variable, Tensor] = field(default_factory=dict)
    current: dict[Variable, Tensor] = field(default_factory=dict)
    written: dict[Variable, Tensor] = field(default_factory=dict)

    def read(self, variable: Variable, like: Tensor) -> Tensor:
        if variable in self.written:
            return self._as(self.written[variable], like)
        return self._as(self.current.setdefault(variable, replace(like, value=None)), like)

    def states(self) -> list[State]:
        return [
            State(
                current,
                self._as(self.written.get(variable, current), current),
                self._as(self.initial[variable], current).data if variable in self.initial else None,
            )
            for variable, current in self.current.items()
        ]

    def _as(self, tensor: Tensor, like: Tensor) -> Tensor:
        return self.builder.reshape(self.builder.relabel(tensor, like, like.name), like.shape)


@dataclass
class Scope:
    """One run of a subgraph."""

    builder: FoldingBuilder
    variables: Variables
    call: Callable[["Scope", int, Sequence[Tensor]], list[Tensor]]
    """Lowers another subgraph in place, and gives its outputs."""
    is_resized: bool
    """Whether the user bound an open dimension, so that the declared shapes no longer hold."""
    depth: int = 0
    values: dict[FileTensor, Tensor] = field(default_factory=dict)

    def read(self, declared: FileTensor) -> Tensor:
        if declared.is_variable and declared not in self.values:
            return self.variables.read(declared, tensors.inner(declared))
        if declared not in self.values:
            is_constant = declared.data.size > 0 or bool(declared.obstacle) or math.prod(declared.shape) == 0
            require(is_constant, f"{declared.name} is read before it is written, as in a cyclic graph")
            self.values[declared] = tensors.constant(declared)
        return self.values[declared]
