"""Convolutions and transposed convolutions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planish.formats.onnx.emitter import Steps
from planish.formats.onnx.operators import windows
from planish.formats.onnx.operators.matrices import dense
from planish.formats.onnx.operators.normalization import per_channel
from planish.formats.onnx.operators.shapes import padded
from planish.formats.onnx.operators.windows import Sweep
from planish.formats.onnx.site import Lowering, Site
from planish.formats.rearranging import spread_blocks
from planish.ir.graph import require
from planish.ir.ops.dot import Conv, MatMul
from planish.ir.tensor import FLOAT32, Array, Tensor


def _kernel_shape(site: Site, source: Tensor, weights: Tensor) -> tuple[int, ...]:
    sizes = weights.shape[2:]
    fits = source.rank == weights.rank > 2 and (site.integers("kernel_shape", ()) or sizes) == sizes
    require(fits, f"weights of shape {weights.shape} do not fit its input or its kernel_shape")
    return sizes


def convolution(site: Site, source: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    sweeps = windows.read_sweeps(site, source, _kernel_shape(site, source, weights))
    return _convolve(site, source, weights, bias, sweeps, site.integer("group", 1))


def _has_kernel(weights: Tensor) -> bool:
    """Whether the convolution kernels can take these weights."""
    return weights.is_constant and weights.dtype == FLOAT32 and weights.rank <= 4


def _convolve(
    site: Site, source: Tensor, weights: Tensor, bias: Tensor | None, sweeps: Sequence[Sweep], groups: int
) -> Tensor:
    if _has_kernel(weights):
        fused = bias if bias and bias.is_constant else site.constant(np.zeros(weights.shape[0]), FLOAT32)
        op = Conv(windows.window_of(sweeps), groups)
        image = site.emit(op, windows.to_image(site, source), windows.to_image(site, weights), fused)
        result, bias = windows.from_image(site, image, source.rank), None if fused is bias else bias
    else:
        result = _by_patches(site, source, weights, sweeps, groups)
    return site.add(result, per_channel(site, bias, result)) if bias else result


def _by_patches(site: Site, source: Tensor, weights: Tensor, sweeps: Sequence[Sweep], groups: int) -> Tensor:
    """Gathers every window and multiplies matrices: for computed or integer weights, and for volumes."""
    (batch, channels), (outputs, depth) = source.shape[:2], weights.shape[:2]
    require(groups > 0 and channels == depth * groups, f"its weights do not fit {channels} channels")
    cells = windows.window_cells(site, sweeps)
    positions, taps = cells.shape
    whole = padded(site, source, [(0, 0), (0, 0), *(sweep.padding for sweep in sweeps)])
    patches = site.gather(site.reshape(whole, (batch, channels, math.prod(whole.shape[2:]))), cells.T, 2)
    columns = site.reshape(patches, (batch, groups, depth * taps, positions))
    if groups == 1 and weights.is_constant:
        rows = site.move_axis(columns, -1, -2)
        product = site.move_axis(dense(site, rows, site.reshape(weights, (outputs, depth * taps))), -1, -2)
    else:
        product = site.emit(
            MatMul(), site.reshape(weights, (groups, outputs // groups, depth * taps)), columns
        )
    return site.reshape(product, (batch, outputs, *(sweep.count for sweep in sweeps)))


def _transposed_sweeps(site: Site, source: Tensor, weights: Tensor) -> list[Sweep]:
    """Each sweep's padding is what is cut from the full result; a negative one extends it."""
    sweeps = windows.stated_sweeps(site, source.shape[2:], _kernel_shape(site, source, weights))
    extras = site.integers("output_padding", ()) or (0,) * len(sweeps)
    mode, lengths = windows.auto_pad(site), site.integers("output_shape", ())[-len(sweeps) :]
    result = []
    for axis, (sweep, extra) in enumerate(zip(sweeps, extras, strict=True)):
        before, after = sweep.padding
        if lengths or mode.startswith("SAME"):
            length = lengths[axis] if lengths else sweep.length * sweep.stride
            total = _full_length(sweep) + extra - length
            before = max(0, total // 2 if mode == "SAME_UPPER" else total - total // 2)
            after = total - before
        result.append(replace(sweep, padding=(before, after - extra)))
        require(before >= 0 and _cut_length(result[-1]) > 0, "its padding does not fit its output")
    return result


def _full_length(sweep: Sweep) -> int:
    return (sweep.length - 1) * sweep.stride + sweep.extent


def _cut_length(sweep: Sweep) -> int:
    return _full_length(sweep) - sum(sweep.padding)


def _conv_transpose(site: Site) -> Tensor:
    source, weights, bias = site.input(0), site.input(1), site.optional(2)
    sweeps, groups = _transposed_sweeps(site, source, weights), site.integer("group", 1)
    inputs, width, *sizes = weights.shape
    require(groups > 0 and inputs == source.shape[1], f"its weights do not fit {source.shape[1]} channels")
    swapped = site.move_axis(site.reshape(weights, (groups, inputs // groups, width, *sizes)), 2, 1)
    filters = site.reshape(swapped, (groups * width, inputs // groups, *sizes))
    if _has_kernel(weights) and (bias is None or bias.is_constant) and any(s.stride > 1 for s in sweeps):
        return _by_phases(site, source, filters, bias, sweeps, groups)

    # With zeros between its cells, the input needs only an ordinary convolution by the mirrored filters.
    margins = []
    for axis, sweep in enumerate(sweeps, start=2):
        source = _spread(site, source, axis, sweep.stride)
        before, after = (sweep.extent - 1 - cut for cut in sweep.padding)
        margins.append((before, after - (sweep.stride - 1)))
    source, plain = _with_margins(site, source, [replace(sweep, stride=1) for sweep in sweeps], margins)
    return _convolve(site, source, site.flip(filters, *range(2, filters.rank)), bias, plain, groups)


def _spread(site: Site, tensor: Tensor, axis: int, stride: int) -> Tensor:
    """Puts `stride - 1` zeros after each cell of an axis."""
    if stride == 1:
        return tensor
    before, (length, *after) = tensor.shape[:axis], tensor.shape[axis:]
    cells = site.reshape(tensor, (math.prod(before) * length, 1, math.prod(after)))
    return site.reshape(
        padded(site, cells, [(0, 0), (0, stride - 1), (0, 0)]), (*before, length * stride, *after)
    )


def _with_margins(
    site: Site, source: Tensor, sweeps: Sequence[Sweep], margins: Sequence[tuple[int, int]]
) -> tuple[Tensor, list[Sweep]]:
    """A positive margin becomes the window's padding, and a negative one crops the input."""
    if any(min(margin) <= -length for margin, length in zip(margins, source.shape[2:], strict=True)):
        source = padded(site, source, [(0, 0), (0, 0), *((max(0, a), max(0, b)) for a, b in margins)])
        margins = [(min(0, before), min(0, after)) for before, after in margins]
    source = padded(site, source, [(0, 0), (0, 0), *((min(0, a), min(0, b)) for a, b in margins)])
    return source, [
        replace(sweep, length=length, padding=(max(0, before), max(0, after)))
        for sweep, length, (before, after) in zip(sweeps, source.shape[2:], margins, strict=True)
    ]


def _by_phases(
    site: Site, source: Tensor, filters: Tensor, bias: Tensor | None, sweeps: Sequence[Sweep], groups: int
) -> Tensor:
    """One ordinary convolution gives every cell of each stride-sized block, which is then spread out.

    Output `stride * block + phase` takes input `block - back` through the tap that lies
    `stride * back + phase` cells into the filter, so no product with an inserted zero is computed.
    """
    rank = source.rank
    sweeps = (*sweeps, Sweep())[:2]
    source, filters = (site.reshape(tensor, (*tensor.shape, 1)[:4]) for tensor in (source, filters))
    taps = [-(-sweep.extent // sweep.stride) for sweep in sweeps]
    down, across = (sweep.stride for sweep in sweeps)
    outputs, depth = filters.shape[:2]
    site.reserve(outputs, depth, down, across, *taps)

    def by_phase(values: Array, fill: Array | float) -> Array:
        grid = np.full((outputs, depth, taps[0] * down, taps[1] * across), fill, FLOAT32)
        rows, columns = (slice(0, sweep.extent, sweep.dilation) for sweep in sweeps)
        grid[..., rows, columns] = values
        split = grid.reshape(groups, -1, depth, taps[0], down, taps[1], across)[:, :, :, ::-1, :, ::-1]
        return split.transpose(0, 4, 6, 1, 2, 3, 5).reshape(-1, depth, *taps)

    weights = site.constant(by_phase(filters.data, 0))
    if steps := site.draft.steps.get(filters):
        site.draft.steps[weights] = Steps(by_phase(steps.sizes, steps.sizes[:, :, :1, :1]), steps.bits)
    if bias:
        bias = site.constant(np.repeat(bias.data.reshape(groups, 1, -1), down * across, 1).ravel())

    margins, kept = [], {}
    for axis, (sweep, size) in enumerate(zip(sweeps, taps, strict=True), start=1):
        first, skipped = divmod(sweep.padding[0], sweep.stride)
        blocks = -(-(skipped + _cut_length(sweep)) // sweep.stride)
        margins.append((size - 1 - first, first + blocks - sweep.length))
        kept[axis] = slice(skipped, skipped + _cut_length(sweep))
    source, plain = _with_margins(site, source, [Sweep(size=size) for size in taps], margins)
    image = windows.to_image(site, _convolve(site, source, weights, bias, plain, groups))
    if groups > 1:
        grouped = site.reshape(image, (math.prod(image.shape[:3]), groups, down * across, outputs // groups))
        image = site.reshape(site.transpose(grouped, (0, 2, 1, 3)), image.shape)
    return windows.from_image(site, site.slice(spread_blocks(site, image, down, across), kept), rank)


LOWERINGS: dict[str, Lowering] = {
    "Conv": lambda site: convolution(site, site.input(0), site.input(1), site.optional(2)),
    "ConvTranspose": _conv_transpose,
}
