"""Operators that move elements and compute nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from planish.ir.graph import Node, Op, require
from planish.ir.ops.elementwise import broadcast_shape
from planish.ir.tensor import Array, Shape, Tensor


@dataclass(frozen=True)
class Movement(Op):
    """An operator whose output has the dtype and the grid of the tensors it takes elements from."""

    def moved(self, node: Node) -> Sequence[Tensor]:
        return node.inputs

    def check(self, node: Node) -> None:
        types = {(tensor.dtype, tensor.grid) for tensor in (*self.moved(node), node.output)}
        require(len(types) == 1, "its inputs and its output need one type, scale and zero point")


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(math.prod(self.shape) == inputs[0].size, f"{inputs[0].shape} cannot become {self.shape}")
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0].reshape(self.shape),)


@dataclass(frozen=True)
class Transpose(Movement):
    permutation: tuple[int, ...]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(sorted(self.permutation) == list(range(len(shape))), f"{self.permutation} misses {shape}")
        return (tuple(shape[axis] for axis in self.permutation),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0].transpose(self.permutation),)


@dataclass(frozen=True)
class Slice(Movement):
    """On each axis, `shape` elements from `starts` on, `steps` apart. A step may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    @staticmethod
    def of(shape: Shape, slices: Sequence[slice]) -> "Slice":
        """What Python's slices, one for each axis, take from a tensor of this shape."""
        spans = [range(*part.indices(size)) for part, size in zip(slices, shape, strict=True)]
        return Slice(
            tuple(span.start if span else 0 for span in spans),
            tuple(span.step if len(span) > 1 else 1 for span in spans),
            tuple(map(len, spans)),
        )

    @staticmethod
    def along(shape: Shape, axis: int, start: int, stop: int) -> "Slice":
        return Slice.of(shape, [slice(start, stop) if a == axis else slice(None) for a in range(len(shape))])

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        source = inputs[0].shape
        require(len(source) == len(self.starts) == len(self.steps) == len(self.shape), "its rank is wrong")
        for size, start, step, count in zip(source, self.starts, self.steps, self.shape, strict=True):
            inside = count == 0 or (0 <= start < size and 0 <= start + step * (count - 1) < size)
            require(inside and step != 0, f"it reaches outside {source}")
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        tail = values[0][tuple(slice(a, None, b) for a, b in zip(self.starts, self.steps, strict=True))]
        return (tail[tuple(slice(count) for count in self.shape)],)


@dataclass(frozen=True)
class Broadcast(Movement):
    shape: Shape

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        source = inputs[0].shape
        require(broadcast_shape(source, self.shape) == self.shape, f"{source} is larger than {self.shape}")
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.broadcast_to(values[0], self.shape),)


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shapes = [tensor.shape for tensor in inputs]
        others = {(len(shape), shape[: self.axis], shape[self.axis + 1 :]) for shape in shapes}
        require(len(others) == 1 and 0 <= self.axis < len(shapes[0]), f"{shapes} cannot be joined")
        ((_, before, after),) = others
        return ((*before, sum(shape[self.axis] for shape in shapes), *after),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.concatenate(values, self.axis),)


@dataclass(frozen=True)
class Paste(Movement):
    """The first input with the second written over it from `starts` on. A cache is updated in place so."""

    starts: tuple[int, ...]

    def block(self, shape: Shape) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.starts, shape, strict=True))

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        whole, block = (tensor.shape for tensor in inputs)
        require(len(whole) == len(block) == len(self.starts) > 0, "its rank is wrong")
        spans = zip(self.block(block), whole, strict=True)
        require(
            all(0 <= span.start < span.stop <= size for span, size in spans), f"it reaches outside {whole}"
        )
        return (whole,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        result = values[0].copy()
        result[self.block(values[1].shape)] = values[1]
        return (result,)


class Border(StrEnum):
    """NumPy's padding modes."""

    CONSTANT = auto()
    EDGE = auto()
    REFLECT = auto()
    SYMMETRIC = auto()
    WRAP = auto()


@dataclass(frozen=True)
class Pad(Movement):
    padding: tuple[tuple[int, int], ...]
    border: Border = Border.CONSTANT
    value: float = 0.0
    """A real number, also where the tensor is quantized."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(len(self.padding) == len(shape), f"its padding does not fit {shape}")
        require(all(min(pair) >= 0 for pair in self.padding), "its padding is negative")
        require(self.border == Border.CONSTANT or inputs[0].size > 0, "it repeats an empty tensor")
        return (tuple(size + sum(pair) for size, pair in zip(shape, self.padding, strict=True)),)

    def fill(self, node: Node) -> Array:
        """The stored number that a constant border holds."""
        output = node.output
        return output.quantize(self.value) if output.grid else np.asarray(self.value).astype(output.dtype)

    def source_indices(self, size: int, axis: int) -> Array:
        """For a border that repeats elements, the input index behind each output index of an axis."""
        return np.asarray(np.pad(np.arange(size), self.padding[axis], self.border.value))  # type: ignore[call-overload]

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if not self.padding:
            return (values[0],)
        if self.border == Border.CONSTANT:
            return (np.pad(values[0], self.padding, constant_values=self.fill(node)),)
        indices = [self.source_indices(size, axis) for axis, size in enumerate(values[0].shape)]
        return (values[0][np.ix_(*indices)],)


@dataclass(frozen=True)
class Gather(Movement):
    """Takes the entries of one axis that the second input lists.

    A negative index counts from the end. One that is still outside takes the nearest entry, so that
    generated code never leaves its arena.
    """

    axis: int

    def moved(self, node: Node) -> Sequence[Tensor]:
        return node.inputs[:1]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        source, indices = inputs
        require(0 <= self.axis < source.rank and source.shape[self.axis] > 0, f"it has no axis {self.axis}")
        require(indices.dtype.kind in "iu" and indices.grid is None, "its indices are not integers")
        return ((*source.shape[: self.axis], *indices.shape, *source.shape[self.axis + 1 :]),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.take(values[0], bounded_indices(values[1], node.input.shape[self.axis]), self.axis),)


def bounded_indices(indices: Array, size: int) -> Array:
    indices = indices.astype(np.int64)
    return np.asarray(np.clip(np.where(indices < 0, indices + size, indices), 0, size - 1))
