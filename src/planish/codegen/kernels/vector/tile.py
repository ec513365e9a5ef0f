"""Blocks of output channels, and the register tile that multiplies a block by a few pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from planish.codegen.code import c_type, linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.vector.hooks import Products
from planish.codegen.kernels.vector.tiling import Tiling, split
from planish.codegen.kernels.vector.weights import WeightBlocks, padded
from planish.ir.tensor import Array

_UNROLLED_STEPS = 4


@dataclass(frozen=True)
class Block:
    """The output channels of a tile. Its weights are behind the variable `filters`."""

    group: str
    channel: str
    lane: str
    """Its first index in the epilogue's tables."""
    counts: tuple[int, ...]
    """The channels in each of its vectors."""


def lane_channels(tiling: Tiling) -> Array:
    """Each group starts a new vector. Spare lanes repeat the group's last channel."""
    per_group = tiling.layer.outputs // tiling.layer.groups
    within = np.minimum(np.arange(tiling.group_vectors * tiling.products.lanes.count), per_group - 1)
    return np.asarray(np.arange(tiling.layer.groups)[:, None] * per_group + within).ravel()


def each_block(frame: Frame, tiling: Tiling) -> Iterator[Block]:
    """Opens a loop for each kind of block, and gives the block while that loop is open."""
    layer, code, lanes = tiling.layer, frame.code, tiling.products.lanes.count
    per_group = layer.outputs // layer.groups
    kinds = split(tiling.group_vectors, tiling.vectors)
    first, vectors, repeats = kinds[-1]
    if repeats > 1 and per_group % lanes:
        kinds = [(first, vectors, repeats - 1), (first + vectors * (repeats - 1), vectors, 1)]
    with code.loop("group", 0, layer.groups) as group:
        for first, vectors, repeats in kinds:
            weights = WeightBlocks(
                f"weights{first or ''}", _ordered(tiling, first, vectors, repeats), layer.bits
            )
            with code.loop("block", 0, repeats) as index:
                start = weights.fetch(frame, linear((group, repeats), index))
                code(f"const {c_type(layer.weights.dtype)} *const filters = {start};")
                within = linear((index, vectors * lanes), first * lanes)
                yield Block(
                    group,
                    channel=linear((group, per_group), within),
                    lane=linear((group, tiling.group_vectors * lanes), within),
                    counts=tuple(min(lanes, per_group - (first + v) * lanes) for v in range(vectors)),
                )


def _ordered(tiling: Tiling, first: int, vectors: int, repeats: int) -> Array:
    """For each group and block of channels, the weights as (steps, vectors, lanes, unit)."""
    layer, lanes, unit = tiling.layer, tiling.products.lanes.count, tiling.products.unit
    runs = layer.weights.reshape(layer.groups, -1, tiling.runs, layer.depth // tiling.runs)
    chosen = padded(padded(runs, 3, unit), 1, lanes)[:, first * lanes : (first + vectors * repeats) * lanes]
    steps = chosen.reshape(layer.groups * repeats, vectors * lanes, -1, unit).transpose(0, 2, 1, 3)
    return steps.reshape(layer.groups * repeats, -1)


def sum_name(pixel: int, vector: int) -> str:
    return f"sum{pixel}_{vector}"


def multiply_run(
    frame: Frame,
    products: Products,
    start: str,
    pixels: Sequence[int],
    vectors: int,
    steps: int,
    load: str = "load_filter",
) -> None:
    """Adds `steps` units of each pixel, from `start` plus its offset on, and advances `filter`.

    The smaller side of the tile is loaded first and stays in registers.
    """
    code, hook, size = frame.code, products.name, products.lanes.count * products.unit
    code(f"const {c_type(products.staged)} *const run = {start};")
    if steps > 1:
        code(f"#pragma GCC unroll {steps if steps <= _UNROLLED_STEPS else 2 - steps % 2}")

    def multiply(pixel: int, vector: int) -> str:
        total = sum_name(pixel, vector)
        return f"{total} = {hook}_multiply_add({total}, values{pixel}, filter{vector});"

    with code.loop("k", 0, steps * products.unit, products.unit) as k:
        values = [
            f"const {hook}_values values{p} = {hook}_broadcast({linear('run', k, at)});"
            for p, at in enumerate(pixels)
        ]
        filters = [
            f"const {hook}_filter filter{v} = {hook}_{load}({linear('filter', v * size)});"
            for v in range(vectors)
        ]
        if vectors <= len(pixels):
            code(*filters)
            for pixel, line in enumerate(values):
                code(line, *(multiply(pixel, vector) for vector in range(vectors)))
        else:
            code(*values)
            for vector, line in enumerate(filters):
                code(line, *(multiply(pixel, vector) for pixel in range(len(pixels))))
        code(f"filter += {vectors * size};")
