"""The portable kernel of each operator."""

from collections.abc import Callable, Mapping

from planish.codegen.frame import Frame, Kernel
from planish.codegen.kernels import (
    copy,
    dot,
    elementwise,
    fixed_point,
    indexing,
    integer_recurrent,
    interpolate,
    recurrent,
    reduce,
    softmax,
)
from planish.codegen.pattern import is_global_pool
from planish.codegen.targets.target import Goal
from planish.ir.graph import Node
from planish.ir.ops.dot import MatMul, Weighted
from planish.ir.ops.elementwise import Binary, Select
from planish.ir.ops.fixed_point import Bilinear, Quotient, RowFunction, Squash
from planish.ir.ops.indexing import Scatter, TopIndices
from planish.ir.ops.integer_recurrent import IntegerLstm, IntegerSvdf
from planish.ir.ops.interpolate import Interpolate
from planish.ir.ops.movement import Broadcast, Concat, Gather, Pad, Paste, Reshape, Slice, Transpose
from planish.ir.ops.recurrent import Recurrent
from planish.ir.ops.reduce import ArgReduce, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Pointwise

_EMITTERS: Mapping[type, Callable[[Frame], None]] = {
    MatMul: dot.matmul,
    Pointwise: elementwise.elementwise,
    Binary: elementwise.elementwise,
    Select: elementwise.elementwise,
    Reshape: copy.strided_copy,
    Transpose: copy.strided_copy,
    Slice: copy.strided_copy,
    Broadcast: copy.strided_copy,
    Concat: copy.concat,
    Paste: copy.paste,
    Pad: copy.pad,
    Gather: copy.gather,
    Scatter: indexing.scatter,
    TopIndices: indexing.top_indices,
    Interpolate: interpolate.interpolate,
    Pool: reduce.pool,
    Reduce: reduce.reduce,
    ArgReduce: reduce.arg_reduce,
    Softmax: softmax.softmax,
    Squash: fixed_point.squash,
    RowFunction: fixed_point.row_function,
    Quotient: fixed_point.quotient,
    Bilinear: fixed_point.bilinear,
    IntegerLstm: integer_recurrent.lstm,
    IntegerSvdf: integer_recurrent.svdf,
}
"""Kernels that need no scratch and have one form. An operator takes the entry of its nearest class."""


def portable_kernel(node: Node, goal: Goal) -> Kernel:
    if isinstance(node.op, Weighted):
        return dot.convolution_kernel(node, goal)
    if isinstance(node.op, Recurrent):
        return recurrent.recurrent_kernel(node, node.op)
    if is_global_pool(node):
        return Kernel(reduce.global_pool)
    return Kernel(next(_EMITTERS[kind] for kind in type(node.op).__mro__ if kind in _EMITTERS))
