"""Linear and cubic resizing along one axis."""

import math

import numpy as np

from planish.codegen.code import linear
from planish.codegen.frame import Frame
from planish.ir.ops.interpolate import WEIGHT_BITS, Interpolate
from planish.ir.tensor import FLOAT32

_MOST_UNROLLED_TAPS = 4


def interpolate(frame: Frame) -> None:
    """The taps of one output index go in variables, so that the loop over its run can be vectorized."""
    node, code, source, output = frame.node, frame.code, frame.input(), frame.output()
    op, shape = node.op, node.input.shape
    assert isinstance(op, Interpolate)
    (count, taps), run = np.shape(op.indices), math.prod(shape[op.axis + 1 :])
    is_float = node.input.dtype == FLOAT32
    offsets = frame.constant("offsets", np.asarray(op.indices, np.int32) * np.int32(run))
    table = np.asarray(op.weights, np.float32) if is_float else op.stored_weights().astype(np.int16)
    weights, total = frame.constant("weights", table), "float" if is_float else "int32_t"
    with code.loop("i", 0, math.prod(shape[: op.axis])) as i, code.loop("n", 0, count) as n:
        code(f"const {source.c_type} *const slab = {linear(source.pointer, (i, shape[op.axis] * run))};")
        code(
            f"{output.c_type} *restrict const result = {linear(output.pointer, (i, count * run), (n, run))};"
        )
        unrolled = range(taps if taps <= _MOST_UNROLLED_TAPS else 0)
        for tap in unrolled:
            entry = linear((n, taps), tap)
            code(f"const {source.c_type} *restrict const cells{tap} = slab + {offsets}[{entry}];")
            code(f"const {total} weight{tap} = {weights}[{entry}];")
        with code.loop("c", 0, run) as c:
            code(f"{total} sum = {' + '.join(f'weight{tap} * cells{tap}[{c}]' for tap in unrolled) or 0};")
            if not unrolled:
                with code.loop("tap", 0, taps) as each:
                    entry = linear((n, taps), each)
                    code(f"sum += {weights}[{entry}] * slab[{linear(f'{offsets}[{entry}]', c)}];")
            code(f"result[{c}] = {'sum' if is_float else _rounded(frame, table.min() < 0)};")


def _rounded(frame: Frame, overshoots: bool) -> str:
    value = f"(sum + {2 ** (WEIGHT_BITS - 1)}) >> {WEIGHT_BITS}"
    if overshoots:
        frame.use("clamp")
        value = "planish_clamp({}, {}, {})".format(value, *frame.node.output.limits)
    return f"({frame.output().c_type})({value})"
