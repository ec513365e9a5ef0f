"""The quantized operators that only TFLite models bring."""

import numpy as np

from planish.codegen.code import c_type, linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.softmax import each_row
from planish.ir.fixed_point import sigmoid_knots
from planish.ir.ops.fixed_point import Bilinear, L2Normalize, LogSoftmax8, Quotient, Softmax16, Squash
from planish.ir.ops.unary import Function


def knots(frame: Frame) -> str:
    return frame.constant("knots", sigmoid_knots().astype(np.uint16))


def squash(frame: Frame) -> None:
    node = frame.node
    assert isinstance(node.op, Squash)
    frame.use("sigmoid16")
    factor, shift = node.op.prescale(node)
    rest = f"{factor}, {shift}, {int(node.op.function == Function.TANH)}"
    source, result = frame.input().pointer, frame.output().pointer
    with frame.code.loop("i", 0, node.output.size) as i:
        frame.code(f"{result}[{i}] = (int16_t)planish_sigmoid16({knots(frame)}, {source}[{i}], {rest});")


def row_function(frame: Frame) -> None:
    node, op = frame.node, frame.node.op
    rest: list[int | str]
    if isinstance(op, L2Normalize):
        kernel, rest = "l2_normalize_int8", [node.input.zero_point]
    elif isinstance(op, LogSoftmax8):
        tables = {"terms": op.terms(node), "depths": op.depths(node)}
        kernel, rest = "log_softmax_int8", [frame.constant(n, t.astype(np.int32)) for n, t in tables.items()]
    else:
        assert isinstance(op, Softmax16)
        tables = {"exponentials": op.exponentials(), "reciprocals": op.reciprocals()}
        kernel, rest = (
            "softmax_int16",
            [*op.prescale(node), *(frame.constant(n, t) for n, t in tables.items())],
        )
    each_row(frame, kernel, ", ".join(map(str, rest)))


def quotient(frame: Frame) -> None:
    node = frame.node
    assert isinstance(node.op, Quotient)
    scaling = node.op.requantization(node)
    frame.use("quotient", "clamp")
    with frame.code.loop("i", 0, node.output.size) as i:
        left, right = (linear(f"{frame.input(k).pointer}[{i}]", -node.inputs[k].zero_point) for k in (0, 1))
        steps = f"planish_quotient({left}, {right}, {scaling.multiplier[0]}, {scaling.shift[0]})"
        value = f"planish_clamp({linear(steps, scaling.zero_point)}, {scaling.low}, {scaling.high[0]})"
        frame.code(f"{frame.output().pointer}[{i}] = ({c_type(node.output.dtype)}){value};")


def bilinear(frame: Frame) -> None:
    node, code = frame.node, frame.code
    assert isinstance(node.op, Bilinear)
    batch, height, width, depth = node.input.shape
    rows = frame.constant(
        "rows", (np.array(node.op.rows) * (width * depth, width * depth, 1)).astype(np.int32)
    )
    columns = frame.constant("columns", (np.array(node.op.columns) * (depth, depth, 1)).astype(np.int32))
    element, total = c_type(node.input.dtype), f"int{32 * node.input.dtype.itemsize}_t"
    code(f"{element} *pixel = {frame.output().pointer};")
    with code.loop("n", 0, batch) as n, code.loop("y", 0, len(node.op.rows)) as y:
        image = linear(frame.input().pointer, (n, height * width * depth))
        code(f"const int32_t *const row = {linear(rows, (y, 3))};")
        code(f"const {element} *const upper = {image} + row[0], *const lower = {image} + row[1];")
        with code.loop("x", 0, len(node.op.columns)) as x:
            code(f"""
                const int32_t *const column = {linear(columns, (x, 3))};
                const int32_t left = column[0], right = column[1], across = column[2], down = row[2];
                for (int32_t c = 0; c < {depth}; c++) {{
                    const {total} above = upper[left + c] * (1024 - across) + upper[right + c] * across;
                    const {total} below = lower[left + c] * (1024 - across) + lower[right + c] * across;
                    const {total} sum = above * (1024 - down) + below * down;
                    pixel[c] = ({element})((sum + 524288 - (sum < 0)) >> 20);
                }}
                pixel += {depth};
            """)
