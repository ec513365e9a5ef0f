"""Layers with memory."""

import math
from dataclasses import replace

import numpy as np

from planish.formats.onnx.writer.layers import real_bias
from planish.formats.onnx.writer.values import Values
from planish.ir.graph import Node
from planish.ir.ops.integer_recurrent import IntegerLstm, IntegerSvdf
from planish.ir.ops.recurrent import Cell, Recurrent
from planish.ir.tensor import FLOAT32, Tensor

_GATE_BOUND = 8.0
"""Where the int16 inputs of an integer LSTM's gates saturate."""


def write_recurrent(values: Values, node: Node, op: Recurrent) -> None:
    """ONNX multiplies the inputs itself. They are products already, so their weights are an identity."""
    sequence, weights, bias = map(values.real, node.inputs[:3])
    if op.cell == Cell.LSTM and op.memory_bound < math.inf:
        _write_unrolled_lstm(values, node, sequence, weights, bias, op.memory_bound)
        return
    states = [values.real(tensor) for tensor in node.inputs[3:]]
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
        values.define(node.outputs[1], values.add("Squeeze", values.outputs(3)[2], leading))
    values.define(node.output, values.add("Squeeze", steps, values.array([1])))


def write_integer_lstm(values: Values, node: Node, op: IntegerLstm) -> None:
    sequence, weights, state_weights, bias = node.inputs[:4]
    rows = values.add("Flatten", values.real(sequence), axis=2)
    products = values.add(
        "Gemm", rows, values.real(weights), real_bias(values, sequence, weights, bias), transB=1
    )
    products = values.add("Reshape", products, values.array([*sequence.shape[:2], -1]))
    products = _bounded(values, products, _GATE_BOUND)
    no_bias = values.array(np.zeros(bias.shape), FLOAT32)
    _write_unrolled_lstm(values, node, products, values.real(state_weights), no_bias, op.memory_bound)


def _write_unrolled_lstm(
    values: Values, node: Node, sequence: str, weights: str, bias: str, bound: float
) -> None:
    """ONNX's LSTM can neither bound its memory nor put each step's results on a grid."""
    is_integer = isinstance(node.op, IntegerLstm)
    first_state, first_memory = node.inputs[-2:]
    state, memory, states = values.real(first_state), values.real(first_memory), []
    for step in range(node.input.shape[0]):
        carried = values.add("Gemm", state, weights, bias, transB=1)
        carried = _bounded(values, carried, _GATE_BOUND) if is_integer else carried
        sums = values.add("Add", values.add("Gather", sequence, values.array(step)), carried)
        values.add("Split", sums, axis=1, num_outputs=4)
        gates = values.outputs(4)
        entry, output, forget, candidate = (gates[i] for i in ((0, 3, 1, 2) if is_integer else range(4)))
        admitted = values.add("Mul", values.add("Sigmoid", entry), values.add("Tanh", candidate))
        memory = values.add("Add", values.add("Mul", values.add("Sigmoid", forget), memory), admitted)
        memory = _on_grid(values, _bounded(values, memory, bound), first_memory)
        state = values.add("Mul", values.add("Sigmoid", output), values.add("Tanh", memory))
        state = _on_grid(values, state, first_state)
        states.append(values.add("Unsqueeze", state, values.array([0])))
    values.define(node.output, values.add("Concat", *states, main=True, axis=0))
    values.define(node.outputs[1], memory)


def write_integer_svdf(values: Values, node: Node, op: IntegerSvdf) -> None:
    frame, weights, time_weights, bias, history = node.inputs
    newest = values.add("Gemm", values.real(frame), values.real(weights), main=True, transB=1)
    last = values.array([2])
    older = values.add(
        "Slice", values.real(history), values.array([1]), values.array(history.shape[2:]), last
    )
    values.define(node.outputs[1], values.add("Concat", older, values.add("Unsqueeze", newest, last), axis=2))
    products = values.add("Mul", values.real(node.outputs[1]), values.real(time_weights))
    by_unit = values.add("Reshape", products, values.array([*node.output.shape, -1]))
    sums = values.add("ReduceSum", by_unit, last, keepdims=0)
    values.define(node.output, values.add("Add", sums, real_bias(values, history, time_weights, bias)))


def _bounded(values: Values, real: str, bound: float) -> str:
    if bound == math.inf:
        return real
    return values.add("Clip", real, values.array(-bound, FLOAT32), values.array(bound, FLOAT32))


def _on_grid(values: Values, real: str, like: Tensor) -> str:
    tensor = replace(like, value=None)
    values.define(tensor, real)
    return values.real(tensor)
