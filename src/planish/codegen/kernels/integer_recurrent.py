"""The int8 LSTM and SVDF."""

import numpy as np

from planish.codegen.code import c_type, linear
from planish.codegen.frame import Frame
from planish.codegen.kernels.epilogue import requantized
from planish.codegen.kernels.fixed_point import knots
from planish.ir.arithmetic import wrap32
from planish.ir.ops.integer_recurrent import IntegerLstm, IntegerSvdf
from planish.ir.tensor import Array, Tensor


def _zero_point_share(source: Tensor, weights: Tensor) -> Array:
    """What each row's sum starts from, so that the loop can multiply stored numbers."""
    return np.asarray(-source.zero_point * weights.data.sum(1, np.int64))


def lstm(frame: Frame) -> None:
    node, code, op = frame.node, frame.code, frame.node.op
    assert isinstance(op, IntegerLstm)
    sequence, weights, state_weights, bias, state, memory = node.inputs
    (steps, batch, depth), size = sequence.shape, memory.shape[1]
    shares = _zero_point_share(sequence, weights) + bias.data, _zero_point_share(state, state_weights)
    starts = frame.constant("starts", wrap32(np.stack(shares, -1)).astype(np.int32))
    pairs = [
        [np.broadcast_to(part, 4 * size)[gate * size] for part in (scaling.multiplier, scaling.shift)]
        for gate in range(4)
        for scaling in op.gate_scalings(node)
    ]
    pairs += [[scaling.multiplier[0], scaling.shift[0]] for scaling in op.product_scalings(node)]
    scalings = frame.constant("scalings", np.array(pairs, np.int32))
    (low, high), (factor, shift) = op.memory_limits(node), op.memory_prescale(node)
    first, states, memories = frame.input(4).pointer, frame.output(0).pointer, frame.output(1).pointer
    frame.use("lstm_int8")
    code(f"""
        const planish_lstm_int8 layer = {{
            {depth}, {size}, {frame.input(1).pointer}, {frame.input(2).pointer}, {starts}, {scalings},
            {knots(frame)}, {low}, {high}, {factor}, {shift}, {state.zero_point}
        }};
        for (int32_t i = 0; i < {memory.size}; i++) {{
            {memories}[i] = {frame.input(5).pointer}[i];
        }}
        for (int32_t i = 0; i < {steps * batch}; i++) {{
            int8_t *const next = {states} + i * {size};
            const int8_t *const state = i < {batch} ? {first} + i * {size} : next - {memory.size};
            int16_t *const memory = {memories} + i % {batch} * {size};
            planish_lstm_int8_step(&layer, {frame.input().pointer} + i * {depth}, state, next, memory);
        }}
    """)


def svdf(frame: Frame) -> None:
    node, code, op = frame.node, frame.code, frame.node.op
    assert isinstance(op, IntegerSvdf)
    source, weights, time_weights, bias, history = node.inputs
    (batch, filters, length), depth, units = history.shape, source.shape[1], bias.size
    inward, outward = op.scalings(node)
    starts = frame.constant("starts", wrap32(_zero_point_share(source, weights)).astype(np.int32))
    by_unit = time_weights.with_shape((units, time_weights.size // units))
    biases = frame.constant(
        "biases", wrap32(_zero_point_share(history, by_unit) + bias.data).astype(np.int32)
    )
    element, rank = c_type(history.dtype), filters // units
    scaled = f"planish_rescale(feature, {inward.multiplier[0]}, {inward.shift[0]})"
    bounded = f"planish_clamp({scaled}, {inward.low}, {inward.high[0]})"
    frame.use("dot_int8", "rescale", "clamp")
    with code.loop("n", 0, batch) as n, code.loop("unit", 0, units) as unit:
        code(f"uint32_t sum = (uint32_t){biases}[{unit}];")
        with code.loop("k", 0, rank) as k:
            at = ((n, filters * length), ("filter", length))
            code(f"""
                const int32_t filter = {linear((unit, rank), k)};
                const {element} *const before = {linear(frame.input(4).pointer, *at)};
                {element} *const after = {linear(frame.output(1).pointer, *at)};
                const int8_t *const row = {frame.input(1).pointer} + filter * {depth};
                const int8_t *const values = {linear(frame.input().pointer, (n, depth))};
                const int32_t feature = planish_dot_int8({starts}[filter], values, row, {depth});
                const {element} newest = ({element})({linear(bounded, history.zero_point)});
                for (int32_t t = 0; t < {length}; t++) {{
                    after[t] = t < {length - 1} ? before[t + 1] : newest;
                    sum += (uint32_t)(after[t] * {frame.input(2).pointer}[filter * {length} + t]);
                }}
            """)
        result = requantized(frame, outward, "(int32_t)sum")
        code(f"{frame.output().pointer}[{linear((n, units), unit)}] = {result};")
