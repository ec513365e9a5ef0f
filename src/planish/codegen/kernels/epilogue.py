"""The plain C that turns a sum into a stored output: requantization and clamps."""

import numpy as np

from planish.codegen.code import c_type, linear, literal
from planish.codegen.frame import Frame
from planish.ir.arithmetic import Clamp, Requantization, short_multiplier
from planish.ir.tensor import FLOAT32, INT8, INT16, INT32, Array, DType


def per_channel(frame: Frame, name: str, values: Array, dtype: DType, channel: str) -> str:
    """A channel's entry of a table, or a literal where all entries are equal."""
    values = np.ravel(values)
    if (values == values[0]).all():
        return literal(values[0].item(), dtype)
    return f"{frame.constant(name, values.astype(dtype))}[{channel}]"


def requantized(frame: Frame, requantization: Requantization, value: str, channel: str = "0") -> str:
    """The output element for an accumulator."""
    dtype, zero_point = frame.node.output.dtype, requantization.zero_point
    if requantization.wide:
        helper = "rescale_wide"
        multiplier = per_channel(
            frame, "multipliers", short_multiplier(requantization.multiplier), INT16, channel
        )
    else:
        helper = "rescale"
        multiplier = per_channel(frame, "multipliers", requantization.multiplier, INT32, channel)
    frame.use(helper, "clamp")
    shift = per_channel(frame, "shifts", requantization.shift, INT8, channel)
    # Clamping first keeps the addition of the zero point from overflowing.
    limits = np.iinfo(np.int32)
    low = literal(max(requantization.low - zero_point, limits.min), INT32)
    highs = np.minimum(requantization.high - zero_point, limits.max)
    high = per_channel(frame, "highs", highs, INT16 if dtype.itemsize == 1 else INT32, channel)
    clamped = f"planish_clamp(planish_{helper}({value}, {multiplier}, {shift}), {low}, {high})"
    return f"({c_type(dtype)})({linear(clamped, zero_point)})"


def clamped(frame: Frame, clamp: Clamp, value: str, channel: str = "0") -> str:
    """The output element for a value that is already on the output's scale."""
    output = frame.node.output
    if clamp.is_open:
        return value if output.dtype == FLOAT32 else f"({c_type(output.dtype)})({value})"
    if output.grid:
        frame.use("clamp")
        low, highs = clamp.stored(output)
        high = per_channel(frame, "highs", highs, output.dtype, channel)
        return f"({c_type(output.dtype)})planish_clamp({value}, {low}, {high})"
    if output.dtype == FLOAT32:
        frame.use("clamp_float")
        high = per_channel(frame, "highs", np.asarray(clamp.high, np.float32), FLOAT32, channel)
        return f"planish_clamp_float({value}, {literal(clamp.low, FLOAT32)}, {high})"
    limits = np.iinfo(output.dtype)
    if clamp.low > limits.min:
        bound = literal(min(clamp.low, limits.max), output.dtype)
        value = f"(({value}) < {bound} ? {bound} : ({value}))"
    if np.min(clamp.high) < limits.max:
        highs = np.array(
            [int(max(limits.min, min(high, limits.max))) for high in np.ravel(clamp.high).tolist()]
        )
        bound = per_channel(frame, "highs", highs, output.dtype, channel)
        value = f"(({value}) > {bound} ? {bound} : ({value}))"
    return f"({c_type(output.dtype)})({value})"
