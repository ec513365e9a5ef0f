"""Operators that move elements."""

import numpy as np

from planish.formats.onnx.description import TO_LAST
from planish.formats.onnx.writer.values import Values, computing_dtype, ordered, placed
from planish.ir.graph import Node
from planish.ir.ops.indexing import Scatter
from planish.ir.ops.movement import Border, Broadcast, Concat, Gather, Pad, Paste, Reshape, Slice, Transpose
from planish.ir.tensor import INT64, Tensor

_BEFORE_THE_START = np.iinfo(np.int64).min


def reshape(values: Values, source: Tensor, output: Tensor, main: bool = False) -> None:
    same_order = source.rank == 4 and 1 in (source.shape[1] * source.shape[2], source.shape[3])
    values.move(
        source,
        output,
        "Reshape",
        values.array(output.shape, name="shape"),
        source_first=same_order and values.is_first(source),
        main=main,
        allowzero=None if output.size else 1,
    )


def write_reshape(values: Values, node: Node, op: Reshape) -> None:
    reshape(values, node.input, node.output, main=True)


def write_transpose(values: Values, node: Node, op: Transpose) -> None:
    first = values.is_first(node.input)
    order = tuple(placed(axis, first) for axis in op.permutation)
    if order in (TO_LAST, tuple(range(len(order)))):
        values.hold(node.output, values.stored(node.input, first), order == TO_LAST)
    else:
        values.move(node.input, node.output, "Transpose", source_first=first, main=True, perm=order)


def write_slice(values: Values, node: Node, op: Slice) -> None:
    if not op.shape:
        values.hold(node.output, values.stored(node.input))
        return
    first = values.runs_first(node, node.inputs)
    ends = [start + step * count for start, step, count in zip(op.starts, op.steps, op.shape, strict=True)]
    ends = [_BEFORE_THE_START if end < 0 else end for end in ends]
    starts, stops, steps = (values.array(ordered(entries, first)) for entries in (op.starts, ends, op.steps))
    parameters = starts, stops, values.array(range(len(ends))), steps
    values.move(node.input, node.output, "Slice", *parameters, source_first=first, first=first, main=True)


def write_broadcast(values: Values, node: Node, op: Broadcast) -> None:
    values.move(node.input, node.output, "Expand", values.array(op.shape, name="shape"), main=True)


def write_concat(values: Values, node: Node, op: Concat) -> None:
    first = values.runs_first(node, node.inputs)
    parts = [values.real(tensor, first) for tensor in node.inputs]
    values.define(node.output, values.add("Concat", *parts, main=True, axis=placed(op.axis, first)), first)


def write_paste(values: Values, node: Node, op: Paste) -> None:
    """A ScatterND that indexes no more axes than it must."""
    whole, block = node.inputs
    depth = max(axis + 1 for axis in range(whole.rank) if axis == 0 or block.shape[axis] < whole.shape[axis])
    indices = np.moveaxis(np.mgrid[op.block(block.shape)[:depth]], 0, -1)
    inputs = values.real(whole), values.array(indices), values.real(block)
    values.define(node.output, values.add("ScatterND", *inputs, main=True))


def write_pad(values: Values, node: Node, op: Pad) -> None:
    source, first = node.input, values.runs_first(node, node.inputs)
    result = values.real(source, first)
    padded = [axis for axis, pair in enumerate(op.padding) if any(pair)]
    wide = any(max(op.padding[axis]) >= source.shape[axis] for axis in padded)
    if op.border == Border.SYMMETRIC or (wide and op.border in (Border.REFLECT, Border.WRAP)):
        for axis in padded:
            indices = values.array(op.source_indices(source.shape[axis], axis))
            result = values.add("Gather", result, indices, main=True, axis=placed(axis, first))
    elif padded:
        inputs = [result, values.array(np.transpose(ordered(op.padding, first)).ravel(), name="pads")]
        if op.border == Border.CONSTANT:
            inputs.append(values.array(node.output.dequantize(op.fill(node)), computing_dtype(source)))
        result = values.add("Pad", *inputs, main=True, mode=op.border.value)
    values.define(node.output, result, first)


def write_gather(values: Values, node: Node, op: Gather) -> None:
    source, indices = node.inputs
    first = indices.rank == 1 and values.is_first(source)
    entries, axis = _bounded(values, indices, source.shape[op.axis]), placed(op.axis, first)
    values.move(source, node.output, "Gather", entries, source_first=first, first=first, main=True, axis=axis)


def write_scatter(values: Values, node: Node, op: Scatter) -> None:
    source, indices, updates = node.inputs
    rows = values.add("Unsqueeze", _bounded(values, indices, source.shape[0]), values.array([1]))
    inputs = values.real(source), rows, values.real(updates)
    values.define(
        node.output, values.add("ScatterND", *inputs, main=True, reduction=str(op.combine or "none"))
    )


def _bounded(values: Values, indices: Tensor, size: int) -> str:
    """An index outside its axis takes the nearest entry, where ONNX would fail."""
    entries = values.real(indices)
    if indices.is_constant and np.all((-size <= indices.data.astype(INT64)) & (indices.data < size)):
        return entries
    return values.add(
        "Clip", entries, *(values.array(b, computing_dtype(indices)) for b in (-size, size - 1))
    )
