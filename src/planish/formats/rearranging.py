"""The operators that both importers write as reshapes around one transpose or broadcast."""

import math
from collections.abc import Sequence
from typing import Protocol

from planish.ir.tensor import Tensor


class Mover(Protocol):
    """How an importer adds nodes that move elements."""

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor: ...

    def transpose(self, tensor: Tensor, permutation: Sequence[int]) -> Tensor: ...

    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor: ...


def tiled(mover: Mover, tensor: Tensor, repeats: Sequence[int]) -> Tensor:
    for axis, count in enumerate(repeats):
        if count != 1:
            before, (size, *after) = tensor.shape[:axis], tensor.shape[axis:]
            rows, row = math.prod(before), size * math.prod(after)
            copies = mover.broadcast(mover.reshape(tensor, (rows, 1, row)), (rows, count, row))
            tensor = mover.reshape(copies, (*before, count * size, *after))
    return tensor


def spread_blocks(mover: Mover, image: Tensor, down: int, across: int) -> Tensor:
    """Depth to space, channels-last. A pixel's channels are ordered by row of the block, column, channel."""
    batch, rows, columns, channels = image.shape
    if down > 1:
        blocks = mover.reshape(image, (batch * rows, columns, down, channels // down))
        image = mover.transpose(blocks, (0, 2, 1, 3))
    return mover.reshape(image, (batch, rows * down, columns * across, channels // (down * across)))


def collect_blocks(mover: Mover, image: Tensor, block: int) -> Tensor:
    """Space to depth: the reverse of `spread_blocks`, for square blocks."""
    batch, height, width, channels = image.shape
    rows, columns = height // block, width // block
    blocks = mover.reshape(image, (batch * rows, block, columns, block * channels))
    return mover.reshape(mover.transpose(blocks, (0, 2, 1, 3)), (batch, rows, columns, channels * block**2))
