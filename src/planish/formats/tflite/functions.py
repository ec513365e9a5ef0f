"""Functions of one element, and changes of type."""

from planish.formats.tflite import tensors
from planish.formats.tflite.layer import Layer
from planish.ir.ops.unary import Dequantize, Quantize, Requantize
from planish.ir.tensor import Tensor


def quantize(layer: Layer) -> Tensor:
    source, output = layer.input(), layer.output()
    if (source.dtype, source.grid) == (output.dtype, output.grid):
        return source
    return layer.result(Requantize() if source.grid else Quantize(ties_away=True), source)


def dequantize(layer: Layer) -> Tensor:
    if layer.declared(0).data.size:
        return Tensor.constant(layer.name, tensors.real_numbers(layer.declared(0)))
    return layer.result(Dequantize(), layer.input())
