"""Pools, reductions and the operators that normalize a row."""

from planish.formats.tflite.dot import read_window
from planish.formats.tflite.elementwise import centred_words, requantize_sum
from planish.formats.tflite.layer import Layer, axis_of
from planish.formats.tflite.movement import without_axes
from planish.formats.tflite.tensors import of_type, support
from planish.ir.graph import require
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.fixed_point import L2Normalize, LogSoftmax8, Softmax16
from planish.ir.ops.movement import Pad
from planish.ir.ops.reduce import ArgReduce, Fold, Pool, Reduce
from planish.ir.ops.softmax import PROBABILITY_GRIDS, Softmax
from planish.ir.ops.unary import Cast, Clip, Function, Unary
from planish.ir.ops.window import Window
from planish.ir.tensor import BOOL, FLOAT32, INT16, INT32, Tensor

_LEAST_NORM = 1e-6


def _pool_window(layer: Layer) -> Window:
    return read_window(layer, layer.input(), (layer.option("filter_height"), layer.option("filter_width")))


def pool(fold: Fold, layer: Layer) -> Tensor:
    return layer.add(Pool(fold, _pool_window(layer), layer.clamp()), layer.moved())


def l2_pool(layer: Layer) -> Tensor:
    source = layer.input()
    mean = layer.add(Pool(Fold.MEAN, _pool_window(layer)), layer.combine(Combine.MUL, source, source))
    return layer.add(Clip(layer.clamp()), layer.add(Unary(Function.SQRT), mean))


def reduction(fold: Fold, layer: Layer) -> Tensor:
    source = layer.input()
    listed = layer.integers(1, "axes") if source.rank else []
    axes = tuple(sorted({axis_of(axis, source.rank) for axis in listed}))
    if source.dtype == BOOL:
        words = layer.add(Cast(), source, like=of_type(INT32))
        reduced = layer.combine(Combine.LESS, words.with_value(0), layer.add(Reduce(fold, axes), words))
    else:
        reduced = layer.result(Reduce(fold, axes), source)
    return reduced if layer.option("keep_dims") else without_axes(layer, reduced, axes)


def arg_reduction(fold: Fold, layer: Layer) -> Tensor:
    # The output tensor has the same type.
    layer.ignore("output_type")
    source = layer.input()
    axis = axis_of(layer.integers(1, "axis", 1)[0], source.rank)
    indices = without_axes(layer, layer.add(ArgReduce(fold, axis), source), [axis])
    return indices if indices.dtype == layer.output().dtype else layer.result(Cast(), indices)


def running_sum(layer: Layer) -> Tensor:
    """Each step adds the sums so far, moved twice as far as in the step before."""
    source = layer.input()
    axis = axis_of(layer.integers(1, "axis", 1)[0], source.rank)
    size, is_reversed = source.shape[axis], layer.option("reverse")

    def delayed(tensor: Tensor, distance: int) -> Tensor:
        start, margins = (distance, (0, distance)) if is_reversed else (0, (distance, 0))
        padding = tuple(margins if index == axis else (0, 0) for index in range(source.rank))
        return layer.take(layer.add(Pad(padding), tensor), axis, start, start + size)

    total = centred_words(layer, source) if source.grid else source
    if layer.option("exclusive"):
        total = delayed(total, 1)
    for step in range((size - 1).bit_length()):
        total = layer.combine(Combine.ADD, total, delayed(total, 2**step))
    return requantize_sum(layer, total, source) if source.grid else total


def softmax(layer: Layer) -> Tensor:
    source, output, beta = layer.input(), layer.output(), layer.option("beta", 0.0)
    if source.dtype == INT16:
        return layer.add(Softmax16(beta), source)
    like = of_type(output.dtype, PROBABILITY_GRIDS.get(output.dtype))
    return layer.add(Softmax(beta), source, like=like)


def log_softmax(layer: Layer) -> Tensor:
    source = layer.input()
    return layer.add(Softmax(log=True) if source.dtype == FLOAT32 else LogSoftmax8(), source)


def l2_normalize(layer: Layer) -> Tensor:
    source = layer.input()
    support(layer.clamp().is_open, "it has a fused activation")
    require(source.rank > 0, "its input has no last axis")
    if source.grid:
        return layer.add(L2Normalize(), source)
    squares = layer.add(Reduce(Fold.SUM, (source.rank - 1,)), layer.combine(Combine.MUL, source, source))
    norm = layer.combine(Combine.MAX, layer.add(Unary(Function.SQRT), squares), _LEAST_NORM)
    return layer.combine(Combine.DIV, source, norm)
