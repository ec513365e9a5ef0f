"""The loop over time of a float recurrent layer."""

from planish.codegen.code import linear, literal
from planish.codegen.frame import Frame, Kernel
from planish.ir.graph import Node
from planish.ir.ops.recurrent import Cell, Recurrent
from planish.ir.tensor import FLOAT32


def recurrent_kernel(node: Node, op: Recurrent) -> Kernel:
    return Kernel(_recurrent, scratch=4 * node.output.shape[2] if op.cell == Cell.GRU else 0)


def _recurrent(frame: Frame) -> None:
    """Each step reads its state from the output of the step before."""
    node, code, output = frame.node, frame.code, frame.output().pointer
    assert isinstance(node.op, Recurrent)
    (steps, batch, size), cell, step = node.output.shape, node.op.cell, f"{node.kind}_step"
    products, weights, bias, first = (frame.input(index).pointer for index in range(4))
    frame.use(step)
    if cell == Cell.LSTM:
        code(f"memcpy({frame.output(1).pointer}, {frame.input(4).pointer}, {node.outputs[1].nbytes});")
    with code.loop("b", 0, batch) as b:
        extras = []
        if cell == Cell.LSTM:
            extras = [linear(frame.output(1).pointer, (b, size)), literal(node.op.memory_bound, FLOAT32)]
        elif cell != Cell.RNN:
            extras = [frame.scratch("float") if cell == Cell.GRU else "NULL"]
        code(f"const float *state = {linear(first, (b, size))};")
        with code.loop("t", 0, steps) as t:
            row = linear((t, batch), b)
            given = linear(products, (row, node.input.shape[2]))
            code(f"float *const next = {linear(output, (row, size))};")
            code(f"planish_{step}({', '.join([given, weights, bias, 'state', 'next', str(size), *extras])});")
            code("state = next;")
