"""Sharing of the nodes that compute the same thing."""

from collections.abc import Hashable

from planish.ir.builder import Builder, rewrite
from planish.ir.graph import Graph, Node
from planish.ir.ops.foreign import Foreign
from planish.ir.tensor import Tensor

MAX_COMPARED_SIZE = 1024
"""Exporters repeat small constants. Larger ones count as equal only where they are one tensor."""


def share_subexpressions(graph: Graph) -> Graph:
    """Keeps the first of the nodes that have one operator, equal inputs and equal output types."""
    computed: dict[Hashable, tuple[Tensor, ...]] = {}

    def rule(builder: Builder, node: Node) -> tuple[Tensor, ...] | None:
        if isinstance(node.op, Foreign):  # It may be random.
            return None
        key = node.op, tuple(map(_identity, node.inputs)), tuple((t.dtype, t.grid) for t in node.outputs)
        outputs = computed.setdefault(key, node.outputs)
        return None if outputs is node.outputs else outputs

    return rewrite(graph, rule)


def _identity(tensor: Tensor) -> Hashable:
    if tensor.is_constant and tensor.size <= MAX_COMPARED_SIZE:
        return tensor.shape, tensor.dtype, tensor.grid, tensor.data.tobytes()
    return tensor
