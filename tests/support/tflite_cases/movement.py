"""Random operators that move elements, keep state or call subgraphs."""

import math

import numpy as np


def reshapes(net):
    source = net.input(net.shape(3))
    first, second, third = source.shape
    wider = net.add("EXPAND_DIMS", [source, net.constant([-2])], net.like(source, (first, second, 1, third)))
    squeezed = net.add("SQUEEZE", [wider], net.like(source), "Squeeze", squeeze_dims=np.int32([2]))
    net.add("RESHAPE", [squeezed, net.constant([-1, first])], net.like(source, (second * third, first)))


def transpose(net):
    source = net.input()
    order = net.random.permutation(len(source.shape))
    net.add("TRANSPOSE", [source, net.constant(order)], net.like(source, np.take(source.shape, order)))


def pad(name, net):
    source = net.input(np.add(net.shape(), 2))
    padding = net.random.integers(0, 3, (len(source.shape), 2))
    inputs = [
        source,
        net.constant(padding),
        *([net.filled(net.like(source, (1,)))] if name == "PADV2" else []),
    ]
    options = {"options": "MirrorPad", "mode": net.integer(0, 1)} if name == "MIRROR_PAD" else {}
    net.add(name, inputs, net.like(source, source.shape + padding.sum(1)), **options)


def _along(shape, axis, size):
    return np.where(np.arange(len(shape)) == axis % len(shape), size, shape)


def _axis(net, value):
    return net.integer(-len(value.shape), len(value.shape) - 1)


def concatenate(net):
    first = net.input()
    axis = _axis(net, first)
    parts = [first, *(net.given(net.like(first, _along(first.shape, axis, size))) for size in net.shape(2))]
    output = net.like(first, _along(first.shape, axis, sum(part.shape[axis] for part in parts)))
    net.add("CONCATENATION", parts, output, "Concatenation", axis=axis)


def pack_and_unpack(net):
    source = net.input(net.shape(3, 3))
    axis, other = _axis(net, source), _axis(net, source)
    parts = [net.like(source, np.delete(source.shape, axis)) for _ in range(source.shape[axis])]
    net.add("UNPACK", [source], parts, "Unpack", num=len(parts), axis=axis)
    output = net.like(source, np.insert(parts[0].shape, other % 3, len(parts)))
    net.add("PACK", parts[::-1], output, "Pack", values_count=len(parts), axis=other)


