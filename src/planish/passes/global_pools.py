"""Average pools that cover the whole image."""

from dataclasses import replace

from planish.ir.builder import Builder, rewrite
from planish.ir.graph import Graph, Node
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.window import Window
from planish.ir.tensor import Tensor


def reduce_global_pools(graph: Graph) -> Graph:
    """Makes each a mean. Quantized, a mean has a fine grid of its own, and a pool keeps its input's."""
    return rewrite(graph, _reduce)


def _reduce(builder: Builder, node: Node) -> tuple[Tensor, ...] | None:
    op = node.op
    if not (isinstance(op, Pool) and op.fold == Fold.MEAN and op.clamp.is_open):
        return None
    _, height, width, _ = node.input.shape
    if op.window != Window((height, width), op.window.strides):
        return None
    return builder.append(replace(node, op=Reduce(Fold.MEAN, (1, 2))))
