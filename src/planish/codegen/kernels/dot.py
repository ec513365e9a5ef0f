"""Convolutions, dense layers and matrix products in plain C, with no scratch."""

from functools import partial

from planish.codegen.code import c_type, linear
from planish.codegen.frame import Frame, Kernel
from planish.codegen.kernels.convolution import Convolution, each_tap
from planish.codegen.kernels.epilogue import clamped, requantized
from planish.codegen.kernels.narrow import fetch_narrow, fetchable
from planish.codegen.kernels.nest import View, broadcast_strides, dense_strides, each_element
from planish.codegen.targets.target import Goal
from planish.ir.graph import Node
from planish.ir.ops.dot import MatMul
from planish.ir.tensor import FLOAT32


def convolution_kernel(node: Node, goal: Goal) -> Kernel:
    layer = Convolution.of(node)
    together = layer.outputs if layer.is_depthwise else layer.outputs // layer.groups
    tile = 1 if goal == "size" else next(count for count in (4, 2, 1) if together % count == 0)
    return Kernel(partial(_convolution, layer, tile))


def _convolution(layer: Convolution, tile: int, frame: Frame) -> None:
    """Computes `tile` output channels of one pixel at a time. Their weights are interleaved."""
    code, output = frame.code, frame.output()
    inputs = layer.weights.shape[3]
    ordered = layer.weights.reshape(-1, tile, layer.depth).transpose(0, 2, 1)
    frame.constant("weights", fetchable(ordered, layer.bits))
    frame.constant("bias", layer.bias)
    sum_type = "float" if layer.dtype == FLOAT32 else "int32_t" if layer.fits_int32 else "int64_t"
    lanes = range(tile)
    with frame.each_row() as y:
        code(f"{output.c_type} *result = {output.row(y)};")
        with code.loop("x", 0, layer.out_width) as x, code.loop("o", 0, layer.outputs, tile) as o:
            code(f"{sum_type} " + ", ".join(f"sum{n} = bias[{linear(o, n)}]" for n in lanes) + ";")
            with each_tap(frame, layer.window, y, x, (layer.height, layer.width)) as (pixel, tap):
                per_group = layer.outputs // layer.groups
                group = "0" if layer.groups == 1 else o if per_group == 1 else f"{o} / {per_group}"
                code(f"const {output.c_type} *const pixel = {linear(pixel, (group, inputs))};")
                with code.loop("i", 0, inputs) as i:
                    at = linear((o, layer.depth), (tap, inputs * tile), (i, tile))
                    weights = fetch_narrow(code, at, layer.bits, tile) if layer.is_narrow else None
                    for n in lanes:
                        value = linear(f"pixel[{n if layer.is_depthwise else i}]", -layer.zero_point)
                        code(
                            f"sum{n} += ({value}) * {weights[n] if weights else f'weights[{linear(at, n)}]'};"
                        )
            for n in lanes:
                channel = linear(o, n)
                if layer.requantization is None:
                    code(f"*result++ = {clamped(frame, layer.clamp, f'sum{n}', channel)};")
                else:
                    total = f"sum{n}" if layer.requantization.wide or layer.fits_int32 else f"(int32_t)sum{n}"
                    code(f"*result++ = {requantized(frame, layer.requantization, total, channel)};")


def matmul(frame: Frame) -> None:
    node, code = frame.node, frame.code
    assert isinstance(node.op, MatMul)
    left, right = node.inputs
    shape, depth = node.output.shape, left.shape[-1]
    views = [
        View.of(frame.output(), dense_strides(shape)),
        View.of(frame.input(0), [*broadcast_strides(left.shape, shape)[:-1], 0]),
        View.of(frame.input(1), [*broadcast_strides(right.shape, shape)[:-2], 0, 1]),
    ]
    sum_type = "int64_t" if left.grid and left.dtype.itemsize > 1 else "int32_t" if left.grid else "float"
    wraps = left.grid is None and left.dtype != FLOAT32
    with each_element(frame, shape, views) as (result, row, column):
        code(f"{'uint64_t' if wraps else sum_type} sum = 0;")
        with code.loop("k", 0, depth) as k:
            first = linear(f"(&{row})[{k}]", -left.zero_point)
            second = linear(f"(&{column})[{linear((k, shape[-1]))}]", -right.zero_point)
            code(f"sum += {'(uint64_t)' if wraps else ''}({first}) * ({second});")
        if left.grid:
            code(f"{result} = {requantized(frame, node.op.requantization(node), 'sum')};")
        else:
            code(f"{result} = ({c_type(left.dtype)})sum;")
