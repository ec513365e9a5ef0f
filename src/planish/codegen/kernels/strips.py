"""The loop nest of a convolution whose inner kernel wants each pixel's inputs as one run of memory.

A strip is some neighbouring output pixels of one row. The input columns under it are copied to scratch,
each with all the window's rows together. Neighbouring windows then overlap there as they do in the image,
so a cell is copied once for each row of the window, not once for each tap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from planish.codegen.code import linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.convolution import Convolution
from planish.ir.tensor import Array


@dataclass(frozen=True)
class Mover:
    """How a target writes to scratch. Each gives a C statement; counts are positive, and in elements."""

    copy: Callable[[Frame, Strips, str, str, str], str]
    """Given the destination, the source and the number of columns, copies one row of the window."""
    fill: Callable[[Frame, str, str], str]
    """Given the destination and a count, stores the input's zero point."""


@dataclass(frozen=True)
class Strip:
    """C expressions."""

    inputs: str
    outputs: str
    pixels: str
    group: str


@dataclass(frozen=True)
class Strips:
    layer: Convolution
    pixels: int
    """In each strip but a row's last."""

    @staticmethod
    def within(layer: Convolution, scratch: int, least: int = 1) -> Strips:
        """The fewest strips that fit the scratch, or else of `least` pixels. They hold pairs if they can."""
        whole, width = Strips(layer, layer.out_width), layer.out_width
        if whole.is_direct:
            return whole
        if layer.window.extent(1) > layer.window.size[1]:
            return Strips(layer, 1)
        columns = scratch // (whole.column * layer.dtype.itemsize)
        fitting = max((columns - layer.window.size[1]) // layer.window.strides[1] + 1, least)
        if fitting >= width or fitting == 1:
            return Strips(layer, min(fitting, width))
        count = -(-width // (fitting - fitting % 2))
        return Strips(layer, 2 * -(-width // (2 * count)))

    @property
    def is_direct(self) -> bool:
        """Whether the runs already lie in the input."""
        window = self.layer.window
        is_one_run = window.size[1] == 1 or (window.dilations[1] == 1 and self.layer.groups == 1)
        return is_one_run and window.size[0] == 1 and window.padding == ((0, 0), (0, 0))

    @property
    def cell(self) -> int:
        """The elements that one group reads of an input pixel."""
        return self.layer.channels // self.layer.groups

    @property
    def column(self) -> int:
        return self.cell * self.layer.window.size[0]

    @property
    def source_step(self) -> int:
        """The input's elements from one copied column to the next."""
        return self.layer.channels * self._dilation

    @property
    def pixel_stride(self) -> int:
        """The elements from one pixel's run to the next."""
        return self.layer.window.strides[1] * (self.layer.channels if self.is_direct else self.column)

    @property
    def scratch(self) -> int:
        return 0 if self.is_direct else self._columns(self.pixels) * self.column * self.layer.dtype.itemsize

    @property
    def filters(self) -> Array:
        """(outputs, depth), in the order of a run."""
        return self.layer.weights.transpose(0, 2, 1, 3).reshape(self.layer.outputs, -1)

    def pixel_counts(self, frame: Frame) -> set[int]:
        """The sizes that strips come in."""
        if self._joins_rows(frame):
            return {rows * self.pixels for rows in (frame.step, self.layer.out_height % frame.step) if rows}
        return {self.pixels, self.layer.out_width % self.pixels} - {0}

    @contextmanager
    def each(self, frame: Frame, mover: Mover) -> Iterator[Strip]:
        layer, code, source, output = self.layer, frame.code, frame.input(), frame.output()
        width, outputs = layer.out_width, layer.outputs // layer.groups
        if self._joins_rows(frame):
            first = str(frame.first)
            count = linear(("last - first", width)) if frame.is_streamed else str(layer.out_height * width)
            yield Strip(source.row(first), output.row(first), count, "0")
            return
        with (
            frame.each_row() as y,
            code.loop("x", 0, width, self.pixels) as x,
            code.loop("group", 0, layer.groups) as group,
        ):
            count = str(self.pixels)
            if width % self.pixels:
                code(f"const int32_t count = {width} - x < {count} ? {width} - x : {count};")
                count = "count"
            if self.is_direct:
                inputs = linear(source.row(linear((y, layer.window.strides[0]))), (group, self.cell))
            else:
                inputs = "run"
                code(f"const {source.c_type} *run = {frame.scratch(source.c_type)};")
                top = linear((y, layer.window.strides[0]), -layer.window.padding[0][0])
                code(f"const int32_t top = {top};")
                with code.block(self._read_sequence_in_place(frame)):
                    self._gather(frame, mover, x, count, group)
            yield Strip(inputs, linear(output.row(y), (x, layer.outputs), (group, outputs)), count, group)

    @property
    def _dilation(self) -> int:
        window = self.layer.window
        return window.dilations[1] if window.size[1] > 1 else 1

    def _columns(self, pixels: int) -> int:
        return (pixels - 1) * self.layer.window.strides[1] + self.layer.window.size[1]

    def _joins_rows(self, frame: Frame) -> bool:
        rings = frame.input().ring or frame.output().ring
        return self.layer.is_pointwise and self.layer.groups == 1 and frame.step > 1 and not rings

    def _read_sequence_in_place(self, frame: Frame) -> str:
        """An image one pixel wide has its runs ready, but at its ends and where a ring wraps.

        Gives the header of the block that gathers the others.
        """
        layer, window, source = self.layer, self.layer.window, frame.input()
        last = window.size[0] - 1
        is_sequence = layer.width == 1 and window.padding[1] == (0, 0)
        if not is_sequence or layer.groups > 1 or window.dilations[0] > 1 or last >= layer.height:
            return ""
        condition = f"top >= 0 && top < {layer.height - last}"
        if source.ring:
            condition += (
                f" && {source.row(linear('top', last))} - ({source.row('top')}) == {last * self.cell}"
            )
        frame.code(f"if ({condition}) run = {source.row('top')};")
        return "else"

    def _gather(self, frame: Frame, mover: Mover, x: str, count: str, group: str) -> None:
        layer, window, code, source = self.layer, self.layer.window, frame.code, frame.input()
        scratch, dilation = frame.scratch(source.c_type), self._dilation
        code(
            f"const int32_t left = {linear((x, window.strides[1]), -window.padding[1][0])};",
            f"const int32_t columns = {linear((count, window.strides[1]), self._columns(0))};",
        )

        def columns_before(position: int) -> str:
            distance = linear(position + dilation - 1, ("left", -1))
            return f"planish_clamp({distance if dilation == 1 else f'({distance}) / {dilation}'}, 0, columns)"

        frame.use("clamp")
        code(f"const int32_t begin = {columns_before(0)}, end = {columns_before(layer.width)};")
        borders = []
        if window.padding[1][0]:
            borders.append(f"if (begin > 0) {mover.fill(frame, scratch, linear(('begin', self.column)))}")
        if window.padding[1][1]:
            after = linear(scratch, ("end", self.column)), linear(("columns - end", self.column))
            borders.append(f"if (end < columns) {mover.fill(frame, *after)}")
        code(*borders)
        conditions = ["begin < end"] if borders else []
        if window.padding[0] != (0, 0):
            inside = linear(scratch, ("begin", self.column)), linear(("end - begin", self.column))
            lowest = layer.height - window.extent(0)
            outside = f" && (top < 0 || top > {lowest})" if lowest >= 0 else ""
            code(f"if (begin < end{outside}) {mover.fill(frame, *inside)}")
            conditions.append(f"iy >= 0 && iy < {layer.height}")
        with code.loop("ky", 0, window.size[0]) as ky:
            code(f"const int32_t iy = {linear('top', (ky, window.dilations[0]))};")
            if source.ring == 1:
                code("(void)iy;")
            start = linear(source.row("iy"), (linear("left", ("begin", dilation)), layer.channels))
            destination = linear(scratch, ("begin", self.column), (ky, self.cell))
            copy = mover.copy(frame, self, destination, linear(start, (group, self.cell)), "end - begin")
            code(f"if ({' && '.join(conditions)}) {copy}" if conditions else copy)
