"""Operators that move elements."""

import math

from planish.formats.tflite.layer import Layer, axis_of
from planish.ir.graph import require
from planish.ir.ops.movement import Pad
from planish.ir.tensor import Tensor


def reshape(layer: Layer) -> Tensor:
    source, shape = layer.input(), list(layer.option("new_shape", ()))
    if not layer.scope.is_resized:
        shape = list(layer.operator.outputs[0].shape)
    elif layer.has(1):
        shape = layer.integers(1, "shape")
    if shape.count(-1) == 1 and (known := -math.prod(shape)):
        shape[shape.index(-1)] = source.size // known
    return layer.reshape(source, shape)


def transpose(layer: Layer) -> Tensor:
    source = layer.input()
    axes = layer.integers(1, "permutation", source.rank)
    return layer.transpose(source, [axis_of(axis, source.rank) for axis in axes])


def _pairs(layer: Layer, index: int, role: str, count: int) -> tuple[tuple[int, int], ...]:
    numbers = layer.integers(index, role, 2 * count)
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def pad(layer: Layer) -> Tensor:
    source, value = layer.relabel(layer.input(), layer.output()), 0.0
    if layer.has(2):
        stored = layer.constant(2, "padding value")
        require(stored.size == 1, "it has several padding values")
        value = source.dequantize(stored).item()
    return layer.add(Pad(_pairs(layer, 1, "padding", source.rank), value=value), source)
