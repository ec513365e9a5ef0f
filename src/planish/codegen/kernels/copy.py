"""Layers that only move elements, as strided copies."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planish.codegen.code import linear, literal
from planish.codegen.frame import Frame
from planish.codegen.kernels.nest import (
    View,
    broadcast_strides,
    dense_strides,
    each_element,
    merge_axes,
    rows_of,
    walk,
)
from planish.ir.ops.movement import (
    Border,
    Broadcast,
    Concat,
    Gather,
    Pad,
    Paste,
    Reshape,
    Slice,
    Transpose,
    bounded_indices,
)
from planish.ir.tensor import Array, Shape

_SHORTEST_MEMCPY = 16
"""Bytes; a loop is quicker than a call below this."""
_MOST_UNROLLED = 4
"""Written out, a pixel's few channels let compilers vectorise across pixels."""


def copy(frame: Frame, shape: Shape, destination: View, source: View) -> None:
    if not math.prod(shape):
        return
    size = frame.node.output.dtype.itemsize
    with rows_of(frame, shape, [destination, source]) as (inner, views):
        loops = merge_axes(inner, views)
        count, steps = loops[-1] if loops else (1, [1, 1])
        is_run = steps == [1, 1] and count * size >= _SHORTEST_MEMCPY
        if not is_run and count > _MOST_UNROLLED:
            count, loops = 1, [*loops, (1, steps)]
        cells = [
            replace(view, offset=view.offset + n * step)
            for n in range(1 if is_run else count)
            for view, step in zip(views, steps, strict=True)
        ]
        outer = [(turns, strides * (len(cells) // 2)) for turns, strides in loops[:-1]]
        with walk(frame.code, outer, cells) as elements:
            for to, origin in zip(elements[::2], elements[1::2], strict=True):
                frame.code(f"memcpy(&{to}, &{origin}, {count * size});" if is_run else f"{to} = {origin};")


def strided_copy(frame: Frame) -> None:
    source, shape = frame.node.input.shape, frame.node.output.shape
    strides, offset = dense_strides(source), 0
    match frame.node.op:
        case Reshape():
            strides = dense_strides(shape)
        case Transpose(permutation=permutation):
            strides = [strides[axis] for axis in permutation]
        case Slice(starts=starts, steps=steps):
            offset = _offset(starts, strides)
            strides = [stride * step for stride, step in zip(strides, steps, strict=True)]
        case Broadcast():
            strides = broadcast_strides(source, shape)
    copy(frame, shape, View.of(frame.output(), dense_strides(shape)), View.of(frame.input(), strides, offset))


def concat(frame: Frame) -> None:
    node = frame.node
    assert isinstance(node.op, Concat)
    strides, start = dense_strides(node.output.shape), 0
    for index, part in enumerate(node.inputs):
        destination = View.of(frame.output(), strides, start * strides[node.op.axis])
        copy(frame, part.shape, destination, View.of(frame.input(index), dense_strides(part.shape)))
        start += part.shape[node.op.axis]


def copy_unless_in_place(frame: Frame) -> None:
    """Starts the output as the first input. The planner may have put it there, as it does for state."""
    source, output = frame.input().pointer, frame.output().pointer
    with frame.code.block(f"if ({output} != {source})"):
        frame.code(f"memcpy({output}, {source}, {frame.node.output.nbytes});")


def paste(frame: Frame) -> None:
    node = frame.node
    assert isinstance(node.op, Paste)
    copy_unless_in_place(frame)
    strides, block = dense_strides(node.output.shape), node.inputs[1].shape
    destination = View.of(frame.output(), strides, _offset(node.op.starts, strides))
    copy(frame, block, destination, View.of(frame.input(1), dense_strides(block)))


def pad(frame: Frame) -> None:
    node, code, output = frame.node, frame.code, frame.output()
    assert isinstance(node.op, Pad)
    source, shape = node.input.shape, node.output.shape
    strides = dense_strides(shape)
    if node.op.border == Border.CONSTANT:
        with each_element(frame, shape, [View.of(output, strides)]) as (element,):
            code(f"{element} = {literal(node.op.fill(node).item(), node.output.dtype)};")
    inside = View.of(output, strides, _offset([before for before, _ in node.op.padding], strides))
    copy(frame, source, inside, View.of(frame.input(), dense_strides(source)))
    if node.op.border == Border.CONSTANT:
        return
    # From the last axis outward, each border repeats slabs that are complete by then.
    for axis in reversed(range(len(shape))):
        before, after = node.op.padding[axis]
        if before or after:
            borders = np.r_[:before, shape[axis] - after : shape[axis]]
            origins = node.op.source_indices(source[axis], axis)[borders] + before
            pairs = frame.constant(f"borders{axis}", _narrowest(np.stack([borders, origins], axis=1)))
            corner = _offset([pair[0] for pair in node.op.padding[:axis]], strides[:axis])
            slabs = [View(output.pointer, strides[:axis], corner)]
            with (
                walk(code, merge_axes(source[:axis], slabs), slabs) as (slab,),
                code.loop("n", 0, len(borders)) as n,
            ):
                to, origin = (linear(f"&{slab}", (f"{pairs}[2 * {n} + {k}]", strides[axis])) for k in (0, 1))
                code(f"memcpy({to}, {origin}, {strides[axis] * node.output.dtype.itemsize});")


def gather(frame: Frame) -> None:
    node, code = frame.node, frame.code
    assert isinstance(node.op, Gather)
    (source, indices), axis = node.inputs, node.op.axis
    size, run = source.shape[axis], math.prod(source.shape[axis + 1 :])
    with code.loop("i", 0, math.prod(source.shape[:axis])) as i, code.loop("n", 0, indices.size) as n:
        if indices.is_constant:
            index = f"{frame.constant('indices', _narrowest(bounded_indices(indices.data, size)))}[{n}]"
        else:
            frame.use("bounded_index")
            index = f"planish_bounded_index({frame.input(1).pointer}[{n}], {size})"
        to = f"{frame.output().pointer}[{linear((i, indices.size * run), (n, run))}]"
        origin = f"{frame.input().pointer}[{linear((i, size * run), (index, run))}]"
        code(f"memcpy(&{to}, &{origin}, {run * source.dtype.itemsize});" if run > 1 else f"{to} = {origin};")


def _offset(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(position * stride for position, stride in zip(index, strides, strict=True))


def _narrowest(indices: Array) -> Array:
    return indices.astype(next(t for t in (np.uint8, np.int16, np.int32) if indices.max() <= np.iinfo(t).max))
