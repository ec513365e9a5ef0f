"""The loop of a recurrent layer."""

import math

import numpy as np

from planish.formats.onnx.writer.values import Values
from planish.ir.graph import Node
from planish.ir.ops.recurrent import Cell, Recurrent
from planish.ir.tensor import FLOAT32


def write_recurrent(values: Values, node: Node, op: Recurrent) -> None:
    """ONNX multiplies the inputs itself. They are products already, so their weights are an identity."""
    if op.cell == Cell.LSTM and op.memory_bound < math.inf:
        _write_unrolled_lstm(values, node, op)
        return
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


def _write_unrolled_lstm(values: Values, node: Node, op: Recurrent) -> None:
    """ONNX's LSTM cannot bound its memory."""
    sequence, weights, bias, state, memory = map(values.real, node.inputs)
    bounds = [values.array(bound, FLOAT32) for bound in (-op.memory_bound, op.memory_bound)]
    states = []
    for step in range(node.input.shape[0]):
        products = values.add("Gather", sequence, values.array(step))
        sums = values.add("Add", products, values.add("Gemm", state, weights, bias, transB=1))
        values.add("Split", sums, axis=1, num_outputs=4)
        values.nodes[-1].output.extend(values.fresh(f"{node.name}/gate") for _ in range(3))
        *gates, candidate = values.nodes[-1].output
        write, read, keep = (values.add("Sigmoid", gate) for gate in gates)
        update = values.add("Mul", write, values.add("Tanh", candidate))
        memory = values.add("Clip", values.add("Add", values.add("Mul", keep, memory), update), *bounds)
        state = values.add("Mul", read, values.add("Tanh", memory))
        states.append(values.add("Unsqueeze", state, values.array([0])))
    values.define(node.output, values.add("Concat", *states, main=True, axis=0))
    values.define(node.outputs[1], memory)
