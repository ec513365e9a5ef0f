"""Convolutions, dense layers and matrix products."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tflite

from planish.formats import limits
from planish.formats.rearranging import spread_blocks
from planish.formats.tflite import tensors
from planish.formats.tflite.layer import Layer
from planish.formats.tflite.tensors import support
from planish.ir.graph import require
from planish.ir.ops.dot import Conv, Dense, MatMul
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.unary import Clip
from planish.ir.ops.window import Pair, Window, same_padding
from planish.ir.tensor import FLOAT32, INT16, INT32, Array, Grid, Tensor

_WIDEST_BORDER = 128
"""Padding costs work that no tensor's size accounts for."""


def read_window(layer: Layer, source: Tensor, size: Pair, dilations: Pair = (1, 1)) -> Window:
    require(source.rank == 4, f"its input has shape {source.shape}, not (batch, height, width, channels)")
    strides = (layer.option("stride_h"), layer.option("stride_w"))
    require(min(strides) > 0, "a stride is below 1")
    bare = Window(size, strides, dilations)
    if not is_same_padded(layer):
        return bare
    rows, columns = (same_padding(source.shape[1 + a], bare.extent(a), strides[a]) for a in (0, 1))
    is_near = max(*rows, *columns) <= max(*source.shape[1:3], _WIDEST_BORDER)
    support(is_near, f"it pads by more than {_WIDEST_BORDER} cells and more than its input's size")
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
    require(0 not in layer.declared(index).shape, "its weights are empty")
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
        support(
            source.dtype != INT16 or numbers.dtype != INT32, "it sums int16 in 32 bits; export an int64 bias"
        )
    if source.grid is None:
        return Tensor.constant(name, numbers, FLOAT32)
    require(weights.grid is not None, "its weights are not quantized")
    assert weights.grid is not None
    floats = np.finfo(np.float32)
    scales = np.clip(source.scale * np.asarray(weights.grid.scales), floats.tiny, floats.max)
    return Tensor.constant(name, numbers.ravel(), grid=Grid.of(scales))


def _filters(layer: Layer, source: Tensor, permutation: Sequence[int]) -> Tensor:
    declared = layer.declared(1)
    support(
        source.grid is None or declared.type == "UINT8" or not declared.zero_points.any(),
        "its signed weights have a zero point, which the format forbids and runtimes ignore",
    )
    return read_weights(layer, source, 1, permutation)


