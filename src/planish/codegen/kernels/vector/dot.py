"""Convolutions and dense layers: broadcast activations times vectors of weights, in register tiles."""

from dataclasses import replace
from functools import partial

import numpy as np

from planish.codegen.code import c_type, linear
from planish.codegen.frame import Frame, Kernel, Operand
from planish.codegen.kernels.convolution import Convolution
from planish.codegen.kernels.vector.epilogue import Epilogue, Result
from planish.codegen.kernels.vector.hooks import Products
from planish.codegen.kernels.vector.tiling import Tiling, best_tiling, split
from planish.codegen.kernels.vector.weights import WeightBlocks, padded
from planish.ir.tensor import Array

_UNROLLED_STEPS = 4


def dot_kernel(layer: Convolution, products: Products, *, lean: bool) -> Kernel | None:
    whole, streamed = (best_tiling(layer, products, streamed=flag, lean=lean) for flag in (False, True))
    epilogues = [Epilogue.of(layer, products, _lane_channels(t) % layer.outputs) for t in (whole, streamed)]
    if epilogues[0] is None or epilogues[1] is None:
        return None
    # Rows of a ring are not evenly spaced, so a streamed layer always stages.
    scratch = max(
        whole.unpacked_bytes + whole.is_staged * whole.staged_bytes(whole.band),
        streamed.unpacked_bytes + streamed.staged_bytes(1),
    )
    emitters = [partial(_layer, whole, epilogues[0]), partial(_layer, streamed, epilogues[1])]
    extra_cycles = (streamed.cycles - whole.cycles) / layer.out_height + 20
    call_cost = max(extra_cycles, 20) * products.lanes.count * products.unit / products.cycles
    return Kernel(lambda frame: emitters[frame.is_streamed](frame), scratch, call_cost=call_cost)


def _lane_channels(tiling: Tiling) -> Array:
    """Each group starts a new vector. Spare lanes repeat the group's last channel."""
    per_group = tiling.layer.outputs // tiling.layer.groups
    within = np.minimum(np.arange(tiling.group_vectors * tiling.products.lanes.count), per_group - 1)
    return np.asarray(np.arange(tiling.layer.groups)[:, None] * per_group + within).ravel()


