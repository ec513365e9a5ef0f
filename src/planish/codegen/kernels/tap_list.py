"""The loop nest of a window whose inner kernel takes a list of one output pixel's taps.

It suits any window and any border with little code, at the price of listing the taps again for each pixel.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from planish.codegen.code import linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.convolution import each_tap
from planish.ir.ops.window import Window

_ENTRY_BYTES = 8


@dataclass(frozen=True)
class ListedPixel:
    """C expressions. A tap is two words: its input pixel's offset in bytes, and its index in the window."""

    y: str
    x: str
    origin: str
    """What the offsets count from."""
    taps: str
    count: str
    """Of the taps that lie inside the image. It can be zero."""
    output: str


def tap_list_bytes(window: Window) -> int:
    return _ENTRY_BYTES * window.size[0] * window.size[1]


@contextmanager
def each_listed_pixel(frame: Frame, window: Window) -> Iterator[ListedPixel]:
    code, source, output = frame.code, frame.input(), frame.output()
    (_, height, width, _), (_, _, out_width, channels) = frame.node.input.shape, frame.node.output.shape
    taps = frame.scratch("int32_t")
    with frame.each_row() as y, code.loop("x", 0, out_width) as x:
        code("int32_t count = 0;")
        with each_tap(frame, window, y, x, (height, width)) as (pixel, index):
            offset = linear((f"{pixel} - {source.pointer}", frame.node.input.dtype.itemsize))
            code(f"{taps}[2 * count] = (int32_t)({offset});", f"{taps}[2 * count++ + 1] = {index};")
        yield ListedPixel(y, x, source.pointer, taps, "count", linear(output.row(y), (x, channels)))
