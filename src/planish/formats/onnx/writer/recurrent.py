"""The loop of a recurrent layer."""

import numpy as np

from planish.formats.onnx.writer.values import Values
from planish.ir.graph import Node
from planish.ir.ops.recurrent import Cell, Recurrent
from planish.ir.tensor import FLOAT32


def write_recurrent(values: Values, node: Node, op: Recurrent) -> None:
    """ONNX multiplies the inputs itself. They are products already, so their weights are an identity."""
    sequence, weights, bias, *states = map(values.real, node.inputs)
    width, leading = node.input.shape[-1], values.array([0])
    identity = values.add("EyeLike", values.add("ConstantOfShape", values.array([width, width])))
    biases = values.add("Concat", values.array(np.zeros(width), FLOAT32), bias, axis=0)
    identity, weights, biases, *states = (
        values.add("Unsqueeze", value, leading) for value in (identity, weights, biases, *states)
    )
    steps = values.add(
        node.kind.upper(),
        *(sequence, identity, weights, biases, "", *states),
        main=True,
        hidden_size=node.output.shape[-1],
        linear_before_reset=1 if op.cell == Cell.GRU_RESET_AFTER else None,
    )
    if op.cell == Cell.LSTM:
        memory = values.fresh(f"{node.name}/memory")
        values.nodes[-1].output.extend(["", memory])
        values.define(node.outputs[1], values.add("Squeeze", memory, leading))
    values.define(node.output, values.add("Squeeze", steps, values.array([1])))
