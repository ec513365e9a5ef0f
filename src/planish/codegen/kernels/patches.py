"""The loop nest of a convolution on cores that multiply one or two numbers at a time.

Pixels are computed singly or in pairs. The inputs under a pixel's window, its patch, are first gathered
into scratch with the padding filled in, so the multiplying loop is the same everywhere in the image.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from planish.codegen.code import Code, linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.convolution import Convolution
from planish.codegen.targets.target import Goal
from planish.ir.graph import Node

_LONGEST_THIN_RUN = 64
_SMALL_SCRATCH = 320
_AMPLE_SCRATCH = 6144

Move = Callable[[Sequence[str], int, str], None]
"""Writes the C that appends a run of this many elements to each patch, given its address for each pixel
and the index of the run."""


@dataclass(frozen=True)
class Pixels:
    """One output pixel, or two that are computed together. All fields are C expressions."""

    positions: tuple[tuple[str, str], ...]
    """Row and column."""
    result: str
    gap: str = "0"
    """The elements from the first pixel's result to the second's."""


def each_pixels(
    frame: Frame, layer: Convolution, together: int, *, repeats: bool = False
) -> Iterator[Pixels]:
    """Loops over a call's pixels. An odd one out comes alone, or as its own partner where it `repeats`."""
    code, output, width = frame.code, frame.output(), layer.out_width
    if together == 2 and width == 1:
        with code.loop("y", frame.first, frame.last, 2) as y:
            code(f"const int32_t next = {y} + 1 < {frame.last} ? {y} + 1 : {y};")
            code(f"{output.c_type} *const result = {output.row(y)};")
            yield Pixels(((y, "0"), ("next", "0")), "result", f"(int32_t)({output.row('next')} - result)")
        return
    with frame.each_row() as y:
        code(f"{output.c_type} *const results = {output.row(y)};")
        alone = width % together and not repeats
        with code.loop("x", 0, width - alone, together) as x:
            result = linear("results", (x, layer.outputs))
            if together == 1:
                yield Pixels(((y, x),), result)
            elif width % 2 and repeats:
                code(f"const int32_t apart = {x} < {width - 1};")
                yield Pixels(((y, x), (y, f"{x} + apart")), result, linear(("apart", layer.outputs)))
            else:
                yield Pixels(((y, x), (y, linear(x, 1))), result, str(layer.outputs))
        if alone:
            with code.block():
                yield Pixels(((y, str(width - 1)),), linear("results", (width - 1) * layer.outputs))


def pair_step(layer: Convolution, together: int) -> int:
    """The rows that a call should cover: an image of one column pairs its rows."""
    return together if layer.out_width == 1 else 1


