"""Which layers compute on integers, and which stay float."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from planish.ir.graph import Graph, Node
from planish.ir.ops.dot import MatMul, Weighted
from planish.ir.ops.elementwise import QUANTIZED_COMBINES, Binary, Combine, Select
from planish.ir.ops.interpolate import Interpolate
from planish.ir.ops.movement import Concat, Gather, Movement, Slice
from planish.ir.ops.reduce import ArgReduce, Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Clip
from planish.ir.tensor import FLOAT32, Tensor
from planish.quant.curves import Curve
from planish.quant.grids import Range

# A join stays float where one grid would leave an input fewer levels than this.
_FEWEST_LEVELS = 32


@dataclass(frozen=True)
class Placement:
    nodes: frozenset[Node]
    """The float nodes that become integer ones."""
    sources: frozenset[Tensor]
    """The inputs and states that are held as integers."""


def is_heavy(node: Node) -> bool:
    """Whether a layer multiplies and accumulates, which is the work that integers speed up."""
    return isinstance(node.op, Weighted | MatMul)


def carried_inputs(node: Node) -> Sequence[Tensor]:
    """The inputs that must lie on the output's grid; none for a layer that rescales."""
    match node.op:
        case Movement() as movement:
            return movement.moved(node)
        case Select():
            return node.inputs[1:]
        case Pool() | Interpolate() | Clip():
            return node.inputs
        case Reduce(fold=Fold.MAX | Fold.MIN) | Binary(function=Combine.MAX | Combine.MIN):
            return node.inputs
    return ()


def has_integer_form(node: Node, bits: int) -> bool:
    tensors = (*node.inputs, *node.outputs)
    if not all(tensor.size for tensor in tensors):
        return False
    if isinstance(node.op, ArgReduce):
        return node.input.dtype == FLOAT32
    constants = [t.data for t in node.inputs if t.is_constant and t.dtype == FLOAT32]
    if node.output.dtype != FLOAT32 or not all(np.isfinite(value).all() for value in constants):
        return False
    most_terms = 1 << (31 - bits)
    match node.op:
        case Weighted() | Movement() | Select() | Clip() | Curve() | Interpolate():
            return True
        case MatMul():
            return bits == 16 or node.input.shape[-1] <= most_terms >> bits
        case Pool(window=window):
            return math.prod(window.size) <= most_terms
        case Reduce(fold=fold) as reduce:
            return fold != Fold.PRODUCT and reduce.count(node) <= most_terms
        case Binary(function=Combine.PRELU):
            return node.inputs[1].is_constant and bool(np.all(node.inputs[1].data <= 1))
        case Binary(function=function):
            return function in QUANTIZED_COMBINES
        case Softmax(log=log, beta=beta):
            return bits == 8 and not log and beta > 0
    return False


def place(graph: Graph, ranges: Mapping[str, Range], kept: Collection[str], bits: int) -> Placement:
    """A layer with an integer form takes it if its inputs are integers or a heavy layer needs its result.

    Any other would round its inputs only to turn its result back into floats.
    """
    able = {node for node in graph.nodes if node.name not in kept and has_integer_form(node, bits)}
    wanted = _wanted_as_integers(graph, able)
    able -= {node for node in able - wanted if _ruins_an_input(node, ranges, bits)}
    exact = _read_as_floats(graph, able)
    # Only float layers read an empty tensor, so none is left here.
    sources = {t for t in graph.sources if t.dtype == FLOAT32 and t not in exact and graph.consumers[t]}
    while True:
        integers, nodes = set(sources), set()
        for node in graph.nodes:
            operands = [t for t in node.inputs if t.dtype == FLOAT32 and not t.is_constant]
            if node in wanted or (node in able and integers.issuperset(operands)):
                nodes.add(node)
                integers.update(node.outputs)
        float_states = {state.current for state in graph.states if state.next not in integers} & sources
        if not float_states:
            return Placement(frozenset(nodes), frozenset(sources))
        sources -= float_states


def _wanted_as_integers(graph: Graph, able: Collection[Node]) -> set[Node]:
    """The heavy layers, and those that lead to one.

    Floats are best rounded after a selection or a curve, on the range of what is left, so those end a path.
    """
    wanted: set[Node] = set()
    for node in reversed(graph.nodes):
        leads_on = any(reader in wanted for reader in graph.consumers[node.output])
        if node in able and (
            is_heavy(node) or (leads_on and not isinstance(node.op, Slice | Gather | Curve | ArgReduce))
        ):
            wanted.add(node)
    return wanted


def _read_as_floats(graph: Graph, able: Collection[Node]) -> set[Tensor]:
    """The tensors whose elements reach a float layer unchanged."""
    tensors: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if node not in able or (isinstance(node.op, Movement) and node.output in tensors):
            tensors.update(node.inputs)
    return tensors


def _ruins_an_input(node: Node, ranges: Mapping[str, Range], bits: int) -> bool:
    if not isinstance(node.op, Concat):
        return False
    step = ranges[node.output.name].width / 2**bits
    widths = (ranges[tensor.name].width for tensor in node.inputs if not tensor.is_constant)
    return any(0 < width < _FEWEST_LEVELS * step for width in widths)
