"""Conversion between real numbers in the model file's layout and what the arena holds."""

from planish.codegen.code import Code, c_type, linear, literal
from planish.codegen.kernels.nest import View, dense_strides, merge_axes, walk
from planish.codegen.terminals import Terminal
from planish.codegen.unit import Unit
from planish.ir.tensor import BOOL, FLOAT32


def _views(terminal: Terminal) -> list[View]:
    declared = dense_strides(terminal.declared.shape)
    return [
        View("stored", dense_strides(terminal.shape)),
        View("values", [declared[a] for a in terminal.permutation]),
    ]


def write_setter(terminal: Terminal, unit: Unit) -> Code:
    """Statements that fill `stored` from the floats in `values`."""
    code, tensor, views = Code(), terminal.stored, _views(terminal)
    with walk(code, merge_axes(terminal.shape, views), views) as (stored, value):
        if tensor.grid and tensor.dtype.itemsize <= 2:
            unit.use("quantize")
            low, high = (limit - tensor.zero_point for limit in tensor.limits)
            scale = literal(tensor.scale, FLOAT32)
            steps = f"planish_quantize({value} / {scale}, {low}, {high}, {int(terminal.ties_away)})"
            value = linear(steps, tensor.zero_point)
        elif tensor.dtype == BOOL:
            value = f"{value} != 0.0f"
        elif tensor.dtype != FLOAT32:
            unit.use("truncate")
            value = f"planish_truncate((double){value})"
        code(f"{stored} = ({c_type(tensor.dtype)})({value});")
    return code


def write_getter(terminal: Terminal) -> Code:
    """Statements that fill `values` with the real numbers that `stored` stands for."""
    code, tensor, views = Code(), terminal.stored, _views(terminal)
    with walk(code, merge_axes(terminal.shape, views), views) as (stored, value):
        scale = f" * {literal(tensor.scale, FLOAT32)}" if tensor.grid else ""
        code(f"{value} = (float)({linear(stored, -tensor.zero_point)}){scale};")
    return code