def scratch_limit(node: Node, goal: Goal) -> int:
    """The scratch that faster patches may take. The layer's own input sets the scale."""
    if goal == "speed":
        return max(_AMPLE_SCRATCH, node.input.nbytes // 2)
    return min(_SMALL_SCRATCH, node.input.nbytes // 4) if goal == "ram" else 0


def run_length(layer: Convolution) -> int:
    """The elements that are moved at a time: a tap, or a row of the window where taps are not whole words."""
    row = layer.window.size[1] * layer.channels
    thin = layer.channels % 4 and layer.window.dilations[1] == 1 and row <= _LONGEST_THIN_RUN
    return row if thin else layer.channels


def padding_run(frame: Frame, layer: Convolution, length: int) -> str:
    """A constant that stands in for inputs outside the image."""
    return frame.constant("padding", np.full(length, layer.zero_point, layer.dtype), 4)


def input_position(layer: Convolution, axis: int, output: str, tap: str = "0") -> str:
    window = layer.window
    return linear((output, window.strides[axis]), (tap, window.dilations[axis]), -window.padding[axis][0])


def input_row(frame: Frame, layer: Convolution, name: str, y: str, ky: str, outside: str = "NULL") -> None:
    """Declares a pointer to the input row under a row of the window."""
    source, index = frame.input(), f"{name}_index"
    frame.code(f"const int32_t {index} = {input_position(layer, 0, y, ky)};")
    address = source.row(index)
    if layer.window.padding[0] != (0, 0):
        address = f"(uint32_t){index} < {layer.height} ? {address} : {outside}"
    elif source.ring == 1:
        frame.code(f"(void){index};")
    frame.code(f"const {source.c_type} *const {name} = {address};")


def gather(frame: Frame, layer: Convolution, pixels: Pixels, move: Move) -> None:
    """Hands every run of the pixels' patches to `move`, in the window's order."""
    code, (height, width) = frame.code, layer.window.size
    length, element = run_length(layer), frame.input().c_type
    taps_per_run = length // layer.channels
    padded = [sides != (0, 0) for sides in layer.window.padding]
    names = "ab"[: len(pixels.positions)]
    rows = {y: f"row_{name}" for name, (y, _) in reversed(list(zip(names, pixels.positions, strict=True)))}

    def move_runs(kx: str, index: str, taps: int, *, checked: bool) -> None:
        for name, (y, x) in zip(names, pixels.positions, strict=True):
            row, column = rows[y], input_position(layer, 1, x, kx)
            inside = linear(row, (column, layer.channels))
            address = run_address(frame, layer, row, column, taps, name) if checked else inside
            code(f"const {element} *{name} = {address};")
        move(names, taps * layer.channels, index)

    for ky in turns(code, "ky", height, unrolled=taps_per_run > 1 and height <= 3):
        for y, row in rows.items():
            input_row(frame, layer, row, y, ky)
        if taps_per_run == width:
            move_runs("0", ky, width, checked=True)
            continue
        joins = layer.window.dilations[1] == 1 and layer.channels % 4 == 0 and layer.width > width
        if joins:
            (_, left), (_, right) = pixels.positions[0], pixels.positions[-1]
            tests = [*rows.values()] if padded[0] else []
            tests.append(f"{input_position(layer, 1, left)} >= 0")
            tests.append(f"{input_position(layer, 1, right)} <= {layer.width - width}")
            with code.block(f"if ({' && '.join(tests)})" if any(padded) else ""):
                move_runs("0", ky, width, checked=False)
        if any(padded) or not joins:
            with code.block("else" if joins else ""), code.loop("kx", 0, width) as kx:
                move_runs(kx, linear((ky, width), kx), 1, checked=True)


def turns(code: Code, name: str, count: int, *, unrolled: bool) -> Iterator[str]:
    """A counted loop, or a block for each of its turns."""
    for start, stop in [(turn, turn + 1) for turn in range(count)] if unrolled else [(0, count)]:
        with code.loop(name, start, stop) as index:
            yield index


def run_address(
    frame: Frame, layer: Convolution, row: str, column: str, taps: int = 1, name: str = ""
) -> str:
    """Where to read this many taps from a column on, given a row that is null outside the image."""
    address, (vertical, horizontal) = linear(row, (column, layer.channels)), layer.window.padding
    tests = [row] if any(vertical) else []
    if any(horizontal) and taps == 1:
        tests.append(f"(uint32_t)({column}) < {layer.width}")
    elif any(horizontal):
        address = _clipped_run(frame, layer, name, row, column)
    if not tests:
        return address
    return f"{' && '.join(tests)} ? {address} : {padding_run(frame, layer, taps * layer.channels)}"


def _clipped_run(frame: Frame, layer: Convolution, name: str, row: str, column: str) -> str:
    """The address of a row of the window, which is a padded copy where it crosses the image's side."""
    length, size = run_length(layer), layer.dtype.itemsize
    frame.use("clipped_run")
    frame.code(f"{frame.input().c_type} edge_{name}[{length}];")
    start, room = linear((column, layer.channels * size)), layer.width * layer.channels * size
    arguments = f"edge_{name}, {row}, {start}, {length * size}, {room}, {layer.zero_point}"
    return f"(const {frame.input().c_type} *)planish_clipped_run({arguments})"


def geometry(frame: Frame, layer: Convolution) -> str:
    """The layer's shape as the shared loops read it; `c/geometry.c` names the entries."""
    window, size = layer.window, layer.dtype.itemsize
    axes = zip(window.size, window.strides, window.dilations, window.padding, strict=True)
    windows = [number for *numbers, (before, _) in axes for number in (*numbers, before)]
    image = [layer.height, layer.width, layer.channels * size, frame.input().ring or 0, layer.zero_point]
    return frame.constant("geometry", np.array([*image, *windows], np.int32))


def is_read_in_place(layer: Convolution, multiple: int) -> bool:
    """Whether each patch is one input pixel, of a multiple of this many elements."""
    bare = layer.window.size == (1, 1) and layer.window.padding == ((0, 0), (0, 0))
    return bare and layer.channels % multiple == 0


def plain_patch(frame: Frame, layer: Convolution, pixels: Pixels, multiple: int) -> str:
    """The address of one pixel's patch in the input's own type: in the input itself, or else in scratch."""
    (y, x), source = pixels.positions[0], frame.input()
    if is_read_in_place(layer, multiple):
        row = source.row(input_position(layer, 0, y))
        return linear(row, (input_position(layer, 1, x), layer.channels))
    frame.use("copy_patch")
    scratch = frame.scratch(source.c_type)
    frame.code(f"planish_copy_patch({scratch}, {source.pointer}, {geometry(frame, layer)}, {y}, {x});")
    return scratch
