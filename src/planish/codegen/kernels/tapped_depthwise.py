"""Depthwise convolution with any window, on cores that multiply one or two numbers at a time.

Each pixel lists the addresses under its taps, and a loop that layers share sums a block of channels.
"""

import math
from collections.abc import Callable
from functools import partial

from planish.codegen.code import Code, c_type, linear
from planish.codegen.frame import Frame, Kernel
from planish.codegen.kernels import patches
from planish.codegen.kernels.blocks import Finisher, finish_in_blocks
from planish.codegen.kernels.convolution import Convolution
from planish.codegen.kernels.narrow import fetch_narrow, fetchable
from planish.codegen.targets.target import Goal
from planish.ir.graph import Node

_MOST_TAPS = 81
"""The list is on the stack."""

MultiplyFour = Callable[[Frame, Code, str], None]
"""Writes the C that adds the four int8 at `pixel`, times the four at the given address, to sum0 to sum3."""


def tapped_kernel(
    node: Node, layer: Convolution, goal: Goal, finisher: Finisher, multiply_four: MultiplyFour | None = None
) -> Kernel | None:
    if layer.depth > _MOST_TAPS:
        return None
    return Kernel(partial(_depthwise, layer, goal, finisher, multiply_four))


def _depthwise(
    layer: Convolution, goal: Goal, finisher: Finisher, multiply_four: MultiplyFour | None, frame: Frame
) -> None:
    code = frame.code
    # A core without the hook has too few registers for several sums, except to share a fetch of weights.
    most = 4 if multiply_four else 2 if layer.bits <= 4 else 1
    tile = math.gcd(layer.channels, most)
    ordered = layer.weights.reshape(-1, tile, layer.depth).transpose(0, 2, 1)
    weights = frame.constant("weights", fetchable(ordered, layer.bits), 4)
    name = frame.unit.share("planish_depthwise", _block_function(frame, layer, goal, tile, multiply_four))

    def fill(first: str) -> None:
        code(f"{name}(sums[0], taps, {weights}, {first}, {linear(first, 'count')});")

    for pixels in patches.each_pixels(frame, layer, 1):
        code(f"const void *taps[{layer.depth}];")
        _list_taps(frame, layer, goal, *pixels.positions[0])
        finish_in_blocks(frame, layer, pixels, layer.folded_bias(), fill, finisher)


def _list_taps(frame: Frame, layer: Convolution, goal: Goal, y: str, x: str) -> None:
    code, (height, width) = frame.code, layer.window.size
    if goal == "size":
        is_padded = layer.window.padding != ((0, 0), (0, 0))
        padding = patches.padding_run(frame, layer, layer.channels) if is_padded else "NULL"
        frame.use("find_taps")
        shape = patches.geometry(frame, layer)
        code(f"planish_find_taps(taps, {frame.input().pointer}, {shape}, {y}, {x}, {padding});")
        return
    with code.loop("ky", 0, height) as ky:
        patches.input_row(frame, layer, "row", y, ky)
        for kx in range(width):
            column = patches.input_position(layer, 1, x, str(kx))
            code(f"taps[{linear((ky, width), kx)}] = {patches.run_address(frame, layer, 'row', column)};")


def _block_function(
    frame: Frame, layer: Convolution, goal: Goal, tile: int, multiply_four: MultiplyFour | None
) -> str:
    code, element, narrow = Code(), c_type(layer.dtype), layer.bits <= 4
    lanes = range(tile)

    def multiply(tap: str) -> None:
        code(f"const {element} *const pixel = (const {element} *)taps[{tap}] + channel;")
        at = linear(("channel", layer.depth), (tap, tile))
        if multiply_four and tile == 4 and not narrow and element == "int8_t":
            multiply_four(frame, code, linear("filter", (tap, tile)))
            return
        if narrow:
            factors = fetch_narrow(code, at, layer.bits, tile)
        else:
            factors = [f"filter[{linear((tap, tile), n)}]" for n in lanes]
        code(*(f"sum{n} += pixel[{n}] * {factors[n]};" for n in lanes))

    code(f"/* Sums {layer.depth} taps of the channels from `channel` to `end`. */")
    code("static __attribute__((noinline)) void @NAME@(")
    stored = "uint8_t" if narrow else "int8_t"
    code(
        f"    int32_t *sums, const void *const *taps, const {stored} *weights, int32_t channel, int32_t end)"
    )
    with code.block(), code.block(f"for (; channel < end; channel += {tile})"):
        code("int32_t " + ", ".join(f"sum{n} = 0" for n in lanes) + ";")
        if not narrow:
            code(f"const int8_t *const filter = weights + channel * {layer.depth};")
        unrolled = goal != "size" and layer.depth <= 25 and not narrow
        for tap in patches.turns(code, "tap", layer.depth, unrolled=unrolled):
            multiply(tap)
        code(*(f"*sums++ = sum{n};" for n in lanes))
    return code.text()
