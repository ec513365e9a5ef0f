"""Which channels of a float graph must be scaled together, and which cannot be scaled at all."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from planish.ir.graph import Graph, Node
from planish.ir.ops.dot import Weighted
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.interpolate import Interpolate
from planish.ir.ops.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.unary import Clip, Function, Unary
from planish.ir.tensor import Array, Tensor
from planish.quant.profiles import channel_count, profiled_tensors

CLAMPING = (Weighted, Binary, Pool, Clip)
_SCALE_PASSES = (Function.LEAKY_RELU, Function.ABS, Function.NEG)


@dataclass(frozen=True, eq=False)
class Region:
    """Activations between layers with weights, joined by layers that commute with a positive scale."""

    factors: Mapping[Tensor, Array]
    """For each channel of each tensor, the index of the factor that scales it."""
    free: Array
    """Whether each factor may differ from 1."""
    writers: Sequence[Node]
    readers: Sequence[Node]


class _Sets:
    """Disjoint sets of integers."""

    def __init__(self, size: int) -> None:
        self.parents = list(range(size))

    def find(self, item: int) -> int:
        while self.parents[item] != item:
            self.parents[item] = self.parents[self.parents[item]]
            item = self.parents[item]
        return item

    def join(self, left: Iterable[int], right: Iterable[int]) -> None:
        for first, second in zip(left, right, strict=True):
            self.parents[self.find(first)] = self.find(second)


def find_regions(graph: Graph, *, per_layer: bool = False) -> tuple[list[Region], dict[str, str]]:
    """The regions that can be scaled, and the reason for each layer whose outputs cannot."""
    tensors = profiled_tensors(graph)
    ends = np.cumsum([channel_count(tensor) for tensor in tensors], dtype=np.int64)
    channels = {t: np.arange(end - channel_count(t), end) for t, end in zip(tensors, ends, strict=True)}
    place = {tensor: index for index, tensor in enumerate(tensors)}
    tied, linked = _Sets(int(ends.max(initial=0))), _Sets(len(tensors))
    pins = [(tensor, "they reach an input or a state") for tensor in graph.sources]
    pins += [(tensor, "they reach an output or a state") for tensor in graph.results]

    for node in graph.nodes:
        ties = _ties(node, channels) if node.output in channels else None
        if isinstance(node.op, CLAMPING) and node.op.clamp.low not in (0, -math.inf):
            pins.append((node.output, f"{node.name} clamps them at {node.op.clamp.low:g}"))
        if isinstance(node.op, Weighted):
            if per_layer:
                tied.join(channels[node.output][1:], channels[node.output][:-1])
            continue
        for source, given, taken in ties or ():
            tied.join(given.tolist(), taken.tolist())
            linked.join([place[source]], [place[node.output]])
        passed = {source for source, _, _ in ties or ()}
        stopped = [t for t in node.inputs if t not in passed] + ([] if ties else list(node.outputs))
        pins += [(tensor, f"a scale cannot pass {node.name} ({node.kind})") for tensor in stopped]

    roots = {tensor: np.array([tied.find(c) for c in own.tolist()]) for tensor, own in channels.items()}
    reasons = {root: why for t, why in reversed(pins) if t in roots for root in roots[t].tolist()}
    members: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        members.setdefault(linked.find(place[tensor]), []).append(tensor)
    regions = (_region(graph, {t: roots[t] for t in group}, reasons) for group in members.values())
    left_alone = {
        node.name: reasons[roots[node.output][0]]
        for node in graph.nodes
        if isinstance(node.op, Weighted) and all(root in reasons for root in roots[node.output].tolist())
    }
    return [region for region in regions if region.free.any() and region.readers], left_alone


def _region(graph: Graph, roots: Mapping[Tensor, Array], pinned: Mapping[int, str]) -> Region:
    distinct = np.unique(np.concatenate(list(roots.values())))
    writers = (graph.producers.get(tensor) for tensor in roots)
    return Region(
        {tensor: np.searchsorted(distinct, own) for tensor, own in roots.items()},
        np.array([root not in pinned for root in distinct.tolist()]),
        [node for node in writers if node and isinstance(node.op, Weighted)],
        [node for tensor in roots for node in graph.consumers[tensor] if isinstance(node.op, Weighted)],
    )


def _ties(node: Node, channels: Mapping[Tensor, Array]) -> list[tuple[Tensor, Array, Array]] | None:
    """For each input whose scale passes to the output: its channels, and the output's that they become."""
    output, written = node.output, channels[node.output]
    last = output.rank - 1
    sources: Sequence[Tensor] = node.inputs[:1]
    match node.op:
        case Concat(axis=axis) if axis == last and all(t in channels for t in node.inputs):
            pieces = np.split(written, np.cumsum([tensor.shape[-1] for tensor in node.inputs])[:-1])
            return [(t, channels[t], piece) for t, piece in zip(node.inputs, pieces, strict=True)]
        case Slice(starts=starts, steps=steps) if starts and node.input in channels:
            return [(node.input, channels[node.input][starts[-1] :: steps[-1]][: written.size], written)]
        case Reshape() if node.input in channels and written.size % channel_count(node.input) == 0:
            return [(node.input, np.resize(channels[node.input], written.size), written)]
        case Concat() | Binary(function=Combine.ADD | Combine.SUB | Combine.MAX | Combine.MIN):
            sources = node.inputs
        case Binary(function=Combine.MUL) if node.inputs[0] is not node.inputs[1]:
            # A gate stays as it is, and the scale passes with what it gates.
            sources = [max(node.inputs, key=lambda tensor: (not tensor.is_constant, tensor.size))]
        case Transpose(permutation=permutation) if permutation[-1:] == (last,):
            pass
        case Gather(axis=axis) | Interpolate(axis=axis) if axis < node.input.rank - 1:
            pass
        case Reduce(fold=fold) if fold != Fold.PRODUCT:
            pass
        case Unary(function=function) if function in _SCALE_PASSES:
            pass
        case Pool() | Clip() | Broadcast() | Pad(value=0) | Binary(function=Combine.PRELU):
            if node.input in node.inputs[1:]:
                return None
        case _:
            return None
    # An operator that pads, folds or broadcasts the channels themselves changes their number.
    if any(t not in channels or channels[t].size != written.size for t in sources):
        return None
    return [(tensor, channels[tensor], written) for tensor in sources]
