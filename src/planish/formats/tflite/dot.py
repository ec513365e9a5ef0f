"""Convolutions, dense layers and matrix products."""

from collections.abc import Sequence

import numpy as np
import tflite

from planish.formats.tflite import tensors
from planish.formats.tflite.layer import Layer
from planish.formats.tflite.tensors import support
from planish.ir.graph import require
from planish.ir.ops.dot import Conv, Dense
from planish.ir.ops.window import Pair, Window, same_padding
from planish.ir.tensor import FLOAT32, INT32, Grid, Tensor


def read_window(layer: Layer, source: Tensor, size: Pair, dilations: Pair = (1, 1)) -> Window:
    require(source.rank == 4, f"its input has shape {source.shape}, not (batch, height, width, channels)")
    strides = (layer.option("stride_h"), layer.option("stride_w"))
    require(min(strides) > 0, "a stride is below 1")
    bare = Window(size, strides, dilations)
    if not is_same_padded(layer):
        return bare
    rows, columns = (same_padding(source.shape[1 + a], bare.extent(a), strides[a]) for a in (0, 1))
    return Window(size, strides, dilations, (rows, columns))


def is_same_padded(layer: Layer) -> bool:
    padding = layer.option("padding", tflite.Padding.SAME)
    require(padding in (tflite.Padding.SAME, tflite.Padding.VALID), f"its padding is {padding}")
    return bool(padding == tflite.Padding.SAME)


def real_constant(layer: Layer, index: int, role: str) -> Tensor:
    """Hybrid and half-precision constants are expanded to float32."""
    declared = layer.declared(index)
    if declared.data.size:
        return Tensor.constant(tensors.short_name(declared), tensors.real_numbers(declared))
    computed = layer.input(index)
    return Tensor.constant(computed.name, computed.dequantize(layer.constant(index, role)), FLOAT32)


def read_weights(layer: Layer, source: Tensor, index: int, permutation: Sequence[int]) -> Tensor:
    """Constant weights, transposed so that the output channel comes first."""
    if source.grid and layer.declared(index).data.size:
        return tensors.quantized_weights(layer.declared(index), permutation)
    if source.grid:
        layer.constant(index, "weights")
    weights = layer.input(index) if source.grid else real_constant(layer, index, "weights")
    require(weights.rank == len(permutation), f"its weights have shape {weights.shape}")
    return weights.with_value(weights.data.transpose(permutation))


def read_bias(layer: Layer, source: Tensor, weights: Tensor, index: int | None) -> Tensor:
    """The bias, or zeros. TFLite Micro adds an integer one as it is, whatever scale it declares."""
    layer.ignore("quantized_bias_type")
    name, numbers = f"{layer.name}/bias", np.zeros(weights.shape[0], INT32)
    if index is not None and layer.has(index):
        if source.grid is None:
            bias = real_constant(layer, index, "bias")
            return bias.with_shape((bias.size,))
        declared = layer.declared(index)
        name = tensors.short_name(declared)
        numbers = tensors.stored_numbers(declared) if declared.data.size else layer.constant(index, "bias")
    if source.grid is None:
        return Tensor.constant(name, numbers, FLOAT32)
    require(weights.grid is not None, "its weights are not quantized")
    assert weights.grid is not None
    limits = np.finfo(np.float32)
    scales = np.clip(source.scale * np.asarray(weights.grid.scales), limits.tiny, limits.max)
    return Tensor.constant(name, numbers.ravel(), grid=Grid.of(scales))


def _convolve(layer: Layer, permutation: Sequence[int]) -> Tensor:
    source = layer.input()
    weights = read_weights(layer, source, 1, permutation)
    support(
        layer.declared(1).type != "INT8" or source.grid is None or not layer.declared(1).zero_points.any(),
        "its int8 weights have a zero point, which TFLite runtimes do not agree on",
    )
    dilations = (layer.option("dilation_h_factor", 1), layer.option("dilation_w_factor", 1))
    window = read_window(layer, source, (weights.shape[1], weights.shape[2]), dilations)
    require(weights.size > 0, "its weights are empty")
    op = Conv(window, source.shape[3] // weights.shape[3], clamp=layer.clamp())
    return layer.result(op, source, weights, read_bias(layer, source, weights, 2))


def conv(layer: Layer) -> Tensor:
    return _convolve(layer, (0, 1, 2, 3))


def depthwise_conv(layer: Layer) -> Tensor:
    # The shapes give the multiplier, and the schema calls the option redundant.
    layer.ignore("depth_multiplier")
    require(layer.declared(1).shape[:1] == (1,), f"its weights have shape {layer.declared(1).shape}")
    return _convolve(layer, (3, 1, 2, 0))


def fully_connected(layer: Layer) -> Tensor:
    # Hybrid weights are expanded, so inputs are never quantized on the fly.
    layer.ignore("asymmetric_quantize_inputs")
    source = layer.input()
    weights = read_weights(layer, source, 1, (0, 1))
    depth = weights.shape[1]
    require(depth > 0, "its weights are empty")
    if not layer.option("keep_num_dims"):
        source = layer.reshape(source, (source.size // depth, depth))
    return layer.result(Dense(clamp=layer.clamp()), source, weights, read_bias(layer, source, weights, 2))
