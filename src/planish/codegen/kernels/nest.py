"""Loop nests over strided views, which elementwise layers, copies and reductions share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from planish.codegen.code import Code, linear
from planish.codegen.frame import Frame, Operand
from planish.ir.tensor import Shape


@dataclass(frozen=True)
class View:
    """An element of `pointer` for each index of some shape. Offsets and strides count elements."""

    pointer: str
    strides: Sequence[int]
    offset: int = 0
    operand: Operand | None = None
    """Set where the pointer is a layer's operand, which may be a ring."""

    @staticmethod
    def of(operand: Operand, strides: Sequence[int], offset: int = 0) -> "View":
        return View(operand.pointer, strides, offset, operand)


def dense_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast_strides(shape: Shape, onto: Shape) -> list[int]:
    strides = [0 if size == 1 else stride for size, stride in zip(shape, dense_strides(shape), strict=True)]
    return [0] * (len(onto) - len(shape)) + strides


def merge_axes(shape: Shape, views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The fewest loops that walk the views: each one's count, and its stride in each view."""
    loops: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(shape):
        strides = [view.strides[axis] for view in views]
        if loops and loops[-1][1] == [stride * size for stride in strides]:
            loops[-1] = (loops[-1][0] * size, strides)
        elif size != 1:
            loops.append((size, strides))
    return loops


@contextmanager
def walk(
    code: Code, loops: Sequence[tuple[int, list[int]]], views: Sequence[View], name: str = "i"
) -> Iterator[list[str]]:
    """Opens the loops, and gives each view's element."""
    with ExitStack() as stack:
        indices = [
            stack.enter_context(code.loop(f"{name}{depth}" if len(loops) > 1 else name, 0, count))
            for depth, (count, _) in enumerate(loops)
        ]
        if not loops:
            stack.enter_context(code.block())
        yield [
            f"{view.pointer}[{linear(*zip(indices, (s[n] for _, s in loops), strict=True), view.offset)}]"
            for n, view in enumerate(views)
        ]


@contextmanager
def rows_of(frame: Frame, shape: Shape, views: Sequence[View]) -> Iterator[tuple[Shape, list[View]]]:
    """For a streamed layer, loops over axis 1 and gives one row's shape and views. Else changes nothing."""
    if not frame.is_streamed:
        yield shape, list(views)
        return
    with frame.each_row() as y:
        narrowed = []
        for view in views:
            ring = view.operand is not None and view.operand.ring
            start = (
                view.operand.row(y) if view.operand and ring else linear(view.pointer, (y, view.strides[1]))
            )
            if view.operand and start != view.pointer:
                qualifier = "" if view.pointer.startswith("output") else "const "
                frame.code(f"{qualifier}{view.operand.c_type} *const {view.pointer}_row = {start};")
                start = f"{view.pointer}_row"
            narrowed.append(View(start, view.strides[2:], view.offset))
        yield shape[2:], narrowed


@contextmanager
def each_element(frame: Frame, shape: Shape, views: Sequence[View]) -> Iterator[list[str]]:
    """Loops over this call's part of `shape`, and gives each view's element."""
    with (
        rows_of(frame, shape, views) as (inner, rows),
        walk(frame.code, merge_axes(inner, rows), rows) as elements,
    ):
        yield elements
