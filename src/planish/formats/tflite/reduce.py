"""Pools, reductions and softmax."""

from planish.formats.tflite.dot import read_window
from planish.formats.tflite.layer import Layer, axis_of
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.tensor import Tensor


def pool(fold: Fold, layer: Layer) -> Tensor:
    source = layer.relabel(layer.input(), layer.output())
    window = read_window(layer, source, (layer.option("filter_height"), layer.option("filter_width")))
    return layer.add(Pool(fold, window, layer.clamp()), source)


def reduction(fold: Fold, layer: Layer) -> Tensor:
    source = layer.input()
    listed = layer.integers(1, "axes") if source.rank else []
    axes = tuple(sorted({axis_of(axis, source.rank) for axis in listed}))
    reduced = layer.result(Reduce(fold, axes), source)
    if layer.option("keep_dims"):
        return reduced
    return layer.reshape(reduced, [size for axis, size in enumerate(source.shape) if axis not in axes])


def softmax(layer: Layer) -> Tensor:
    return layer.add(Softmax(layer.option("beta", 0.0)), layer.input())
