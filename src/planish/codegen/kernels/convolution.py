"""A convolution or a dense layer as every target's kernels see it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planish.codegen.code import linear
from planish.codegen.frame import Frame
from planish.codegen.pattern import image_rows
from planish.ir.arithmetic import Clamp, Requantization, wrap32
from planish.ir.graph import Node
from planish.ir.ops.dot import Conv, Weighted
from planish.ir.ops.window import Window
from planish.ir.tensor import Array, DType


@dataclass(frozen=True, eq=False)
class Convolution:
    """One channels-last image in, one out. A dense layer has a 1x1 window, and a pixel for each vector."""

    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    window: Window
    groups: int
    weights: Array
    """(outputs, window height, window width, inputs of one group)."""
    bias: Array
    bits: int
    dtype: DType
    """Of the activations."""
    zero_point: int
    """Of the input; it is also what padding holds."""
    clamp: Clamp
    requantization: Requantization | None

    @staticmethod
    def of(node: Node) -> Convolution:
        op, (source, weights, bias), output = node.op, node.inputs, node.output
        assert isinstance(op, Weighted)
        if isinstance(op, Conv):
            sizes, window, groups = (*source.shape[1:], *output.shape[1:3]), op.window, op.groups
        else:
            rows, channels = image_rows(source), source.shape[-1]
            pixels = source.size // (rows * channels)
            sizes, window, groups = (rows, pixels, channels, rows, pixels), Window(), 1
        height, width, channels, out_height, out_width = sizes
        return Convolution(
            height,
            width,
            channels,
            out_height,
            out_width,
            window,
            groups,
            weights.data.reshape(weights.shape[0], *window.size, -1),
            bias.data,
            weights.bits,
            source.dtype,
            source.zero_point,
            op.clamp,
            op.requantization(node) if source.grid else None,
        )

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[0])

    @property
    def depth(self) -> int:
        """The products in each sum."""
        return self.weights.size // self.outputs

    @property
    def is_depthwise(self) -> bool:
        """Whether each output channel reads the input channel of the same index, and no other."""
        return self.groups == self.channels == self.outputs > 1

    @property
    def is_pointwise(self) -> bool:
        """Whether output pixel `n` reads input pixel `n` alone."""
        return self.window == Window(dilations=self.window.dilations)

    @property
    def is_narrow(self) -> bool:
        """Whether the weights are stored packed. Those of 5 to 7 bits take a byte each."""
        return self.bits <= 4

    @property
    def highs(self) -> Array | None:
        """Each integer channel's upper bound, unless saturating to the output's type already applies it."""
        assert self.requantization is not None
        high = self.requantization.high
        return high if high.min() < np.iinfo(self.dtype).max else None

    @cached_property
    def filters(self) -> Array:
        """Integer weights as an int64 (outputs, depth) matrix."""
        return self.weights.reshape(self.outputs, -1).astype(np.int64)

    def folded_bias(self, offset: int = 0) -> Array:
        """The int32 bias for summing `stored + offset` times weight, where padding holds the zero point."""
        return wrap32(self.bias - (self.zero_point + offset) * self.filters.sum(axis=1)).astype(np.int32)

    @cached_property
    def accumulator_range(self) -> tuple[Array, Array]:
        """The least and the greatest sum of each channel over all inputs, with the bias, before any wrap."""
        limits = np.iinfo(self.dtype)
        low, high = limits.min - self.zero_point, limits.max - self.zero_point
        positive, negative = np.maximum(self.filters, 0).sum(axis=1), np.minimum(self.filters, 0).sum(axis=1)
        return self.bias + positive * low + negative * high, self.bias + positive * high + negative * low

    @property
    def fits_int32(self) -> bool:
        """Whether no input makes a sum leave 32 bits."""
        low, high = self.accumulator_range
        return bool(low.min() >= -(2**31) and high.max() < 2**31)


@contextmanager
def each_tap(
    frame: Frame, window: Window, y: str, x: str, size: tuple[int, int]
) -> Iterator[tuple[str, str]]:
    """Loops over the taps of one output pixel that lie inside an image of this size.

    Gives the address of the tap's input pixel, and the tap's row-major index in the window.
    """
    code, source = frame.code, frame.input()
    channels = source.row_size // size[1]

    def position(axis: int, name: str, output: str, tap: str) -> str:
        start = linear(
            (output, window.strides[axis]), (tap, window.dilations[axis]), -window.padding[axis][0]
        )
        code(f"const int32_t {name} = {start};")
        if window.padding[axis] != (0, 0):
            code(f"if ({name} < 0 || {name} >= {size[axis]}) continue;")
        return name

    @contextmanager
    def taps(axis: int, name: str) -> Iterator[str]:
        # Always a real loop where there is padding, so that `continue` skips only the tap.
        stop = window.size[axis]
        with code.loop(name, 0, stop if window.padding[axis] == (0, 0) else str(stop)) as index:
            yield index

    with taps(0, "ky") as ky:
        code(f"const {source.c_type} *const row = {source.row(position(0, 'iy', y, ky))};")
        if source.ring == 1:
            code("(void)iy;")
        with taps(1, "kx") as kx:
            yield linear("row", (position(1, "ix", x, kx), channels)), linear((ky, window.size[1]), kx)
