"""What the axes of a graph's input mean, found by following them to the layers that read them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from planish.ir.graph import Graph, Node
from planish.ir.ops.dot import Conv, Dense, MatMul
from planish.ir.ops.movement import Gather, Reshape, Transpose
from planish.ir.ops.reduce import Pool
from planish.ir.tensor import Shape, Tensor

Origins = tuple[frozenset[int], ...]
"""For each axis of a tensor, the axes of the graph's input that run along it."""


@dataclass(frozen=True)
class ImageAxes:
    """Axes of an input. All others have a size of 1; a grey image has no `channel`."""

    height: int
    width: int
    channel: int | None


@dataclass(frozen=True, eq=False)
class Signature(Graph):
    """The inputs and outputs of compiled code. It has no nodes, so it is told what they showed."""

    channel_axes: Mapping[Tensor, int] = field(default_factory=dict)


def channel_axis(graph: Graph, source: Tensor) -> int | None:
    """The axis, longer than 1, that the first layers take as channels or features, if they agree on one."""
    if isinstance(graph, Signature):
        return graph.channel_axes.get(source)
    found = {_long_axes(source).difference(*others) for others in _positions(graph, source)}
    axes = frozenset().union(*found)
    return min(axes) if len(axes) == 1 else None


def image_axes(graph: Graph, source: Tensor) -> ImageAxes | None:
    """Where an input holds one picture, or None if it does not, or if no layer shows its channels."""
    axes = sorted(_long_axes(source))
    if len(axes) == 2:
        return ImageAxes(axes[0], axes[1], None)
    channel = channel_axis(graph, source)
    if len(axes) != 3 or channel is None:
        return None
    height, width = (axis for axis in axes if axis != channel)
    return ImageAxes(height, width, channel)


def _long_axes(tensor: Tensor) -> frozenset[int]:
    return frozenset(axis for axis, size in enumerate(tensor.shape) if size > 1)


def _positions(graph: Graph, source: Tensor) -> Iterator[Origins]:
    """For each first layer on a way from `source`, the origins of all its input's axes but the last."""
    origins = {source: tuple(frozenset({axis}) for axis in range(source.rank))}
    for node in graph.nodes:
        tensor = next((tensor for tensor in node.inputs if tensor in origins), None)
        if tensor is None or isinstance(node.op, MatMul):
            continue
        if isinstance(node.op, Conv | Dense | Pool):
            # After a flattening, or a mean over the image, a layer says nothing about the layout.
            if math.prod(tensor.shape[:-1]) > 1 or len(_long_axes(source)) == 1:
                yield origins[tensor][:-1]
        elif (followed := _follow(node, tensor, origins[tensor])) is not None:
            origins[node.output] = followed


def _follow(node: Node, tensor: Tensor, origins: Origins) -> Origins | None:
    added = node.output.rank - tensor.rank
    match node.op:
        case Transpose(permutation=permutation):
            return tuple(origins[axis] for axis in permutation)
        case Reshape(shape=shape):
            before = list(zip(_spans(tensor.shape), origins, strict=True))
            return tuple(
                frozenset().union(*(axes for (low, high), axes in before if max(low, start) < min(high, end)))
                for start, end in _spans(shape)
            )
        case Gather(axis=axis):
            spread = origins[axis : axis + 1] * (added + 1)
            return (*origins[:axis], *spread, *origins[axis + 1 :]) if tensor is node.input else None
    return (frozenset[int](),) * added + origins if added >= 0 else None


def _spans(shape: Shape) -> list[tuple[int, int]]:
    """Each axis as the range of strides that it covers; a reshape mixes the axes whose ranges overlap."""
    return [(math.prod(shape[axis + 1 :]), math.prod(shape[axis:])) for axis in range(len(shape))]
