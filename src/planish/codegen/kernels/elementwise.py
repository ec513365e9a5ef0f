"""Layers that make each output element from the input elements at its place, in plain C."""

import numpy as np

from planish.codegen.code import c_type, linear, literal
from planish.codegen.frame import Frame
from planish.codegen.kernels.epilogue import clamped, requantized
from planish.codegen.kernels.formulas import binary_formula, unary_formula, working_type
from planish.codegen.kernels.nest import View, broadcast_strides, dense_strides, each_element
from planish.ir.arithmetic import Clamp
from planish.ir.ops.elementwise import Addend, Binary, Combine, Select
from planish.ir.ops.unary import Cast, Clip, Dequantize, Pointwise, Quantize, Requantize, Table, Unary
from planish.ir.tensor import BOOL, FLOAT32, INT8, Tensor


def elementwise(frame: Frame) -> None:
    node, shape = frame.node, frame.node.output.shape
    operands = node.inputs[:1] if isinstance(node.op, Pointwise) else node.inputs
    views = [View.of(frame.output(), dense_strides(shape))]
    views += [View.of(frame.input(i), broadcast_strides(t.shape, shape)) for i, t in enumerate(operands)]
    if np.ndim(getattr(node.op, "clamp", Clamp()).high):
        views.append(View("", broadcast_strides(shape[-1:], shape)))
    with each_element(frame, shape, views) as (result, *elements):
        for name, tensor, element in zip("abc", operands, elements, strict=False):
            frame.code(f"const {working_type(tensor.dtype)} {name} = {element};")
        channel = elements[-1].strip("[]") if len(elements) > len(operands) else "0"
        frame.code(f"{result} = {_expression(frame, channel)};")


def quantized(frame: Frame, value: str, tensor: Tensor, *, ties_away: bool) -> str:
    """A real number on a tensor's grid."""
    frame.use("quantize")
    low, high = (limit - tensor.zero_point for limit in tensor.limits)
    steps = f"planish_quantize({value} / {literal(tensor.scale, FLOAT32)}, {low}, {high}, {int(ties_away)})"
    return f"({c_type(tensor.dtype)})({linear(steps, tensor.zero_point)})"


def _expression(frame: Frame, channel: str) -> str:
    node = frame.node
    source, output = node.input, node.output
    cast = f"({c_type(output.dtype)})"
    match node.op:
        case Unary() as op:
            return clamped(frame, Clamp(), unary_formula(frame, op, source.dtype))
        case Clip(clamp=clamp):
            return clamped(frame, clamp, "a", channel)
        case Table():
            table = frame.constant("table", node.inputs[1].data)
            if source.dtype == INT8:
                return f"{table}[a + 128]"
            frame.use("interpolate")
            return f"planish_interpolate({table}, a)"
        case Quantize(ties_away=ties_away):
            return quantized(frame, "a", output, ties_away=ties_away)
        case Dequantize():
            return f"(float)({linear('a', -source.zero_point)}) * {literal(source.scale, FLOAT32)}"
        case Requantize() as op:
            return requantized(frame, op.requantization(node), linear("a", -source.zero_point), channel)
        case Cast() if output.dtype == BOOL:
            return "a != 0"
        case Cast() if source.dtype == FLOAT32 and output.dtype != FLOAT32:
            frame.use("truncate")
            return f"{cast}planish_truncate((double)a)"
        case Cast():
            return f"{cast}a"
        case Select():
            return f"{cast}(a ? b : c)"
        case Binary() as op:
            return _binary(frame, op, channel)
    raise AssertionError(f"{node.kind} is not elementwise")


def _binary(frame: Frame, op: Binary, channel: str) -> str:
    node = frame.node
    left, right = node.inputs
    if node.output.grid is None or op.function in (Combine.MAX, Combine.MIN):
        formula = binary_formula(frame, op.function, left.dtype)
        if not op.clamp.is_open and left.dtype != FLOAT32:
            formula = f"({c_type(left.dtype)})({formula})"
        return clamped(frame, op.clamp, formula, channel)
    if op.function == Combine.MUL:
        combined = f"({linear('a', -left.zero_point)}) * ({linear('b', -right.zero_point)})"
    else:
        first, second = op.addends(node)
        frame.use("rescale")
        combined = f"{_addend(first, 'a')} {'+' if second.sign > 0 else '-'} {_addend(second, 'b')}"
    frame.code(f"const int32_t combined = {combined};")
    return requantized(frame, op.requantization(node), "combined", channel)


def _addend(addend: Addend, value: str) -> str:
    shifted = f"({linear(value, -addend.zero_point)}) * {1 << addend.headroom}"
    return f"planish_rescale({shifted}, {addend.multiplier}, {addend.shift})"
