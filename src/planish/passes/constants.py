"""Constant folding."""

from dataclasses import replace

import numpy as np

from planish.ir.builder import Builder, rewrite
from planish.ir.graph import Graph, Node
from planish.ir.interpreter import evaluate_node
from planish.ir.ops.foreign import Foreign
from planish.ir.tensor import Tensor

MAX_GROWTH = 2**16
"""The elements that folding one node may add to the constants. A larger broadcast is left to run."""


def fold_constants(graph: Graph) -> Graph:
    """Evaluates the nodes that read only constants, and those whose outputs are empty."""
    return rewrite(graph, _fold)


def _fold(builder: Builder, node: Node) -> list[Tensor] | None:
    if isinstance(node.op, Foreign):
        return None
    size = sum(tensor.size for tensor in node.outputs)
    if size == 0:
        return [replace(tensor, value=np.zeros(tensor.shape, tensor.dtype)) for tensor in node.outputs]
    if not all(tensor.is_constant for tensor in node.inputs):
        return None
    if size > sum(tensor.size for tensor in node.inputs) + MAX_GROWTH:
        return None
    values = evaluate_node(node, [tensor.data for tensor in node.inputs])
    return [tensor.with_value(value) for tensor, value in zip(node.outputs, values, strict=True)]
