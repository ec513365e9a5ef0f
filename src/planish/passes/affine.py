"""Folding of biases and batch normalization into float weights."""

from dataclasses import replace

import numpy as np

from planish.ir.graph import Graph, Node
from planish.ir.ops.dot import Weighted
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.tensor import FLOAT32, Array
from planish.passes.matching import channel_values, constant_operand, fuse_pairs


def fold_affine(graph: Graph) -> Graph:
    """A layer without a clamp takes over the constant factors and terms that follow it, by channel.

    One factor for the whole tensor also folds into the layer that follows. Other factors and terms stay
    there: they centre and balance that layer's input, which its quantized form gains from.
    """
    return fuse_pairs(fuse_pairs(graph, _fold_backward), _fold_forward)


def _as_affine(node: Node) -> tuple[Array, Array] | None:
    """The factors and the terms, one or one a channel, of a node that computes `factor * x + term`."""
    operands = constant_operand(node)
    if not (operands and isinstance(node.op, Binary) and node.output.dtype == FLOAT32):
        return None
    values = channel_values(operands[1])
    if values is None:
        return None
    values, constant_last = values.astype(np.float64), node.input is operands[0]
    one, zero = np.ones(1), np.zeros(1)
    match node.op.function:
        case Combine.ADD:
            return one, values
        case Combine.SUB:
            return (one, -values) if constant_last else (-one, values)
        case Combine.MUL:
            return values, zero
        case Combine.DIV if constant_last and values.all():
            return 1 / values, zero
    return None


def _fold_backward(layer: Node, node: Node) -> Node | None:
    affine = _as_affine(node) if isinstance(layer.op, Weighted) and layer.op.clamp.is_open else None
    if not (affine and isinstance(layer.op, Weighted) and isinstance(node.op, Binary)):
        return None
    (factors, terms), (_, weights, bias) = affine, layer.inputs
    with np.errstate(all="ignore"):
        new_weights = weights.with_value(weights.data * factors.reshape(-1, *[1] * (weights.rank - 1)))
        new_bias = bias.with_value(bias.data * factors + terms)
    op = replace(layer.op, clamp=node.op.clamp)
    return _if_finite(Node(layer.name, op, (layer.input, new_weights, new_bias), node.outputs))


def _fold_forward(node: Node, layer: Node) -> Node | None:
    if not (isinstance(layer.op, Weighted) and isinstance(node.op, Binary) and node.op.clamp.is_open):
        return None
    affine, operands = _as_affine(node), constant_operand(node)
    if not (affine and operands) or affine[0].size > 1 or affine[1].any():
        return None
    _, weights, bias = layer.inputs
    with np.errstate(all="ignore"):
        return _if_finite(
            replace(layer, inputs=(operands[0], weights.with_value(weights.data * affine[0]), bias))
        )


def _if_finite(layer: Node) -> Node | None:
    """An infinite weight would turn the sum into NaN where the unfused layers give a number."""
    return layer if all(np.isfinite(tensor.data).all() for tensor in layer.inputs[1:]) else None
