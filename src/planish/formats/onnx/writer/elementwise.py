"""Operators that work element by element."""

import numpy as np

from planish.formats.onnx.writer.clamps import apply_clamp, define_clamped
from planish.formats.onnx.writer.values import Values, computing_dtype
from planish.ir.graph import Node
from planish.ir.ops.elementwise import COMPARISONS, Binary, Combine, Select
from planish.ir.ops.unary import Cast, Clip, Dequantize, Function, Quantize, Requantize, Table, Unary
from planish.ir.tensor import BOOL, INT8, INT32, DType

_LOGIC = {Combine.AND: "And", Combine.OR: "Or", Combine.XOR: "Xor"}
_COMBINES = {
    Combine.LESS_EQUAL: "LessOrEqual",
    **{function: f"Bitwise{name}" for function, name in _LOGIC.items()},
}
"""The functions whose ONNX name is not their own."""


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")


def write_binary(values: Values, node: Node, op: Binary) -> None:
    first, output = values.runs_first(node, node.inputs), node.output
    if node.input.dtype == BOOL and op.function in _LOGIC:
        operands = [values.stored(tensor, first) for tensor in node.inputs]
        values.hold(output, values.add(_LOGIC[op.function], *operands, main=True), first)
        return
    left, right = (values.real(tensor, first) for tensor in node.inputs)
    result = _combine(values, op.function, left, right, computing_dtype(node.input))
    if op.function in COMPARISONS:
        values.hold(output, values.cast(result, BOOL, output.dtype), first)
    else:
        define_clamped(values, output, result, op.clamp, first)


def _combine(values: Values, function: Combine, left: str, right: str, dtype: DType) -> str:
    match function:
        case Combine.MOD if dtype.kind == "f":  # ONNX has only C's remainder for floats.
            remainder = values.add("Mod", left, right, main=True, fmod=1)
            signs = values.add("Mul", values.add("Sign", remainder), values.add("Sign", right))
            differ = values.add("Less", signs, values.array(0, dtype))
            return values.add("Where", differ, values.add("Add", remainder, right), remainder)
        case Combine.FMOD:
            return values.add("Mod", left, right, main=True, fmod=1)
        case Combine.PRELU:  # ONNX's own broadcasts the slope only.
            negative = values.add("Less", left, values.array(0, dtype))
            return values.add("Where", negative, values.add("Mul", left, right), left, main=True)
        case Combine.SQUARED_DIFFERENCE:
            difference = values.add("Sub", left, right)
            return values.add("Mul", difference, difference, main=True)
        case Combine.SHIFT_LEFT | Combine.SHIFT_RIGHT:  # ONNX shifts unsigned numbers only.
            unsigned = np.dtype(np.uint64)
            one, count = values.array(1, unsigned), values.cast(right, dtype, unsigned)
            power = values.cast(values.add("BitShift", one, count, direction="LEFT"), unsigned, dtype)
            if function == Combine.SHIFT_LEFT:
                return values.add("Mul", left, power, main=True)
            return values.add(
                "Div", values.add("Sub", left, values.add("Mod", left, power)), power, main=True
            )
    return values.add(_COMBINES.get(function) or _camel_case(function), left, right, main=True)


def write_select(values: Values, node: Node, op: Select) -> None:
    first = values.runs_first(node, node.inputs)
    choices = [values.real(tensor, first) for tensor in node.inputs[1:]]
    values.define(
        node.output, values.add("Where", values.stored(node.input, first), *choices, main=True), first
    )


def write_unary(values: Values, node: Node, op: Unary) -> None:
    first = values.is_first(node.input)
    if node.input.dtype == BOOL:
        values.hold(node.output, values.add("Not", values.stored(node.input, first), main=True), first)
        return
    x = values.real(node.input, first)
    match op.function:
        case Function.RSQRT:
            result = values.add("Reciprocal", values.add("Sqrt", x), main=True)
        case Function.NOT:
            result = values.add("BitwiseNot", x, main=True)
        case Function.HARD_SIGMOID:
            result = values.add("HardSigmoid", x, main=True, alpha=float(op.alpha), beta=float(op.beta))
        case Function.LEAKY_RELU | Function.ELU:
            result = values.add(_camel_case(op.function), x, main=True, alpha=float(op.alpha))
        case _:
            result = values.add(_camel_case(op.function), x, main=True)
    values.define(node.output, result, first)


def write_clip(values: Values, node: Node, op: Clip | Requantize) -> None:
    first = values.is_first(node.input)
    clamped = apply_clamp(values, node.output, values.real(node.input, first), op.clamp, first)
    values.define(node.output, clamped, first)


def write_conversion(values: Values, node: Node, op: Quantize | Dequantize) -> None:
    first = values.is_first(node.input)
    values.define(node.output, values.real(node.input, first), first)


def write_cast(values: Values, node: Node, op: Cast) -> None:
    first = values.is_first(node.input)
    result = values.cast(values.stored(node.input, first), node.input.dtype, node.output.dtype)
    values.hold(node.output, result, first)


def write_table(values: Values, node: Node, op: Table) -> None:
    """A lookup in integers, so any runtime gives the table's own bits."""
    source, table = node.inputs
    first = values.is_first(source)

    def with_number(operator: str, value: str, number: int) -> str:
        return values.add(operator, value, values.array(number, INT32))

    offset = -source.limits[0]
    index = with_number("Add", values.cast(values.stored(source, first), source.dtype, INT32), offset)
    if source.dtype == INT8:
        values.hold(node.output, values.add("Gather", values.stored(table), index, main=True), first)
        return
    entries = values.cast(values.stored(table), table.dtype, INT32)
    entry, fraction = with_number("Div", index, 128), with_number("Mod", index, 128)
    below = values.add("Gather", entries, entry, main=True)
    rise = values.add("Sub", values.add("Gather", entries, with_number("Add", entry, 1)), below)
    total = values.add("Add", with_number("Mul", below, 128), values.add("Mul", rise, fraction))
    # The offset keeps the dividend positive, so that the division rounds down.
    rounded = with_number(
        "Sub", with_number("Div", with_number("Add", total, offset * 128 + 64), 128), offset
    )
    values.hold(node.output, values.cast(rounded, INT32, table.dtype), first)
