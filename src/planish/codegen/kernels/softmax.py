"""Softmax over the last axis."""

import numpy as np

from planish.codegen.code import linear, literal
from planish.codegen.frame import Frame
from planish.ir.ops.softmax import Softmax
from planish.ir.tensor import FLOAT32


def softmax(frame: Frame) -> None:
    node = frame.node
    assert isinstance(node.op, Softmax)
    if node.input.dtype == FLOAT32:
        kernel, rest = "softmax_float", f"{literal(node.op.beta, FLOAT32)}, {int(node.op.log)}"
    else:
        exponentials = node.op.exponentials(node)
        farthest = min(int(np.flatnonzero(exponentials)[-1]) + 1, 255)
        table = frame.constant("exponentials", exponentials[: farthest + 1].astype(np.int32))
        kernel, rest = "softmax_int8", f"{table}, {farthest}, {node.output.bits}"
    each_row(frame, kernel, rest)


def each_row(frame: Frame, kernel: str, rest: str) -> None:
    """Calls a kernel with each row of the last axis, its output, its length and the other arguments."""
    depth = frame.node.input.shape[-1]
    frame.use(kernel)
    with frame.code.loop("i", 0, frame.node.input.size // depth) as i:
        source, result = (linear(operand.pointer, (i, depth)) for operand in (frame.input(), frame.output()))
        frame.code(f"planish_{kernel}({source}, {result}, {depth}, {rest});")