def _blocks(tiling: Tiling, first: int, vectors: int, repeats: int) -> Array:
    """For each group and block of channels, the weights as (steps, vectors, lanes, unit)."""
    layer, lanes, unit = tiling.layer, tiling.products.lanes.count, tiling.products.unit
    runs = layer.weights.reshape(layer.groups, -1, tiling.runs, layer.depth // tiling.runs)
    chosen = padded(padded(runs, 3, unit), 1, lanes)[:, first * lanes : (first + vectors * repeats) * lanes]
    steps = chosen.reshape(layer.groups * repeats, vectors * lanes, -1, unit).transpose(0, 2, 1, 3)
    return steps.reshape(layer.groups * repeats, -1)


def _layer(tiling: Tiling, epilogue: Epilogue, frame: Frame) -> None:
    layer, code = tiling.layer, frame.code
    frame.use(tiling.products.name)
    epilogue.declare(frame)
    source = replace(frame.input(), row_size=layer.width * layer.channels)
    output = replace(frame.output(), row_size=layer.out_width * layer.outputs)
    if not frame.is_streamed:
        source, output = replace(source, ring=None), replace(output, ring=None)
    last = frame.last if frame.is_streamed else layer.out_height
    with code.loop("top", frame.first, last, tiling.band) as top:
        rows: int | str = tiling.band
        if layer.out_height % tiling.band:
            code(f"const int32_t rows = {last} - {top} < {tiling.band} ? {last} - {top} : {tiling.band};")
            rows = "rows"
        staged_type = c_type(tiling.products.staged)
        if tiling.is_staged or frame.is_streamed:
            start = linear(frame.scratch(), tiling.unpacked_bytes)
            code(f"{staged_type} *const staged = ({staged_type} *)({start});")
            _stage(frame, tiling, source, top, rows)
        else:
            code(f"const {staged_type} *const staged = {source.row(linear((top, layer.window.strides[0])))};")
        with code.loop("group", 0, layer.groups) as group:
            for first, vectors, repeats in _channel_blocks(tiling):
                weights = WeightBlocks(
                    f"weights{first or ''}", _blocks(tiling, first, vectors, repeats), layer.bits
                )
                with code.loop("block", 0, repeats) as block:
                    start = weights.fetch(frame, linear((group, repeats), block))
                    code(f"const {c_type(layer.weights.dtype)} *const filters = {start};")
                    with code.loop("y", 0, rows) as y:
                        _row(
                            frame,
                            tiling,
                            epilogue,
                            output.row(linear(top, y)),
                            y,
                            group,
                            (block, vectors),
                            first,
                        )


def _channel_blocks(tiling: Tiling) -> list[tuple[int, int, int]]:
    """Like `split`, but a block that ends in a partly filled vector stands alone."""
    blocks = split(tiling.group_vectors, tiling.vectors)
    first, vectors, repeats = blocks[-1]
    if repeats > 1 and (tiling.layer.outputs // tiling.layer.groups) % tiling.products.lanes.count:
        return [(first, vectors, repeats - 1), (first + vectors * (repeats - 1), vectors, 1)]
    return blocks


def _stage(frame: Frame, tiling: Tiling, source: Operand, top: str, rows: int | str) -> None:
    """Copies the band's input rows, with their padding, in the type that is multiplied."""
    layer, products, code = tiling.layer, tiling.products, frame.code
    window, stride = layer.window, layer.window.strides[0]
    left = window.padding[1][0] * layer.channels
    reached = (layer.out_width - 1) * window.strides[1] + window.extent(1) - window.padding[1][0]
    count = max(0, min(layer.width, reached)) * layer.channels

    def fill(start: int, stop: int) -> None:
        if start < stop:
            code(
                f"for (int32_t i = {start}; i < {stop}; i++) line[i] = {layer.zero_point + products.offset};"
            )

    stop = (
        tiling.staged_rows(rows)
        if isinstance(rows, int)
        else linear((rows, stride), window.extent(0) - stride)
    )
    with code.loop("r", 0, str(stop)) as r:
        code(f"{c_type(products.staged)} *const line = {linear('staged', (r, tiling.pitch))};")
        code(f"const int32_t iy = {linear((top, stride), r, -window.padding[0][0])};")
        if window.padding[0] != (0, 0):
            with code.block(f"if (iy < 0 || iy >= {layer.height})"):
                fill(0, tiling.pitch)
                code("continue;")
        elif source.ring == 1:
            code("(void)iy;")
        fill(0, left)
        if products.staged == layer.dtype:
            code(f"memcpy({linear('line', left)}, {source.row('iy')}, {count * layer.dtype.itemsize});")
        else:
            code(f"{products.name}_stage({linear('line', left)}, {source.row('iy')}, {count});")
        if window.padding[1][1]:
            fill(left + layer.width * layer.channels, tiling.pitch)


def _row(
    frame: Frame,
    tiling: Tiling,
    epilogue: Epilogue,
    output_row: str,
    y: str,
    group: str,
    block: tuple[str, int],
    first_vector: int,
) -> None:
    """One block of channels along one output row."""
    layer, code, lanes = tiling.layer, frame.code, tiling.products.lanes.count
    (index, vectors), per_group = block, layer.outputs // layer.groups
    channel = linear((index, vectors * lanes), first_vector * lanes)
    lane = linear((group, tiling.group_vectors * lanes), channel)
    pixel_step = layer.window.strides[1] * layer.channels
    for start, pixels, repeats in split(layer.out_width, tiling.pixels):
        results = [
            Result(
                f"sum{p}_{v}",
                v,
                p * layer.outputs + v * lanes,
                min(lanes, per_group - (first_vector + v) * lanes),
            )
            for p in range(pixels)
            for v in range(vectors)
        ]
        with code.loop("x", start, start + pixels * repeats, pixels) as x:
            corner = linear(
                "staged",
                (y, layer.window.strides[0] * tiling.pitch),
                (x, pixel_step),
                (group, layer.weights.shape[3]),
            )
            epilogue.start(frame, results, lane)
            _accumulate(frame, tiling, corner, [p * pixel_step for p in range(pixels)], vectors)
            destination = linear(output_row, (x, layer.outputs), (group, per_group), channel)
            code(f"{c_type(layer.dtype)} *const result = {destination};")
            epilogue.finish(frame, results, lane, "result")


def _accumulate(frame: Frame, tiling: Tiling, corner: str, pixels: list[int], vectors: int) -> None:
    layer, products, code = tiling.layer, tiling.products, frame.code
    window, steps = layer.window, tiling.run_steps
    code(f"const {c_type(layer.weights.dtype)} *filter = filters;")
    with (
        code.loop("ky", 0, window.size[0]) as ky,
        code.loop("kx", 0, 1 if tiling.merges_columns else window.size[1]) as kx,
    ):
        start = linear(
            corner, (ky, window.dilations[0] * tiling.pitch), (kx, window.dilations[1] * layer.channels)
        )
        code(f"const {c_type(products.staged)} *const run = {start};")
        if steps > 1:
            code(f"#pragma GCC unroll {steps if steps <= _UNROLLED_STEPS else 2 - steps % 2}")
        with code.loop("k", 0, steps * products.unit, products.unit) as k:
            multiply_tile(frame, products, [linear("run", k, pixel) for pixel in pixels], vectors)


def multiply_tile(frame: Frame, products: Products, pixels: list[str], vectors: int) -> None:
    """One step of a tile, which advances `filter`. The smaller side is loaded first, and stays."""
    code, hook, size = frame.code, products.name, products.lanes.count * products.unit
    values = [f"const {hook}_values values{p} = {hook}_broadcast({at});" for p, at in enumerate(pixels)]
    filters = [
        f"const {hook}_filter filter{v} = {hook}_load_filter({linear('filter', v * size)});"
        for v in range(vectors)
    ]

    def multiply(p: int, v: int) -> str:
        return f"sum{p}_{v} = {hook}_multiply_add(sum{p}_{v}, values{p}, filter{v});"

    if vectors <= len(pixels):
        code(*filters)
        for p, load in enumerate(values):
            code(load, *(multiply(p, v) for v in range(vectors)))
    else:
        code(*values)
        for v, load in enumerate(filters):
            code(load, *(multiply(p, v) for p in range(len(pixels))))
    code(f"filter += {vectors * size};")
