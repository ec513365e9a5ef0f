"""Functions of one element, and changes of type."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from planish.formats.tflite import tables, tensors
from planish.formats.tflite.elementwise import leaky
from planish.formats.tflite.layer import CLAMPS, Layer
from planish.formats.tflite.tensors import support
from planish.ir.arithmetic import Clamp
from planish.ir.graph import require
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.fixed_point import Squash
from planish.ir.ops.unary import (
    Cast,
    Clip,
    Dequantize,
    Function,
    Quantize,
    Requantize,
    Table,
    Unary,
    table_points,
)
from planish.ir.tensor import FLOAT32, INT8, INT16, Array, Grid, Tensor

_FIXED_POINT_FORMS: Mapping[Function, Callable[[Array, Tensor, Tensor], Array]] = {
    Function.ABS: tables.absolute,
    Function.HARD_SWISH: tables.hard_swish,
    Function.RSQRT: tables.rsqrt,
    Function.SIGMOID: tables.sigmoid,
    Function.TANH: tables.tanh,
}


def _table(layer: Layer, label: str, entries: Array) -> Tensor:
    output = layer.output()
    table = Tensor.constant(
        f"{layer.name}/table", np.clip(entries, *output.limits), output.dtype, output.grid
    )
    return layer.add(Table(label), layer.input(), table)


def _tabulated(layer: Layer, label: str, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Several steps on the input; in int8, one table of what they give."""
    source = layer.input()
    if source.dtype != INT8 or source.grid is None:
        return function(source)
    return _table(layer, label, function(source.with_value(table_points(source))).data)


def unary(function: Function, layer: Layer) -> Tensor:
    op = Unary(function, alpha=1.0 if function == Function.ELU else 0.0)
    source, output = layer.input(), layer.output()
    if source.grid is None or output.grid is None or function == Function.NOT:
        return layer.result(op, source)
    if source.dtype == INT16 and function in (Function.SIGMOID, Function.TANH):
        return layer.add(Squash(function), source)
    support(source.dtype == output.dtype == INT8, f"it takes quantized {source.dtype}")
    form = _FIXED_POINT_FORMS.get(function, partial(tables.rounded, op))
    return _table(layer, function, form(table_points(source) - source.zero_point, source, output))


def gelu(layer: Layer) -> Tensor:
    if not layer.option("approximate"):
        return unary(Function.GELU, layer)

    def by_tanh(source: Tensor) -> Tensor:
        x = layer.add(Dequantize(), source) if source.grid else source
        times, plus = partial(layer.combine, Combine.MUL), partial(layer.combine, Combine.ADD)
        argument = times(times(x, math.sqrt(2 / math.pi)), plus(times(times(x, x), 0.044715), 1))
        result = times(times(x, 0.5), plus(layer.add(Unary(Function.TANH), argument), 1))
        return layer.result(Quantize(ties_away=True), result) if source.grid else result

    return _tabulated(layer, "gelu", by_tanh)


def square(layer: Layer) -> Tensor:
    return layer.result(Binary(Combine.MUL), layer.input(), layer.input())


def leaky_relu(layer: Layer) -> Tensor:
    source, alpha = layer.input(), layer.option("alpha", 0.0)
    require(math.isfinite(alpha), f"its slope is {alpha}")
    if source.grid is None:
        return layer.result(Unary(Function.LEAKY_RELU, alpha), source)
    slope = Tensor.constant(f"{layer.name}/slope", np.sign(alpha), source.dtype, Grid.of(abs(alpha) or 1))
    return _tabulated(layer, "leaky_relu", lambda values: leaky(layer, values, slope))


def relu(clamp: Clamp, layer: Layer) -> Tensor:
    source = layer.input()
    if source.grid == layer.output().grid:
        return layer.result(Clip(clamp), source)
    return layer.result(Requantize(clamp), source)


def relu6(layer: Layer) -> Tensor:
    """TFLite Micro clamps on the input's grid and does not rescale."""
    return layer.add(Clip(CLAMPS["RELU6"]), layer.input())


def quantize(layer: Layer) -> Tensor:
    source, output = layer.input(), layer.output()
    if (source.dtype, source.grid) == (output.dtype, output.grid):
        return source
    return layer.result(Requantize() if source.grid else Quantize(ties_away=True), source)


def dequantize(layer: Layer) -> Tensor:
    if layer.declared(0).data.size:
        return Tensor.constant(layer.name, tensors.real_numbers(layer.declared(0)), FLOAT32)
    return layer.result(Dequantize(), layer.input())


def cast(layer: Layer) -> Tensor:
    # The tensors' own types decide.
    layer.ignore("in_data_type", "out_data_type")
    source, output = layer.input(), layer.output()
    before, after = layer.declared(0), layer.operator.outputs[0]
    if before.type == "UINT8" and source.grid:
        source = layer.add(Requantize(), source, like=tensors.port(before))
    if after.type == "UINT8" and output.grid:
        return layer.result(Requantize(), layer.add(Cast(), source, like=tensors.port(after)))
    return source if source.dtype == output.dtype else layer.result(Cast(), source)