def _convolve(layer: Layer, permutation: Sequence[int]) -> Tensor:
    source = layer.input()
    weights = _filters(layer, source, permutation)
    dilations = (layer.option("dilation_h_factor", 1), layer.option("dilation_w_factor", 1))
    window = read_window(layer, source, (weights.shape[1], weights.shape[2]), dilations)
    op = Conv(window, source.shape[3] // weights.shape[3], clamp=layer.clamp())
    return layer.result(op, source, weights, read_bias(layer, source, weights, 2))


def conv(layer: Layer) -> Tensor:
    return _convolve(layer, (0, 1, 2, 3))


def depthwise_conv(layer: Layer) -> Tensor:
    # The shapes give the multiplier, and the schema calls the option redundant.
    layer.ignore("depth_multiplier")
    require(layer.declared(1).shape[:1] == (1,), f"its weights have shape {layer.declared(1).shape}")
    return _convolve(layer, (3, 1, 2, 0))


def _by_phase(constant: Tensor, values: Array, phases: int) -> Tensor:
    """A constant whose output channels are those of `constant`, repeated for each phase."""
    grid = constant.grid
    if grid and len(grid.scales) > 1:
        grid = replace(grid, scales=grid.scales * phases)
    return Tensor.constant(constant.name, values, grid=grid)


def transpose_conv(layer: Layer) -> Tensor:
    """One convolution gives all cells of each stride-sized block, so no inserted zero is multiplied.

    Before cropping, output `stride * block + phase` takes input `block - back` through the tap at
    `stride * back + phase`.
    """
    source, wanted = layer.input(2), layer.integers(0, "output shape", 4)
    weights = _filters(layer, source, (0, 1, 2, 3))
    bias = read_bias(layer, source, weights, 3)
    outputs, height, width, depth = weights.shape
    require(source.rank == 4 and min(wanted) > 0, f"shape {source.shape} cannot become {wanted}")
    forward = read_window(layer, Tensor("", tuple(wanted)), (height, width))
    (down, across), taps = forward.strides, [-(-forward.size[a] // forward.strides[a]) for a in (0, 1)]
    limits.check_tensor(weights.name, (outputs, taps[0] * down, taps[1] * across, depth))
    whole = np.pad(weights.data, ((0, 0), (0, -height % down), (0, -width % across), (0, 0)))
    phased = whole.reshape(outputs, taps[0], down, taps[1], across, depth)[:, ::-1, :, ::-1]
    weights = _by_phase(weights, phased.transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, depth), down * across)
    bias = _by_phase(bias, np.tile(bias.data, down * across), down * across)

    margins, kept = [], []
    for axis in (0, 1):
        first, skipped = divmod(forward.padding[axis][0], forward.strides[axis])
        end = first - (-(skipped + wanted[1 + axis]) // forward.strides[axis])
        margins.append((taps[axis] - 1 - first, max(0, end - source.shape[1 + axis])))
        kept.append((skipped, skipped + wanted[1 + axis]))
    window = Window((taps[0], taps[1]), padding=(margins[0], margins[1]))
    blocks = layer.result(Conv(window, clamp=layer.clamp()), source, weights, bias)
    return layer.take(layer.take(spread_blocks(layer, blocks, down, across), 1, *kept[0]), 2, *kept[1])


def _is_stored(layer: Layer, index: int) -> bool:
    return layer.declared(index).data.size > 0 or layer.input(index).is_constant


def fully_connected(layer: Layer) -> Tensor:
    # Hybrid weights are expanded, so inputs are never quantized on the fly.
    layer.ignore("asymmetric_quantize_inputs")
    source = layer.input()
    weights = read_weights(layer, source, 1, (0, 1)) if _is_stored(layer, 1) else layer.input(1)
    require(weights.rank == 2 and weights.size > 0, f"its weights have shape {weights.shape}")
    if not layer.option("keep_num_dims"):
        source = layer.reshape(source, (source.size // weights.shape[1], weights.shape[1]))
    if weights.is_constant:
        bias = read_bias(layer, source, weights, 2)
        return layer.result(Dense(clamp=layer.clamp()), source, weights, bias)
    result = layer.result(MatMul(), source, layer.transpose(weights, (1, 0)))
    if layer.has(2) and not (_is_stored(layer, 2) and not layer.input(2).data.any()):
        support(source.grid is None, "it has a bias, and computes its quantized weights at run time")
        result = layer.combine(Combine.ADD, result, layer.input(2))
    return result if layer.clamp().is_open else layer.add(Clip(layer.clamp()), result)


def batch_matmul(layer: Layer) -> Tensor:
    layer.ignore("asymmetric_quantize_inputs")

    def operand(index: int, is_transposed: bool) -> Tensor:
        is_hybrid = layer.output().dtype == FLOAT32 and layer.declared(index).data.size
        tensor = real_constant(layer, index, "weights") if is_hybrid else layer.input(index)
        require(tensor.rank >= 2, f"it multiplies shape {tensor.shape}")
        *batch, rows, columns = range(tensor.rank)
        return layer.transpose(tensor, (*batch, columns, rows)) if is_transposed else tensor

    left, is_transposed = operand(0, layer.option("adj_x")), layer.option("adj_y")
    declared = layer.declared(1)
    if len(declared.shape) == 2 and declared.data.size and "INT16" not in declared.type:
        weights = read_weights(layer, left, 1, (0, 1) if is_transposed else (1, 0))
        return layer.result(Dense(), left, weights, read_bias(layer, left, weights, None))
    return layer.result(MatMul(), left, operand(1, is_transposed))
