"""Operators that take indices, and those that make tensors from shapes."""

import math

import numpy as np

from planish.formats import limits
from planish.formats.tflite.dot import real_constant
from planish.formats.tflite.layer import Layer, axis_of
from planish.formats.tflite.tensors import of_type
from planish.ir.graph import require
from planish.ir.ops.elementwise import Combine, Select, broadcast_shape
from planish.ir.ops.movement import Broadcast, Gather
from planish.ir.ops.reduce import Fold, Reduce
from planish.ir.ops.unary import Cast
from planish.ir.tensor import FLOAT32, INT32, Tensor


def _indices(layer: Layer, index: int) -> Tensor:
    indices = layer.input(index)
    require(indices.dtype.kind in "iu", f"its indices are {indices.dtype}")
    is_plain = indices.dtype.itemsize >= 4 and indices.grid is None
    return indices if is_plain else layer.add(Cast(), indices, like=of_type(INT32))


def _rows(layer: Layer, index: int) -> Tensor:
    """What is gathered from. Quantized rows of a float embedding are expanded."""
    is_hybrid = layer.output().dtype == FLOAT32 and layer.declared(index).type != "FLOAT32"
    return real_constant(layer, index, "table") if is_hybrid else layer.input(index)


def gather(layer: Layer) -> Tensor:
    source, indices = _rows(layer, 0), _indices(layer, 1)
    axis, shared = axis_of(layer.option("axis"), source.rank), layer.option("batch_dims")
    if not shared:
        return layer.add(Gather(axis), source, indices)
    shared += indices.rank * (shared < 0)
    require(0 <= shared <= axis and source.shape[:shared] == indices.shape[:shared], "its batches differ")
    count = math.prod(source.shape[:shared])
    require(count > 0, "its batch is empty")
    shape = (*source.shape[:axis], *indices.shape[shared:], *source.shape[axis + 1 :])
    source = layer.reshape(source, (count, *source.shape[shared:]))
    indices = layer.reshape(indices, (count, indices.size // count))
    parts = [
        layer.add(Gather(axis - shared + 1), *(layer.take(t, 0, batch, batch + 1) for t in (source, indices)))
        for batch in range(count)
    ]
    return layer.reshape(layer.join(parts, 0), shape)


def gather_coordinates(layer: Layer) -> Tensor:
    source, indices = layer.input(0), _indices(layer, 1)
    require(indices.rank > 0 and indices.shape[-1] <= source.rank, "its coordinates do not fit its input")
    indexed, rest = source.shape[: indices.shape[-1]], source.shape[indices.shape[-1] :]
    strides = [math.prod(indexed[axis + 1 :]) for axis in range(len(indexed))]
    rows = layer.add(Reduce(Fold.SUM, (indices.rank - 1,)), layer.combine(Combine.MUL, indices, strides))
    flat = layer.reshape(source, (math.prod(indexed), *rest))
    return layer.add(Gather(0), flat, layer.reshape(rows, indices.shape[:-1]))


def embedding_lookup(layer: Layer) -> Tensor:
    return layer.add(Gather(0), _rows(layer, 1), _indices(layer, 0))


def update_slice(layer: Layer) -> Tensor:
    """Spreads the update over the whole tensor, and chooses it inside its box."""
    source, update, starts = layer.moved(0), layer.moved(1), _indices(layer, 2)
    fits = starts.shape == (source.rank,) == (update.rank,) and all(
        map(int.__le__, update.shape, source.shape)
    )
    require(fits, f"an update of shape {update.shape} does not fit {source.shape}")
    inside = Tensor.constant(f"{layer.name}/inside", True)
    for axis, (size, span) in enumerate(zip(source.shape, update.shape, strict=True)):
        if size != span:
            start = layer.combine(Combine.MAX, layer.take(starts, 0, axis, axis + 1), 0)
            start = layer.combine(Combine.MIN, start, size - span)
            offsets = layer.combine(Combine.SUB, starts.with_value(np.arange(size)), start)
            bounded = layer.combine(Combine.MIN, layer.combine(Combine.MAX, offsets, 0), span - 1)
            update = layer.add(Gather(axis), update, bounded)
            covered = layer.combine(Combine.EQUAL, offsets, bounded)
            covered = layer.reshape(covered, (size, *[1] * (source.rank - 1 - axis)))
            inside = layer.combine(Combine.AND, inside, covered)
    return layer.add(Select(), inside, update, source)


def shape(layer: Layer) -> Tensor:
    # The output tensor has the same type.
    layer.ignore("out_type")
    return layer.result(Cast(), Tensor.constant(layer.name, layer.input().shape, INT32))


def broadcast_shapes(layer: Layer) -> Tensor:
    sizes = broadcast_shape(*(tuple(layer.integers(index, "shapes")) for index in (0, 1)))
    return layer.result(Cast(), Tensor.constant(layer.name, sizes, INT32))


def fill(layer: Layer) -> Tensor:
    return layer.add(Broadcast(tuple(layer.integers(0, "shape"))), layer.reshape(layer.input(1), ()))


def zeros_like(layer: Layer) -> Tensor:
    """Stored zeros, whatever the zero point, as in TFLite Micro."""
    return layer.add(Broadcast(layer.input().shape), layer.output().with_value(0))


def arange(layer: Layer) -> Tensor:
    start, stop, step = (layer.reshape(layer.input(index), ()) for index in range(3))
    first, last, stride = (float(layer.constant(index, "range").item()) for index in range(3))
    require(stride != 0 and math.isfinite((last - first) / stride), "its range has no end")
    count = max(0, math.ceil((last - first) / stride))
    limits.check_tensor(layer.name, (count,), 8)
    offsets = layer.combine(Combine.MUL, stop.with_value(np.arange(count)), step)
    return layer.combine(Combine.ADD, offsets, start)
