"""Convolutions, matrix products, pools, reductions and softmax."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from planish.formats.onnx.writer.clamps import define_clamped
from planish.formats.onnx.writer.movement import reshape
from planish.formats.onnx.writer.values import Values, placed
from planish.ir.graph import Node
from planish.ir.ops.dot import Conv, Dense, MatMul
from planish.ir.ops.indexing import TopIndices
from planish.ir.ops.interpolate import Interpolate
from planish.ir.ops.reduce import ArgReduce, Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, INT64, Grid, Tensor

_REDUCTIONS = {
    Fold.MEAN: "ReduceMean",
    Fold.SUM: "ReduceSum",
    Fold.MAX: "ReduceMax",
    Fold.MIN: "ReduceMin",
    Fold.PRODUCT: "ReduceProd",
}
_NO_PADDING = Window().padding


def write_conv(values: Values, node: Node, op: Conv) -> None:
    inputs = values.real(node.input, True), values.real(node.inputs[1], True), real_bias(values, *node.inputs)
    result = values.add("Conv", *inputs, main=True, group=op.groups, **_window(op.window))
    define_clamped(values, node.output, result, op.clamp, True)


def write_dense(values: Values, node: Node, op: Dense) -> None:
    source, output = node.input, node.output
    if source.rank != 2:
        rows = math.prod(source.shape[:-1])
        source, output = (replace(t, shape=(rows, t.shape[-1]), value=None) for t in (source, output))
        reshape(values, node.input, source)
    inputs = values.real(source), values.real(node.inputs[1]), real_bias(values, *node.inputs)
    define_clamped(values, output, values.add("Gemm", *inputs, main=True, transB=1), op.clamp, False)
    if output is not node.output:
        reshape(values, output, node.output)


def real_bias(values: Values, source: Tensor, weights: Tensor, bias: Tensor) -> str:
    """The real bias. A quantized one is on the accumulator's scale, whatever its own grid says."""
    if weights.grid is None:
        return values.real(bias)
    scaled = replace(bias, grid=Grid.of(np.float32(source.scale) * weights.grid.broadcast_scales(1)))
    values.hold(scaled, values.stored(bias))
    return values.real(scaled)


def write_matmul(values: Values, node: Node, op: MatMul) -> None:
    values.define(node.output, values.add("MatMul", *map(values.real, node.inputs), main=True))


def write_pool(values: Values, node: Node, op: Pool) -> None:
    image, window = values.real(node.input, True), op.window
    is_max = op.fold == Fold.MAX
    # ONNX counts all padding or none, and ONNX Runtime wants it narrower than the window.
    direct = (is_max or op.counted in (_NO_PADDING, window.padding)) and all(
        max(pair) < size for pair, size in zip(window.padding, window.size, strict=True)
    )
    if not direct:
        (top, bottom), (left, right) = window.padding
        fill = values.array(-np.inf if is_max else 0, FLOAT32)
        image = values.add("Pad", image, values.array([0, 0, top, left, 0, 0, bottom, right]), fill)
        window = replace(window, padding=_NO_PADDING)
    attributes = _window(window) | ({} if is_max else {"count_include_pad": int(op.counted != _NO_PADDING)})
    result = values.add("MaxPool" if is_max else "AveragePool", image, main=True, **attributes)
    if not (direct or is_max):
        shares = math.prod(window.size) / np.outer(op.counts(node, 0), op.counts(node, 1))
        result = values.add("Mul", result, values.array(shares, FLOAT32))
    define_clamped(values, node.output, result, op.clamp, True)


def _window(window: Window) -> dict[str, Any]:
    (top, bottom), (left, right) = window.padding
    attributes = {"kernel_shape": window.size, "strides": window.strides, "pads": (top, left, bottom, right)}
    return attributes | ({} if window.dilations == (1, 1) else {"dilations": window.dilations})


def write_reduce(values: Values, node: Node, op: Reduce) -> None:
    first = values.runs_first(node, node.inputs)
    result = values.real(node.input, first)
    if first and (op.fold, op.axes) == (Fold.MEAN, (1, 2)) and node.input.dtype == FLOAT32:
        result = values.add("GlobalAveragePool", result, main=True)
    elif op.axes:
        axes = values.array(sorted(placed(axis, first) for axis in op.axes))
        result = values.add(_REDUCTIONS[op.fold], result, axes, main=True)
    values.define(node.output, result, first)


def write_arg_reduce(values: Values, node: Node, op: ArgReduce) -> None:
    operator = "ArgMax" if op.fold == Fold.MAX else "ArgMin"
    source = values.real(node.input)
    index = values.add(operator, source, main=True, axis=op.axis, select_last_index=int(op.last))
    values.hold(node.output, values.cast(index, INT64, node.output.dtype))


def write_top_indices(values: Values, node: Node, op: TopIndices) -> None:
    values.add("TopK", values.real(node.input), values.array([op.count]), main=True, largest=int(op.largest))
    values.define(node.output, values.outputs(2)[1])


def write_interpolate(values: Values, node: Node, op: Interpolate) -> None:
    first = values.is_first(node.input)
    values.define(
        node.output, interpolated(values, values.real(node.input, first), node.input.rank, op, first), first
    )


def interpolated(values: Values, real: str, rank: int, op: Interpolate, first: bool) -> str:
    axis, terms = placed(op.axis, first), []
    for indices, weights in zip(np.transpose(op.indices), np.transpose(op.weights), strict=True):
        tap = values.add("Gather", real, values.array(indices), axis=axis)
        along = weights.reshape(-1, *[1] * (rank - 1 - axis))
        terms.append(values.add("Mul", tap, values.array(along, FLOAT32)))
    return values.add("Sum", *terms, main=True)


def write_softmax(values: Values, node: Node, op: Softmax) -> None:
    logits = values.real(node.input)
    if op.beta != 1:
        logits = values.add("Mul", logits, values.array(op.beta, FLOAT32))
    values.define(node.output, values.add("LogSoftmax" if op.log else "Softmax", logits, main=True, axis=-1))
