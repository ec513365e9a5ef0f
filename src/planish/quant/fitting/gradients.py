"""How a float graph's outputs change with each activation: reverse-mode differentiation of the IR."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from planish.ir.arithmetic import Clamp
from planish.ir.graph import Graph, Node
from planish.ir.ops.dot import Conv, Dense, MatMul
from planish.ir.ops.elementwise import Binary, Select
from planish.ir.ops.movement import Movement, Pad
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Clip, Unary
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, Array, Shape, Tensor

_RELATIVE_STEP = 1e-6


def backpropagate(
    graph: Graph, values: Mapping[Tensor, Array], seeds: Mapping[Tensor, Array]
) -> Iterator[tuple[Node, Array, Array]]:
    """From the last node to the first, the gradient at each one's output, and that before its clamp.

    `values` holds every activation of one run. An operator with no rule here ends the gradient.
    """
    gradients = dict(seeds)
    for node in reversed(graph.nodes):
        if node.output not in gradients:
            continue
        gradient = outer = gradients.pop(node.output)
        clamp = getattr(node.op, "clamp", Clamp())
        if not clamp.is_open:
            result = values[node.output]
            gradient = gradient * (
                (result > np.float32(clamp.low)) & (result < np.asarray(clamp.high, FLOAT32))
            )
        yield node, outer, gradient
        operands = [values[tensor] if tensor.value is None else tensor.value for tensor in node.inputs]
        for index, tensor in enumerate(node.inputs):
            if tensor.dtype == FLOAT32 and tensor in graph.producers:
                with np.errstate(all="ignore"):
                    part = _pull_back(node, index, operands, values[node.output], gradient)
                if part is not None:
                    part = _unbroadcast(part, tensor.shape).astype(FLOAT32, copy=False)
                    gradients[tensor] = gradients[tensor] + part if tensor in gradients else part


def _pull_back(
    node: Node, index: int, operands: Sequence[Array], result: Array, gradient: Array
) -> Array | None:
    match node.op:
        case Conv() as conv:
            return _through_conv(conv, operands[0].shape, operands[1], gradient)
        case Dense():
            return np.asarray(gradient @ operands[1])
        case MatMul():
            return np.asarray(operands[0].mT @ gradient if index else gradient @ operands[1].mT)
        case Clip():
            return gradient
        case Unary() | Binary() | Select():
            return np.asarray(gradient * _slope(node, index, operands))
        case Movement():
            return _through_movement(node, index, operands, gradient)
        case Pool(fold=Fold.MAX, window=window):
            shares = [gradient * (tap == result) for tap in window.taps(operands[0], -np.inf)]
            return _spread(window, operands[0].shape, iter(shares))
        case Pool(window=window) as pool:
            share = gradient / np.outer(pool.counts(node, 0), pool.counts(node, 1))[..., None]
            return _spread(window, operands[0].shape, (share for _ in np.ndindex(*window.size)))
        case Reduce(fold=Fold.MAX | Fold.MIN):
            return np.asarray(gradient * (operands[0] == result))
        case Reduce(fold=Fold.SUM | Fold.MEAN as fold) as reduce:
            return np.broadcast_to(
                gradient / (reduce.count(node) if fold == Fold.MEAN else 1), node.input.shape
            )
        case Softmax(log=True, beta=beta):
            return np.asarray(beta * (gradient - np.exp(result) * gradient.sum(-1, keepdims=True)))
        case Softmax(beta=beta):
            return np.asarray(beta * result * (gradient - (gradient * result).sum(-1, keepdims=True)))
    return None


def _unbroadcast(gradient: Array, shape: Shape) -> Array:
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return np.asarray(gradient.sum(tuple(axis for axis, size in enumerate(padded) if size == 1))).reshape(
        shape
    )


def _slope(node: Node, index: int, operands: Sequence[Array]) -> Array:
    """A central difference of the operator's own reference, so that no formula stands twice."""
    op = replace(node.op, clamp=Clamp()) if isinstance(node.op, Binary) else node.op
    centre = operands[index].astype(np.float64)
    step = _RELATIVE_STEP * (np.abs(centre) + 1)
    above, below = (
        op.evaluate(node, [*operands[:index], centre + offset, *operands[index + 1 :]])[0]
        for offset in (step, -step)
    )
    return np.asarray(np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0), FLOAT32)


def _through_movement(node: Node, index: int, operands: Sequence[Array], gradient: Array) -> Array:
    """Moves each element's number as the operator moves the element, then sends the gradient back."""
    assert isinstance(node.op, Movement)
    op, source = replace(node.op, value=0.0) if isinstance(node.op, Pad) else node.op, node.inputs[index]
    moved = node.op.moved(node)
    numbers = [
        np.zeros(t.shape, np.intp) if t in moved else v for t, v in zip(node.inputs, operands, strict=True)
    ]
    numbers[index] = np.arange(1, source.size + 1).reshape(source.shape)
    (origins,) = op.evaluate(node, numbers)
    return np.bincount(origins.ravel(), gradient.ravel(), source.size + 1)[1:].reshape(source.shape)


def _through_conv(conv: Conv, shape: Shape, weights: Array, gradient: Array) -> Array:
    outputs, _, _, depth = weights.shape
    taps = np.ascontiguousarray(weights.reshape(outputs, -1, depth).transpose(1, 0, 2))
    if outputs == conv.groups and depth == 1:
        return _spread(conv.window, shape, (gradient * tap[:, 0] for tap in taps))
    grouped = gradient.reshape(-1, conv.groups, outputs // conv.groups).transpose(1, 0, 2)
    shares = ((grouped @ tap.reshape(conv.groups, -1, depth)).transpose(1, 0, 2) for tap in taps)
    return _spread(conv.window, shape, (share.reshape(*gradient.shape[:3], -1) for share in shares))


def _spread(window: Window, shape: Shape, shares: Iterator[Array]) -> Array:
    """Adds each tap's share of the gradient to the cells that the tap covers."""
    if window == Window():
        return next(shares)
    (top, bottom), (left, right) = window.padding
    padded = np.zeros((shape[0], top + shape[1] + bottom, left + shape[2] + right, shape[3]), FLOAT32)
    for cells, share in zip(replace(window, padding=Window().padding).taps(padded, 0), shares, strict=True):
        cells += share
    return padded[:, top : top + shape[1], left : left + shape[2]]
