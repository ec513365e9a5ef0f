"""The tensors that the IR cannot describe."""

from planish.ir.graph import Graph
from planish.ir.ops.foreign import Foreign
from planish.ir.tensor import Tensor


def placeholders(graph: Graph) -> frozenset[Tensor]:
    """The outputs of foreign nodes whose shape or type is only known when the model runs."""
    return frozenset(
        tensor
        for node in graph.nodes
        if isinstance(node.op, Foreign)
        for tensor, shape in zip(node.outputs, node.op.result_shapes, strict=True)
        if shape is None
    )
