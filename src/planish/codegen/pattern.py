"""Which rows of its tensors a layer touches. It is the same on every target.

That is what lets one plan serve both a tuned kernel and the plain C that stands in for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from planish.ir.graph import Node
from planish.ir.ops.dot import Conv, Dense
from planish.ir.ops.elementwise import Binary, Select
from planish.ir.ops.indexing import Scatter
from planish.ir.ops.movement import Concat, Paste, Slice, Transpose
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.unary import Pointwise
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, Tensor
from planish.plan.task import Reach

_LARGEST_GLOBAL_POOL = 2**15
"""Beyond this many cells, a running sum could overflow 32 bits or lose a float's precision."""


@dataclass(frozen=True)
class Pattern:
    """The default reads all of each input and writes all of each output in one call."""

    rows: int = 1
    reads: Mapping[int, Reach] = field(default_factory=dict)
    """By the input's index."""
    write: Reach = Reach()
    in_place: tuple[int, ...] = ()
    """The inputs that the output may lie exactly on."""
    carry: int = 0
    batch: int = 1
    """The kernel sees one image; the layer repeats it over the first axis."""


def image_rows(tensor: Tensor) -> int:
    """The height of a single channels-last image. Any other tensor is one row."""
    return max(tensor.shape[1], 1) if tensor.rank == 4 and tensor.shape[0] == 1 else 1


def is_global_pool(node: Node) -> bool:
    """Whether the layer folds a whole image into one pixel, which it can do as the rows arrive."""
    op, source = node.op, node.input
    if image_rows(source) == 1 or source.shape[1] * source.shape[2] > _LARGEST_GLOBAL_POOL:
        return False
    if isinstance(op, Pool):
        whole = Window((source.shape[1], source.shape[2]), op.window.strides)
        return op.fold == Fold.MEAN and op.window == whole
    return (
        isinstance(op, Reduce)
        and op.fold in (Fold.MEAN, Fold.SUM)
        and node.output.shape == (1, 1, 1, source.shape[3])
        and (source.dtype == FLOAT32 or source.grid is not None)
    )


def pattern(node: Node) -> Pattern:
    op, output = node.op, node.output
    rows = image_rows(output)
    same = Reach(rows, stride=1)
    if isinstance(op, Pool | Reduce) and is_global_pool(node):
        height = node.input.shape[1]
        return Pattern(height, {0: Reach(height, stride=1)}, carry=4 * output.size)
    if isinstance(op, Conv | Pool):
        window, (batch, height, _, _) = op.window, node.input.shape
        reach = Reach(height, window.strides[0], -window.padding[0][0], window.extent(0))
        return Pattern(output.shape[1], {0: reach}, Reach(output.shape[1], stride=1), batch=batch)
    if isinstance(op, Pointwise | Binary | Select):
        operands = node.inputs[:1] if isinstance(op, Pointwise) else node.inputs
        # An operand of the output's size has its rows too, even where it lacks the leading axis.
        full = [index for index, t in enumerate(operands) if t.size == output.size]
        reads = {index: same for index, t in enumerate(operands) if index in full or image_rows(t) == rows}
        in_place = tuple(index for index in full if operands[index].nbytes == output.nbytes)
        return Pattern(rows, reads, same, in_place)
    if isinstance(op, Scatter | Paste):
        return Pattern(in_place=(0,))
    if rows == 1:
        return Pattern()
    if isinstance(op, Transpose) and op.permutation == (0, 2, 3, 1):
        return Pattern(rows, {0: Reach(rows, stride=1, planes=output.shape[3])}, same)
    keeps_rows = isinstance(op, Concat | Dense) or (isinstance(op, Slice) and op.steps[1] == 1)
    operands = node.inputs[:1] if isinstance(op, Dense) else node.inputs
    if keeps_rows and all(image_rows(tensor) == rows for tensor in operands):
        return Pattern(rows, dict.fromkeys(range(len(operands)), same), same)
    return Pattern()
