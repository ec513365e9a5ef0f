"""Operators that combine tensors element by element."""

from planish.formats.tflite.layer import Layer
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.tensor import Tensor


def arithmetic(function: Combine, layer: Layer) -> Tensor:
    # TFLite Micro rescales int16 sums by its general rule whatever this says.
    layer.ignore("pot_scale_int16")
    return layer.result(Binary(function, layer.clamp()), layer.input(0), layer.input(1))
