"""Transposes that a dense layer's weights can stand in for."""

from dataclasses import replace

import numpy as np

from planish.ir.builder import Builder, rewrite
from planish.ir.graph import Graph, Node
from planish.ir.ops.dot import Dense
from planish.ir.tensor import Array, Tensor
from planish.passes.views import View, apply_view, count_transposes, trace_view


def absorb_permutations(graph: Graph) -> Graph:
    """Reorders the columns of a dense layer behind a flattened image, in place of transposing the image."""
    return rewrite(graph, _absorb)


def _absorb(builder: Builder, node: Node) -> tuple[Tensor, ...] | None:
    if not isinstance(node.op, Dense):
        return None
    operand, weights, bias = node.inputs
    source, view = trace_view(builder.producers, operand)
    order = _row_order(source, view, operand.shape[-1]) if count_transposes(view) else None
    if order is None:
        return None
    flat = builder.reshape(source, operand.shape, builder.producers[operand].name)
    reordered = weights.with_value(weights.data[:, np.argsort(order)])
    return builder.append(replace(node, inputs=(flat, reordered, bias)))


def _row_order(source: Tensor, view: View, length: int) -> Array | None:
    """Where each element of a row comes from, if the view shuffles every row alike and within itself."""
    indices = np.arange(source.size)
    rows = apply_view(indices.reshape(source.shape), view).reshape(-1, length)
    within = rows - indices[::length, None]
    return within[0] if np.all(within == within[0]) and within.max() < length else None
