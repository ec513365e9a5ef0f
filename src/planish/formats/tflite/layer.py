"""What the lowering of one TFLite operator reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tflite
from numpy.typing import ArrayLike

from planish.formats.tflite import tensors
from planish.formats.tflite.flatbuffer import FileTensor, Operator, enum_names
from planish.formats.tflite.scope import Scope
from planish.formats.tflite.tensors import support
from planish.ir.arithmetic import Clamp
from planish.ir.graph import Op, require
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose
from planish.ir.tensor import Array, Tensor

ACTIVATIONS = enum_names(tflite.ActivationFunctionType)
CLAMPS = {"NONE": Clamp(), "RELU": Clamp(0.0), "RELU_N1_TO_1": Clamp(-1.0, 1.0), "RELU6": Clamp(0.0, 6.0)}


class Layer:
    """An operator being lowered. An option that its lowering never reads makes it a refusal."""

    def __init__(self, operator: Operator, scope: Scope) -> None:
        self.operator, self.scope, self.builder = operator, scope, scope.builder
        self.name = tensors.short_name(operator.outputs[0]) if operator.outputs else operator.name.lower()
        self.unread_options = set(operator.options)

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def declared(self, index: int) -> FileTensor:
        require(self.has(index), f"it lacks input {index}")
        declared = self.operator.inputs[index]
        assert declared is not None
        return declared

    def input(self, index: int = 0) -> Tensor:
        return self.scope.read(self.declared(index))

    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(max(1, len(self.operator.inputs)))]

    def output(self, index: int = 0) -> Tensor:
        """An output's declared shape, dtype and grid."""
        require(index < len(self.operator.outputs), f"it lacks output {index}")
        return tensors.inner(self.operator.outputs[index])

    def constant(self, index: int, role: str) -> Array:
        tensor = self.input(index)
        support(tensor.is_constant, f"it computes its {role} at run time")
        return tensor.data

    def integers(self, index: int, role: str, count: int | None = None) -> list[int]:
        values = self.constant(index, role)
        require(values.dtype.kind == "i", f"it has {values.dtype} for its {role}")
        require(count in (None, values.size), f"it has {values.size} numbers for its {role}, not {count}")
        return list(values.ravel().tolist())

    def option(self, name: str, default: Any = 0) -> Any:
        """`default` must be the schema's."""
        self.unread_options.discard(name)
        return self.operator.options.get(name, default)

    def ignore(self, *names: str) -> None:
        """Accepts options that cannot change the result."""
        self.unread_options.difference_update(names)

    def activation(self) -> str:
        number = self.option("fused_activation_function")
        return ACTIVATIONS.get(number, str(number))

    def clamp(self) -> Clamp:
        support(self.activation() in CLAMPS, f"its fused activation is {self.activation()}")
        return CLAMPS[self.activation()]

    def add(self, op: Op, *inputs: Tensor, like: Tensor | None = None) -> Tensor:
        """Adds a node, or computes it now from constants. `like` lends the output its dtype and grid."""
        dtype, grid = (like.dtype, like.grid) if like else (op.dtype(inputs), op.grid(inputs))
        return self.builder.add(op, *inputs, name=self.name, dtype=dtype, grid=grid)

    def result(self, op: Op, *inputs: Tensor) -> Tensor:
        """Adds a node whose output has the operator's declared dtype and grid."""
        return self.add(op, *inputs, like=self.output())

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor if tuple(shape) == tensor.shape else self.add(Reshape(tuple(shape)), tensor)

    def transpose(self, tensor: Tensor, permutation: Sequence[int]) -> Tensor:
        if tuple(permutation) == tuple(range(tensor.rank)):
            return tensor
        return self.add(Transpose(tuple(permutation)), tensor)

    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return self.add(Broadcast(tuple(shape)), tensor)

    def relabel(self, tensor: Tensor, like: Tensor) -> Tensor:
        return self.builder.relabel(tensor, like, self.name)

    def moved(self, index: int = 0) -> Tensor:
        """An input whose stored numbers pass to the output unchanged, on the output's grid."""
        return self.relabel(self.input(index), self.output())

    def combine(self, function: Combine, left: Tensor, right: Tensor | ArrayLike) -> Tensor:
        """A step on plain numbers, or on tensors of one grid."""
        if not isinstance(right, Tensor):
            right = Tensor.constant(f"{self.name}/{function}", right, left.dtype, left.grid)
        return self.add(Binary(function), left, right)

    def take(self, tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
        if (start, stop) == (0, tensor.shape[axis]):
            return tensor
        return self.add(Slice.along(tensor.shape, axis, start, stop), tensor)

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add(Concat(axis), *parts)


Lowering = Callable[[Layer], Tensor | Sequence[Tensor]]


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank
