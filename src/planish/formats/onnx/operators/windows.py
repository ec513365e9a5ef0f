"""The attributes that convolutions and pools share, for any number of spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from planish.formats import limits
from planish.formats.onnx.emitter import Emitter
from planish.formats.onnx.site import Site
from planish.ir.graph import require
from planish.ir.ops.window import Pair, Window, same_padding
from planish.ir.tensor import Array, Tensor


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis of `length` cells."""

    length: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: Pair = (0, 0)

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        return self.length + sum(self.padding)

    @property
    def count(self) -> int:
        return (self.padded_length - self.extent) // self.stride + 1

    def cells(self) -> Array:
        """For each position and tap, the index into the padded axis."""
        return np.asarray(np.arange(self.count)[:, None] * self.stride + np.arange(self.size) * self.dilation)


def auto_pad(site: Site) -> str:
    return site.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def stated_sweeps(site: Site, lengths: Sequence[int], sizes: Sequence[int]) -> list[Sweep]:
    """The sweeps with the padding that `pads` states."""
    rank = len(lengths)
    strides, dilations = (site.integers(name, ()) or (1,) * rank for name in ("strides", "dilations"))
    pads = site.integers("pads", ()) or (0,) * 2 * rank
    fits = rank > 0 and len(sizes) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    require(fits, f"its window, strides, dilations or pads do not have {rank} spatial axes")
    require(min(*sizes, *strides, *dilations) > 0, "its window, a stride or a dilation is below 1")
    limits.check_tensor(site.name, strides, 1)
    limits.check_tensor(site.name, dilations, 1)
    if auto_pad(site) == "VALID":
        pads = (0,) * 2 * rank
    pairs = zip(pads[:rank], pads[rank:], strict=True)
    return [Sweep(*values) for values in zip(lengths, sizes, strides, dilations, pairs, strict=True)]


def read_sweeps(site: Site, source: Tensor, sizes: Sequence[int]) -> list[Sweep]:
    """The sweeps over a channels-first tensor."""
    sweeps, mode = stated_sweeps(site, source.shape[2:], sizes), auto_pad(site)
    if mode.startswith("SAME"):
        first = mode == "SAME_LOWER"
        sweeps = [
            replace(s, padding=same_padding(s.length, s.extent, s.stride, extra_first=first)) for s in sweeps
        ]
    require(all(min(sweep.padding) >= 0 for sweep in sweeps), "its padding is negative")
    limits.check_tensor(site.name, [*source.shape[:2], *(sweep.padded_length for sweep in sweeps)])
    return sweeps


def window_of(sweeps: Sequence[Sweep]) -> Window:
    """The window for one or two axes; one axis is the height."""
    down, across = (*sweeps, Sweep())[:2]
    return Window(
        (down.size, across.size),
        (down.stride, across.stride),
        (down.dilation, across.dilation),
        (down.padding, across.padding),
    )


def to_image(emitter: Emitter, tensor: Tensor) -> Tensor:
    """From channels first, with one or two spatial axes, to channels last with two."""
    moved = emitter.move_axis(tensor, 1, -1)
    return moved if tensor.rank == 4 else emitter.reshape(moved, (*moved.shape[:2], 1, moved.shape[2]))


def from_image(emitter: Emitter, image: Tensor, rank: int) -> Tensor:
    return emitter.move_axis(image if rank == 4 else emitter.squeeze(image, 2), -1, 1)


def window_cells(emitter: Emitter, sweeps: Sequence[Sweep]) -> Array:
    """For each position and tap, both in row-major order, the flat index into the padded axes."""
    require(all(sweep.count > 0 for sweep in sweeps), "its window does not fit its input")
    emitter.reserve(math.prod(sweep.count * sweep.size for sweep in sweeps))
    flat = np.zeros((1, 1), np.int64)
    for sweep in sweeps:
        both = flat[:, None, :, None] * sweep.padded_length + sweep.cells()[None, :, None, :]
        flat = both.reshape(len(flat) * sweep.count, -1)
    return flat
