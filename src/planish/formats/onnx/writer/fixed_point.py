"""The operators with TensorFlow Lite Micro's own fixed-point rules, as the real functions they follow."""

import numpy as np

from planish.formats.onnx.writer.clamps import define_clamped
from planish.formats.onnx.writer.elementwise import write_unary
from planish.formats.onnx.writer.layers import interpolated, write_softmax
from planish.formats.onnx.writer.values import Values
from planish.ir.graph import Node
from planish.ir.ops.fixed_point import Bilinear, L2Normalize, LogSoftmax8, Quotient, Softmax16, Squash
from planish.ir.ops.interpolate import Interpolate
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Unary
from planish.ir.tensor import FLOAT32


def write_squash(values: Values, node: Node, op: Squash) -> None:
    write_unary(values, node, Unary(op.function))


def write_softmax16(values: Values, node: Node, op: Softmax16) -> None:
    write_softmax(values, node, Softmax(op.beta))


def write_log_softmax8(values: Values, node: Node, op: LogSoftmax8) -> None:
    write_softmax(values, node, Softmax(log=True))


def write_l2_normalize(values: Values, node: Node, op: L2Normalize) -> None:
    values.define(node.output, values.add("LpNormalization", values.real(node.input), main=True, axis=-1))


def write_bilinear(values: Values, node: Node, op: Bilinear) -> None:
    first = values.is_first(node.input)
    image = values.real(node.input, first)
    for axis, taps in ((1, op.rows), (2, op.columns)):
        weights = tuple((1 - weight / 2**10, weight / 2**10) for _, _, weight in taps)
        image = interpolated(
            values, image, 4, Interpolate(axis, tuple(tap[:2] for tap in taps), weights), first
        )
    values.define(node.output, image, first)


def write_quotient(values: Values, node: Node, op: Quotient) -> None:
    left, right = map(values.real, node.inputs)
    # Too small to change any other divisor, this makes 0 / 0 a zero and lets x / 0 saturate.
    divisor = values.add("Add", right, values.array(np.finfo(FLOAT32).tiny, FLOAT32))
    define_clamped(values, node.output, values.add("Div", left, divisor, main=True), op.clamp, False)
