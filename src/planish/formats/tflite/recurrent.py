"""LSTM and SVDF. Their variable tensors become the graph's state."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from planish.formats.tflite import tensors
from planish.formats.tflite.dot import read_bias, read_weights, real_constant
from planish.formats.tflite.layer import Layer
from planish.formats.tflite.tensors import support
from planish.ir.arithmetic import Clamp
from planish.ir.graph import Node, Op, require
from planish.ir.ops.dot import Dense
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.integer_recurrent import IntegerLstm, IntegerSvdf
from planish.ir.ops.recurrent import Cell, Recurrent
from planish.ir.ops.reduce import Fold, Reduce
from planish.ir.ops.unary import Function, Unary
from planish.ir.tensor import FLOAT32, Grid, Tensor

_WEIGHTS, _STATE_WEIGHTS, _BIASES, _STATE, _MEMORY = 1, 5, 12, 18, 19
_EXTRAS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalization": (20, 21, 22, 23)}
_FILE_GATES = (0, 1, 2, 3)
_FLOAT_GATES = (0, 3, 1, 2)
"""The file's input, forget, candidate and output gates, in the order that `Recurrent` takes them."""


def _variable(layer: Layer, index: int) -> Tensor:
    support(layer.declared(index).is_variable, "its state is not a variable tensor")
    support(not layer.scope.is_resized, "its state cannot follow --shape")
    return layer.input(index)


def _assign(layer: Layer, index: int, value: Tensor) -> None:
    layer.scope.variables.written[layer.declared(index)] = value


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    """The gates' constants end to end, each with its own scale."""
    require(len({(part.shape, part.dtype) for part in parts}) == 1, "its gates differ in shape or type")
    grids = [np.broadcast_to(part.grid.scales, part.shape[:1]) for part in parts if part.grid]
    values = np.concatenate([part.data for part in parts])
    return Tensor.constant(parts[0].name, values, grid=Grid.of(np.concatenate(grids)) if grids else None)


def _add_typed(layer: Layer, op: Op, inputs: Sequence[Tensor], likes: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Adds a node whose outputs differ in type."""
    outputs = (Tensor(layer.name, s, t.dtype, t.grid) for s, t in zip(op.shapes(inputs), likes, strict=True))
    return layer.builder.append(Node(layer.name, op, tuple(inputs), tuple(outputs)))


def lstm(layer: Layer) -> Tensor:
    # The first concerns hybrid weights, which are expanded; the second a projection, which is refused.
    layer.ignore("asymmetric_quantize_inputs", "proj_clip")
    for feature, indices in _EXTRAS.items():
        support(not any(map(layer.has, indices)), f"it has {feature}")
    support(layer.has(_WEIGHTS), "it couples its input and forget gates")
    support(layer.activation() == "TANH", f"its activation is {layer.activation()}")
    sequence, state, memory = layer.input(), _variable(layer, _STATE), _variable(layer, _MEMORY)
    require(sequence.rank == 3, f"its input has shape {sequence.shape}")
    time_first = (0, 1, 2) if layer.option("time_major") else (1, 0, 2)
    sequence = layer.transpose(sequence, time_first)
    bound = layer.option("cell_clip") if layer.option("cell_clip") > 0 else math.inf

    gates = _FILE_GATES if sequence.grid else _FLOAT_GATES
    by_gate = [read_weights(layer, sequence, _WEIGHTS + gate, (0, 1)) for gate in gates]
    weights = _stacked(by_gate)
    state_weights = _stacked([read_weights(layer, state, _STATE_WEIGHTS + gate, (0, 1)) for gate in gates])
    bias = _stacked([read_bias(layer, sequence, w, _BIASES + g) for w, g in zip(by_gate, gates, strict=True)])
    state, memory = (layer.reshape(t, (sequence.shape[1], by_gate[0].shape[0])) for t in (state, memory))
    if sequence.grid:
        inputs = (sequence, weights, state_weights, bias, state, memory)
        states, memory = _add_typed(layer, IntegerLstm(bound), inputs, (state, memory))
    else:
        products = layer.add(Dense(), sequence, weights, bias)
        states, memory = _float_steps(layer, products, state_weights, state, memory, bound)
    _assign(layer, _STATE, layer.take(states, 0, states.shape[0] - 1, states.shape[0]))
    _assign(layer, _MEMORY, memory)
    return layer.transpose(states, time_first)


def _float_steps(
    layer: Layer, products: Tensor, weights: Tensor, state: Tensor, memory: Tensor, bound: float
) -> tuple[Tensor, ...]:
    """A single step, as streaming models take, is written out in operators that can be quantized."""
    no_bias = Tensor.constant(f"{layer.name}/no_bias", np.zeros(weights.shape[0]), FLOAT32)
    if products.shape[0] != 1:
        inputs = (products, weights, no_bias, state, memory)
        return _add_typed(layer, Recurrent(Cell.LSTM, bound), inputs, (state, memory))
    size, times = state.shape[1], partial(layer.combine, Combine.MUL)
    carried = layer.add(Dense(), state, weights, no_bias)
    sums = layer.combine(Combine.ADD, layer.reshape(products, carried.shape), carried)
    functions = (Function.SIGMOID, Function.SIGMOID, Function.SIGMOID, Function.TANH)
    entry, output, forget, candidate = (
        layer.add(Unary(function), layer.take(sums, 1, gate * size, (gate + 1) * size))
        for gate, function in enumerate(functions)
    )
    memory = layer.add(
        Binary(Combine.ADD, Clamp(-bound, bound)), times(forget, memory), times(entry, candidate)
    )
    return layer.reshape(times(output, layer.add(Unary(Function.TANH), memory)), (1, *state.shape)), memory


def svdf(layer: Layer) -> Tensor:
    layer.ignore("asymmetric_quantize_inputs")
    frame, history, clamp = layer.input(), _variable(layer, 4), layer.clamp()
    weights, rank = read_weights(layer, frame, 1, (0, 1)), layer.option("rank")
    time_weights = tensors.constant(layer.declared(2)) if frame.grid else real_constant(layer, 2, "weights")
    require(frame.rank == time_weights.rank == 2 and rank > 0, "its rank or a tensor's is wrong")
    (filters, length), batch = time_weights.shape, frame.shape[0]
    units = filters // rank
    history = layer.reshape(history, (batch, filters, length))
    bias = read_bias(layer, frame, time_weights.with_value(time_weights.data[:units]), 3)
    if frame.grid:
        # TFLite Micro applies no activation to int8: the output's range stands for it.
        inputs = (frame, weights, time_weights, bias, history)
        result, history = _add_typed(layer, IntegerSvdf(), inputs, (layer.output(), history))
    else:
        features = layer.add(Dense(), frame, weights, read_bias(layer, frame, weights, None))
        history = layer.join(
            [layer.take(history, 2, 1, length), layer.reshape(features, (batch, filters, 1))], 2
        )
        products = layer.reshape(
            layer.combine(Combine.MUL, history, time_weights), (batch, units, rank * length)
        )
        sums = layer.reshape(layer.add(Reduce(Fold.SUM, (2,)), products), (batch, units))
        result = layer.add(Binary(Combine.ADD, clamp), sums, bias)
    _assign(layer, 4, history)
    return result
