"""The sum of two int8 tensors of one shape, where a linear formula is proved to give its bits."""

import math
from functools import partial

import numpy as np

from planish.codegen.code import linear, literal
from planish.codegen.frame import Frame, Kernel
from planish.codegen.kernels.cheap_forms import LinearSum, linear_sum
from planish.codegen.kernels.vector.hooks import Lanes
from planish.ir.graph import Node
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.tensor import INT8, INT32

_FINE_BITS = 15


def add_kernel(node: Node, lanes: Lanes) -> Kernel | None:
    op, output = node.op, node.output
    if not isinstance(op, Binary) or op.function not in (Combine.ADD, Combine.SUB) or np.ndim(op.clamp.high):
        return None
    if output.dtype != INT8 or not output.grid or any(tensor.shape != output.shape for tensor in node.inputs):
        return None
    # As many bits as leave the coarse part of the larger factor in an int16.
    ratio = max(tensor.scale for tensor in node.inputs) / output.scale
    shift = min(2 * _FINE_BITS - math.frexp(ratio * 1.001)[1], 32)
    form = linear_sum(node, shift) if shift >= _FINE_BITS else None
    return form and Kernel(partial(_add, form, lanes))


def _add(form: LinearSum, lanes: Lanes, frame: Frame) -> None:
    node, code, hook = frame.node, frame.code, lanes.name
    assert isinstance(node.op, Binary)
    frame.use(hook)
    coarse, fine = zip(
        *(divmod(number, 2**_FINE_BITS) for number in (form.left, form.right, form.offset)), strict=True
    )
    words = [literal(part[1] << 16 | part[0] & 0xFFFF, INT32) for part in (coarse, fine)]
    low, high = node.op.clamp.stored(node.output)
    arguments = ", ".join(map(str, [*words, coarse[2], fine[2], form.shift, low, int(high)]))
    left, right, output, span = frame.input(0), frame.input(1), frame.output(), 4 * lanes.count
    count = output.row_size if frame.is_streamed else node.output.size
    whole, rest = count // span * span, count % span
    with frame.each_row() if frame.is_streamed else code.loop("y", 0, 1) as y:
        code(
            f"const int8_t *const a = {left.row(y)}, *const b = {right.row(y)};",
            f"int8_t *const result = {output.row(y)};",
        )
        if whole:
            with code.loop("i", 0, whole, span) as i:
                sums = f"{hook}_add({linear('a', i)}, {linear('b', i)}, {arguments})"
                code(f"{hook}_store({linear('result', i)}, {sums}, 0, {span});")
        if rest:
            code(
                f"int8_t last_a[{span}] = {{0}}, last_b[{span}] = {{0}};",
                f"memcpy(last_a, {linear('a', whole)}, {rest});",
                f"memcpy(last_b, {linear('b', whole)}, {rest});",
                f"{hook}_store(last_a, {hook}_add(last_a, last_b, {arguments}), 0, {span});",
                f"memcpy({linear('result', whole)}, last_a, {rest});",
            )
