"""Pools and reductions in plain C."""

from collections.abc import Callable
from dataclasses import replace

from planish.codegen.code import c_type, linear, literal
from planish.codegen.frame import Frame
from planish.codegen.kernels.convolution import each_tap
from planish.codegen.kernels.epilogue import clamped, per_channel, requantized
from planish.codegen.kernels.nest import View, dense_strides, each_element, merge_axes, walk
from planish.ir.ops.reduce import ArgReduce, Fold, Pool, Reduce, highest, lowest
from planish.ir.tensor import FLOAT32, INT32

_FLOAT_RUN = 4096
"""A longer float sum is kept in a double, so that small terms are not lost."""


def pool(frame: Frame) -> None:
    node, code, output = frame.node, frame.code, frame.output()
    op, source = node.op, node.input
    assert isinstance(op, Pool)
    _, height, width, channels = source.shape
    with frame.each_row() as y, code.loop("x", 0, node.output.shape[2]) as x:
        code(f"{output.c_type} *const result = {linear(output.row(y), (x, channels))};")
        if op.fold == Fold.MAX:
            with code.loop("c", 0, channels) as c:
                code(f"result[{c}] = {literal(lowest(source.dtype), source.dtype)};")
            with (
                each_tap(frame, op.window, y, x, (height, width)) as (pixel, _),
                code.loop("c", 0, channels) as c,
            ):
                code(f"const {output.c_type} value = ({pixel})[{c}];")
                code(f"result[{c}] = value > result[{c}] ? value : result[{c}];")
            if not op.clamp.is_open:
                with code.loop("c", 0, channels) as c:
                    code(f"result[{c}] = {clamped(frame, op.clamp, f'result[{c}]', c)};")
            return
        rows = per_channel(frame, "row_counts", op.counts(node, 0), INT32, y)
        columns = per_channel(frame, "column_counts", op.counts(node, 1), INT32, x)
        code(f"const int32_t count = {rows} * {columns};")
        with code.loop("c", 0, channels) as c:
            code(f"{_sum_type(frame)} sum = {linear(('count', source.zero_point))};")
            with each_tap(frame, op.window, y, x, (height, width)) as (pixel, _):
                code(f"sum += {linear(f'({pixel})[{c}]', -source.zero_point)};")
            code(f"result[{c}] = {_pooled_mean(frame, op, 'sum', 'count', c)};")


def _sum_type(frame: Frame) -> str:
    return "float" if frame.node.input.dtype == FLOAT32 else "int32_t"


def _pooled_mean(frame: Frame, op: Pool, total: str, count: str, channel: str) -> str:
    if frame.node.input.dtype == FLOAT32:
        return clamped(frame, op.clamp, f"{total} / (float){count}", channel)
    frame.use("rounded_mean")
    return clamped(frame, op.clamp, f"planish_rounded_mean({total}, {count})", channel)


def _add_row(frame: Frame, sums: str, row: str) -> None:
    _, _, width, channels = frame.node.input.shape
    with frame.code.loop("x", 0, width) as x, frame.code.loop("c", 0, channels) as c:
        frame.code(f"{sums}[{c}] += {row}[{linear((x, channels), c)}];")


def global_pool(frame: Frame, add_row: Callable[[Frame, str, str], None] = _add_row) -> None:
    """Adds rows to a sum for each channel as they arrive. A target may bring its own way to add one."""
    node, code, source = frame.node, frame.code, frame.input()
    _, height, width, channels = node.input.shape
    sums = frame.carry(_sum_type(frame))
    with code.block("if (first == 0)" if frame.is_streamed else ""):
        code(f"memset({sums}, 0, {frame.pattern.carry});")
    with frame.each_row() as y:
        code(f"const {source.c_type} *const row = {source.row(y)};")
        add_row(frame, sums, "row")
    with code.block(f"if (last == {height})" if frame.is_streamed else ""), code.loop("c", 0, channels) as c:
        total = f"{sums}[{c}]"
        if isinstance(node.op, Pool):
            result = _pooled_mean(frame, node.op, total, str(height * width), c)
        else:
            assert isinstance(node.op, Reduce)
            result = _folded(frame, node.op, total)
        code(f"{frame.output().pointer}[{c}] = {result};")


def _folded(frame: Frame, op: Reduce, total: str) -> str:
    """The output for a sum of stored numbers."""
    node = frame.node
    count, cast = op.count(node), f"({c_type(node.output.dtype)})"
    if node.input.grid:
        centred = f"(int32_t)({linear(total, -count * node.input.zero_point)})"
        return requantized(frame, op.requantization(node), centred)
    if op.fold != Fold.MEAN:
        return f"{cast}{total}"
    if node.input.dtype == FLOAT32:
        return f"{cast}({total} / {count})" if count else "NAN"
    return f"{cast}((int64_t){total} / {max(count, 1)})"


def reduce(frame: Frame) -> None:
    node, code = frame.node, frame.code
    op, source = node.op, node.input
    assert isinstance(op, Reduce)
    element, strides = c_type(source.dtype), dense_strides(source.shape)
    if op.fold in (Fold.MAX, Fold.MIN):
        start = literal((lowest if op.fold == Fold.MAX else highest)(source.dtype), source.dtype)
        keeps_nan = " || value != value" if source.dtype == FLOAT32 else ""
        kind, update = (
            element,
            f"total = value {'>' if op.fold == Fold.MAX else '<'} total{keeps_nan} ? value : total;",
        )
    else:
        if source.dtype == FLOAT32:
            kind = "float" if op.count(node) <= _FLOAT_RUN else "double"
        else:
            kind = "uint64_t" if source.grid is None else "int32_t" if op.count(node) < 2**15 else "int64_t"
        start, update = (
            ("1", f"total *= ({kind})value;")
            if op.fold == Fold.PRODUCT
            else ("0", f"total += ({kind})value;")
        )
    views = [View.of(frame.output(), dense_strides(node.output.shape)), View.of(frame.input(), strides)]
    with each_element(frame, node.output.shape, views) as (result, corner):
        code(f"{kind} total = {start};")
        inner = [replace(views[1], pointer=f"(&{corner})")]
        folded = tuple(size if axis in op.axes else 1 for axis, size in enumerate(source.shape))
        if source.size:
            with walk(code, merge_axes(folded, inner), inner, "k") as (value,):
                code(f"const {element} value = {value};", update)
        code(f"{result} = {'total' if op.fold in (Fold.MAX, Fold.MIN) else _folded(frame, op, 'total')};")


def arg_reduce(frame: Frame) -> None:
    node, code = frame.node, frame.code
    op, source = node.op, node.input
    assert isinstance(op, ArgReduce)
    strides = dense_strides(source.shape)
    views = [View.of(frame.output(), dense_strides(node.output.shape)), View.of(frame.input(), strides)]
    beats = (">" if op.fold == Fold.MAX else "<") + ("=" if op.last else "")
    with each_element(frame, node.output.shape, views) as (result, first):
        code(f"const {c_type(source.dtype)} *const line = &{first};", "int32_t best = 0;")
        with code.loop("k", 0, source.shape[op.axis]) as k:
            challenger, champion = (f"line[{linear((index, strides[op.axis]))}]" for index in (k, "best"))
            code(f"best = {challenger} {beats} {champion} ? {k} : best;")
        code(f"{result} = best;")
