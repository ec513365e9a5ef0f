"""Quantization as other tools write it.

Each operator is lowered to its definition: dequantize, compute in float, quantize. `integers.py` then
finds the layers that can compute on the integers themselves.
"""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from planish.formats.onnx.emitter import Steps, support
from planish.formats.onnx.loading import file_dtype, narrow_bits, working_dtype
from planish.formats.onnx.operators.activations import over_rows
from planish.formats.onnx.operators.convolution import convolution
from planish.formats.onnx.operators.matrices import gemm, matmul
from planish.formats.onnx.operators.pooling import average_pool, global_pool
from planish.formats.onnx.site import Lowering, Site, from_start
from planish.ir.graph import require
from planish.ir.ops.reduce import Fold
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Dequantize, Function, Quantize
from planish.ir.tensor import FLOAT32, INT8, INT16, INT32, UINT8, DType, Grid, Tensor

_UINT16: DType = np.dtype(np.uint16)


def _limits(dtype: DType) -> tuple[int, int]:
    bits = narrow_bits(dtype) or 8 * dtype.itemsize
    support("int" in dtype.name and bits <= 32, f"its quantized type is {dtype}")
    return (0, 2**bits - 1) if dtype.name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _spread(site: Site, parameter: Tensor, like: Tensor, axis: int, block: int) -> Tensor:
    """A scale or a zero point, shaped to broadcast against the tensor that it describes."""
    if parameter.size == 1:
        return site.reshape(parameter, ())
    axis = from_start(axis, like.rank)
    if block:
        site.reserve(like.shape[axis])
        return site.gather(parameter, np.arange(like.shape[axis]) // block, axis)
    if parameter.rank > 1:
        return parameter
    return site.reshape(parameter, (like.shape[axis], *[1] * (like.rank - 1 - axis)))


def _grid(scale: Tensor, zero_point: Tensor) -> Grid | None:
    """The grid of constant, per-tensor parameters. An unsigned 16-bit tensor is held as a signed one."""
    if not all(parameter.is_constant and parameter.size == 1 for parameter in (scale, zero_point)):
        return None
    if zero_point.dtype not in (INT8, UINT8, INT16, _UINT16) or not 0 < scale.data.item() < math.inf:
        return None
    return Grid.of(scale.data, zero_point.data.item() - (2**15 if zero_point.dtype == _UINT16 else 0))


def _zero_point(site: Site, index: int, dtype: DType) -> Tensor:
    return site.optional(index) or site.constant(np.zeros((), dtype))


def _quantize(
    site: Site, real: Tensor, scale: Tensor, zero_point: Tensor, axis: int = 1, block: int = 0
) -> Tensor:
    dtype, real = zero_point.dtype, site.cast(real, FLOAT32)
    limits = _limits(dtype)
    if (grid := _grid(scale, zero_point)) and not real.is_constant:
        stored = site.emit(Quantize(), real, dtype=INT16 if dtype == _UINT16 else dtype, grid=grid)
        if dtype == _UINT16:
            site.draft.shifted.add(stored)
        return stored
    step, zero = (_spread(site, site.cast(p, FLOAT32), real, axis, block) for p in (scale, zero_point))
    levels = site.clip(site.add(site.unary(Function.ROUND, site.divide(real, step)), zero), *limits)
    return site.cast(levels, INT8 if narrow_bits(dtype) and not levels.is_constant else dtype)


def _dequantize(site: Site, first: int, axis: int = 1, block: int = 0) -> Tensor:
    """Input `first`, by the scale and the zero point that follow it."""
    stored, scale = site.stored(first), site.input(first + 1)
    zero_point = _zero_point(site, first + 2, _UINT16 if stored in site.draft.shifted else stored.dtype)
    if (grid := _grid(scale, zero_point)) and not stored.is_constant:
        return site.emit(Dequantize(), site.cast(stored, stored.dtype, grid))
    support(
        stored.is_constant or zero_point.dtype != _UINT16,
        "it has a scale for each channel of a uint16 activation",
    )
    low, high = _limits(stored.dtype)
    step = _spread(site, scale, stored, axis, block)
    zero = _spread(site, site.cast(zero_point, FLOAT32), stored, axis, block)
    real = site.multiply(site.subtract(site.cast(stored, FLOAT32), zero), step)
    require(real.shape == stored.shape, "its scales do not fit its input")
    if real.is_constant:
        site.draft.steps[real] = Steps(np.broadcast_to(step.data, real.shape), (high - low).bit_length())
    return real


def _quantize_linear(site: Site) -> Tensor:
    site.without_effect("saturate")  # It concerns 8-bit floats, which are refused.
    support(site.integer("precision", 0) in (0, TensorProto.FLOAT), "it divides in another precision")
    zero_point = _zero_point(site, 2, file_dtype(site.integer("output_dtype", 0) or TensorProto.UINT8))
    return _quantize(
        site, site.input(0), site.input(1), zero_point, site.integer("axis", 1), site.integer("block_size", 0)
    )


def _dequantize_linear(site: Site) -> Tensor:
    dtype = working_dtype(site.integer("output_dtype", 0) or TensorProto.FLOAT)
    support(dtype == FLOAT32, f"it gives {dtype}")
    return _dequantize(site, 0, site.integer("axis", 1), site.integer("block_size", 0))


def _requantized(site: Site, real: Tensor, first: int, like: int = 0) -> Tensor:
    """The result on the scale and the zero point from input `first` on, by default in input `like`'s type."""
    return _quantize(site, real, site.input(first), _zero_point(site, first + 1, site.stored(like).dtype))


def _accumulator_bias(site: Site, index: int, factor: float = 1.0) -> Tensor | None:
    """An int32 bias, which is on the product of the scales in inputs 1 and 4."""
    if not site.has_input(index):
        return None
    step = site.scaled(site.multiply(site.input(1), site.input(4)), factor)
    return site.multiply(site.cast(site.input(index), FLOAT32), step)


def _qlinear_conv(site: Site) -> Tensor:
    real = convolution(site, _dequantize(site, 0), _dequantize(site, 3, axis=0), _accumulator_bias(site, 8))
    return _requantized(site, real, 6)


def _qlinear_matmul(site: Site) -> Tensor:
    return _requantized(site, matmul(site, _dequantize(site, 0, axis=-2), _dequantize(site, 3, axis=-1)), 6)


def _centred(site: Site, index: int, axis: int) -> Tensor:
    """An integer operand less its zero point, which is two inputs on."""
    operand = site.cast(site.stored(index), INT32)
    return site.subtract(
        operand, _spread(site, site.cast(_zero_point(site, index + 2, INT32), INT32), operand, axis, 0)
    )


def _qgemm(site: Site) -> Tensor:
    left, right = _dequantize(site, 0), _dequantize(site, 3, axis=0 if site.flag("transB") else 1)
    real = gemm(site, left, right, _accumulator_bias(site, 6, site.real("alpha", 1.0)))
    return _requantized(site, real, 7) if site.has_input(7) else real


def _of_one(function: Callable[[Site, Tensor], Tensor]) -> Lowering:
    return lambda site: _requantized(site, function(site, _dequantize(site, 0)), 3)


def _of_two(function: Callable[[Site, Tensor, Tensor], Tensor]) -> Lowering:
    return lambda site: _requantized(site, function(site, _dequantize(site, 0), _dequantize(site, 3)), 6)


def _of_image(function: Callable[[Site, Tensor], Tensor]) -> Lowering:
    def in_layout(site: Site, image: Tensor) -> Tensor:
        channel = -1 if site.flag("channels_last") else 1
        return site.move_axis(function(site, site.move_axis(image, channel, 1)), 1, channel)

    return _of_one(in_layout)


def _softmax(site: Site, source: Tensor) -> Tensor:
    return over_rows(site, source, lambda rows: site.emit(Softmax(), rows), site.integer("opset"))


def _qlinear_concat(site: Site) -> Tensor:
    parts = [_dequantize(site, first) for first in range(2, site.input_count, 3)]
    return _requantized(site, site.concat(parts, site.axis(parts[0].rank)), 0, like=2)


def _qlinear_where(site: Site) -> Tensor:
    return _requantized(
        site, site.where(site.input(0), _dequantize(site, 1), _dequantize(site, 4)), 7, like=1
    )


LOWERINGS: dict[str, Lowering] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "ConvInteger": lambda site: convolution(site, _centred(site, 0, 1), _centred(site, 1, 0), None),
    "MatMulInteger": lambda site: matmul(site, _centred(site, 0, -2), _centred(site, 1, -1)),
    "com.microsoft.QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearAdd": _of_two(Site.add),
    "com.microsoft.QLinearMul": _of_two(Site.multiply),
    "com.microsoft.QLinearSigmoid": _of_one(lambda site, x: site.unary(Function.SIGMOID, x)),
    "com.microsoft.QLinearLeakyRelu": _of_one(
        lambda site, x: site.unary(Function.LEAKY_RELU, x, site.real("alpha", 0.01))
    ),
    "com.microsoft.QLinearSoftmax": _of_one(_softmax),
    "com.microsoft.QLinearAveragePool": _of_image(average_pool),
    "com.microsoft.QLinearGlobalAveragePool": _of_image(lambda site, x: global_pool(site, Fold.MEAN, x)),
    "com.microsoft.QLinearConcat": _qlinear_concat,
    "com.microsoft.QLinearWhere": _qlinear_where,
}