def split(net):
    source = net.input(np.multiply(net.shape(None, 2), 2))
    axis = _axis(net, source)
    halves = [net.like(source, _along(source.shape, axis, source.shape[axis] // 2)) for _ in range(2)]
    net.add("SPLIT", [net.constant(axis), source], halves, "Split", num_splits=2)
    parts = [net.like(source, _along(source.shape, axis, size)) for size in (1, source.shape[axis] - 1)]
    net.add("SPLIT_V", [source, net.constant([1, -1]), net.constant(axis)], parts, "SplitV", num_splits=2)


def box(net):
    source = net.input()
    starts = net.random.integers(0, source.shape)
    sizes = [net.pick(-1, net.integer(1, rest)) for rest in source.shape - starts]
    shape = np.where(np.array(sizes) < 0, source.shape - starts, sizes)
    net.add("SLICE", [source, net.constant(starts), net.constant(sizes)], net.like(source, shape))


def strided_slice(net):
    source = net.input()
    bounds, shape, masks = [], [], {"begin_mask": 0, "end_mask": 0, "shrink_axis_mask": 0}
    for axis, size in enumerate(source.shape):
        span = ()
        while not span:
            start, stop = (net.integer(-size - 1, size + 1) for _ in range(2))
            step, open_start, open_stop = net.pick(1, 1, 2, -1, -2), net.flag(), net.flag()
            span = range(size)[None if open_start else start : None if open_stop else stop : step]
        if net.integer(0, 4) == 0:
            start, step, open_start = net.integer(-size, size - 1), 1, False
            masks["shrink_axis_mask"] |= 1 << axis
        else:
            shape.append(len(span))
        masks["begin_mask"] |= open_start << axis
        masks["end_mask"] |= open_stop << axis
        bounds.append((start, stop, step))
    inputs = [source, *map(net.constant, np.transpose(bounds))]
    net.add("STRIDED_SLICE", inputs, net.like(source, shape), "StridedSlice", **masks)


def reverse(net):
    source = net.input()
    net.add("REVERSE_V2", [source, net.constant([_axis(net, source)])], net.like(source))


def broadcast(net):
    shape = net.shape()
    source = net.input([net.pick(1, size) for size in shape])
    net.add("BROADCAST_TO", [source, net.constant(shape)], net.like(source, shape))
    net.add("ZEROS_LIKE", [source], net.like(source))
    net.add("SHAPE", [source], net.value((len(shape),), "INT32"))
    net.add("FILL", [net.constant(shape), net.given(net.like(source, ()))], net.like(source, shape))


def depth_and_space(net):
    (batch, height, width, depth), block = net.shape(4, 3), net.integer(2, 3)
    deep, wide = (batch, height, width, depth * block**2), (batch, height * block, width * block, depth)
    source = net.input(deep)
    net.add("DEPTH_TO_SPACE", [source], net.like(source, wide), "DepthToSpace", block_size=block)
    source = net.input(wide)
    net.add("SPACE_TO_DEPTH", [source], net.like(source, deep), "SpaceToDepth", block_size=block)


def batch_and_space(net):
    """With crops but without padding, which TFLite Micro fills from memory that it never set."""
    (batch, depth), blocks = net.shape(2, 2), np.array(net.shape(net.pick(1, 2), 3))
    counts, crops = np.add(net.shape(len(blocks), 2), 2), net.random.integers(0, 2, (len(blocks), 2))
    source = net.input((batch, *(counts * blocks), depth))
    inputs = [source, net.constant(blocks), net.constant(0 * crops)]
    net.add("SPACE_TO_BATCH_ND", inputs, net.like(source, (batch * math.prod(blocks), *counts, depth)))
    source = net.input((batch * math.prod(blocks), *counts, depth))
    output = net.like(source, (batch, *(counts * blocks - crops.sum(1)), depth))
    net.add("BATCH_TO_SPACE_ND", [source, net.constant(blocks), net.constant(crops)], output)


def resize(name, net):
    source, size = net.input(net.shape(4)), net.shape(2, 11)
    options = net.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    output = net.like(source, (source.shape[0], *size, source.shape[3]))
    net.add(name, [source, net.constant(size)], output, name.title().replace("_", ""), **options)


def _indices(net, shape, size):
    """Indices below `size` that are known only at run time."""
    scores = net.input((*shape, int(np.min(size))), "FLOAT32")
    found = net.add(
        "ARG_MAX", [scores, net.constant([-1])], net.value(shape, "INT32"), "ArgMax", output_type=2
    )
    return net.add("MAXIMUM", [found, net.constant(net.random.integers(0, size, shape))], net.like(found))


def gather(net):
    source, extra = net.input(net.shape(3)), net.shape(net.integer(1, 2), 3)
    axis = net.integer(0, 2)
    shared = net.integer(0, axis)
    indices = _indices(net, (*source.shape[:shared], *extra), source.shape[axis])
    output = net.like(source, (*source.shape[:axis], *extra, *source.shape[axis + 1 :]))
    net.add("GATHER", [source, indices], output, "Gather", axis=axis, batch_dims=shared)
    depth = net.integer(1, 3)
    coordinates = _indices(net, (*extra, depth), source.shape[:depth])
    net.add("GATHER_ND", [source, coordinates], net.like(source, (*extra, *source.shape[depth:])))


def embedding_lookup(net):
    table = net.filled(net.value(net.shape(2, 6)))
    if net.type == "INT8":
        table.zero_point = 0
    output = net.pick(net.like(table, (3, table.shape[1])), net.value((3, table.shape[1]), "FLOAT32"))
    net.add("EMBEDDING_LOOKUP", [_indices(net, (3,), table.shape[0]), table], output)


def update_slice(net):
    source = net.input(net.shape(3))
    update = net.given(net.like(source, [net.integer(1, size) for size in source.shape]))
    net.add("DYNAMIC_UPDATE_SLICE", [source, update, _indices(net, (3,), 6)], net.like(source))


def _handle(net, name):
    return net.add("VAR_HANDLE", [], net.value((), "RESOURCE"), "VarHandle", container="", shared_name=name)


def ring_buffers(net):
    for has_first_values in (False, True):
        _ring_buffer(net, has_first_values)


def _ring_buffer(net, has_first_values):
    """A streaming model's memory of its last frames."""
    frame = net.input((1, 4))
    kept = net.like(frame, (3, 4))

    def initialize():
        net.add("ASSIGN_VARIABLE", [_handle(net, kept.name), net.filled(net.like(kept))], [])
        return []

    if has_first_values:
        net.add("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=net.subgraph([], initialize))
    handle = _handle(net, kept.name)
    net.add("READ_VARIABLE", [handle], kept)
    joined = net.add("CONCATENATION", [kept, frame], net.like(frame, (4, 4)), "Concatenation")
    newest = net.add("SLICE", [joined, net.constant([1, 0]), net.constant([3, 4])], net.like(kept))
    net.add("ASSIGN_VARIABLE", [handle, newest], [])
    net.add("TRANSPOSE", [joined, net.constant([1, 0])], net.like(joined))


def _combined(net, name, left, right, output=None):
    table = name.title() if name in ("ADD", "SUB", "MUL") else None
    return net.add(name, [left, right], output or net.like(left), table)


def branch(net):
    source = net.input()
    then, otherwise = (
        net.subgraph([net.like(source)], lambda value, name=name: [_combined(net, name, value, value)])
        for name in ("ADD", "MUL")
    )
    inputs = [net.input((1,), "BOOL"), source]
    net.add("IF", inputs, net.like(source), "If", then_subgraph_index=then, else_subgraph_index=otherwise)


def loop(net):
    source, zero = net.input(), net.constant([0])

    def runs(turn, _):
        return [_combined(net, "LESS", turn, net.constant([net.integer(0, 3)]), net.value((1,), "BOOL"))]

    def step(turn, value):
        return [_combined(net, "ADD", turn, net.constant([1])), _combined(net, "MUL", value, value)]

    condition, body = (net.subgraph([net.like(zero), net.like(source)], part) for part in (runs, step))
    outputs = [net.like(zero), net.like(source)]
    net.add(
        "WHILE", [zero, source], outputs, "While", cond_subgraph_index=condition, body_subgraph_index=body
    )
