"""Softmax, and the fixed-point exponential and reciprocal of its int8 form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planish.ir.arithmetic import high_multiply, rescale, rounding_shift, split_multiplier
from planish.ir.graph import Node, Op, require
from planish.ir.tensor import FLOAT32, INT8, INT16, Array, Grid, Shape, Tensor

PROBABILITY_GRIDS = {INT8: Grid.of(1 / 256, -128), INT16: Grid.of(1 / 65536, -32768)}
SUM_INTEGER_BITS = 12
_ONE = 2**31 - 1


def _q31(real: float) -> int:
    return round(real * 2**31)


def saturating_shift(values: Array, shift: int) -> Array:
    return np.asarray(np.clip(values << shift, -(2**31), _ONE))


def fixed_exp(values: Array, integer_bits: int) -> Array:
    """The exponential in Q31 of values at or below zero that have `integer_bits` before the point.

    A fourth-order series around -1/8 covers the last quarter; each higher bit multiplies by a constant.
    """
    point = 31 - integer_bits
    quarter = 1 << (point - 2)
    within = (values & (quarter - 1)) - quarter
    x = saturating_shift(within, integer_bits) + 2**28
    square = high_multiply(x, x)
    higher = rounding_shift(high_multiply(square, square), 2) + high_multiply(square, x)
    series = x + rounding_shift(high_multiply(higher, _q31(1 / 3)) + square, 1)
    result = _q31(math.exp(-1 / 8)) + high_multiply(_q31(math.exp(-1 / 8)), series)
    for exponent in range(-2, min(5, integer_bits)):
        has_bit = (within - values) & (1 << (point + exponent))
        result = np.where(has_bit, high_multiply(result, _q31(math.exp(-(2.0**exponent)))), result)
    if integer_bits > 5:
        result = np.where(values < -(1 << (point + 5)), 0, result)
    return np.where(values == 0, _ONE, result)


def fixed_reciprocal(fraction: Array) -> Array:
    """`1 / (1 + fraction)` in Q31 for a Q31 fraction in [0, 1), by three Newton steps in Q29."""
    half = (fraction + _ONE + 1) >> 1
    estimate = round(48 / 17 * 2**29) + high_multiply(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate = estimate + saturating_shift(
            high_multiply(estimate, 2**29 - high_multiply(half, estimate)), 2
        )
    return saturating_shift(estimate, 1)


@dataclass(frozen=True)
class Softmax(Op):
    """Softmax of `beta * x` over the last axis, or its logarithm. The quantized form takes int8."""

    beta: float = 1.0
    log: bool = False

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(inputs[0].rank > 0 and inputs[0].shape[-1] > 0, "its input has no last axis")
        return (inputs[0].shape,)

    def grid(self, inputs: Sequence[Tensor]) -> Grid | None:
        return PROBABILITY_GRIDS.get(inputs[0].dtype)

    def kind(self, node: Node) -> str:
        return "log_softmax" if self.log else "softmax"

    def check(self, node: Node) -> None:
        source, output = node.input, node.output
        if source.dtype == FLOAT32:
            require(output.dtype == FLOAT32, "its output is not float")
            return
        require(
            source.dtype == INT8 and source.grid is not None and not self.log, "it has no such integer form"
        )
        require(1 < self.beta * source.scale * 2**26 < math.inf, "its beta or its input scale is too small")
        grid = PROBABILITY_GRIDS.get(output.dtype)
        require(grid is not None and output.grid == grid, "its output's grid does not span exactly 0 to 1")

    def exponentials(self, node: Node) -> Array:
        """The Q31 exponential for each of the 256 distances below a row's maximum."""
        multiplier, shift = split_multiplier(min(self.beta * node.input.scale * 2**26, _ONE))
        distances = np.arange(256)
        near = distances <= (31 << 26) >> shift
        return np.where(near, fixed_exp(rescale(-distances * near, multiplier, shift), 5), 0)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if node.input.dtype == FLOAT32:
            scaled = values[0] * np.float32(self.beta)
            below = scaled - scaled.max(-1, keepdims=True)
            total = np.exp(below).sum(-1, keepdims=True)
            return (below - np.log(total) if self.log else np.exp(below) / total,)
        stored = values[0].astype(np.int64)
        exponentials = self.exponentials(node)[stored.max(-1, keepdims=True) - stored]
        total = np.minimum(rounding_shift(exponentials, SUM_INTEGER_BITS).sum(-1, keepdims=True), 2**32 - 1)
        headroom = 32 - np.frexp(total)[1].astype(np.int64)
        reciprocal = fixed_reciprocal((total << headroom) - 2**31)
        shift = SUM_INTEGER_BITS - headroom + 31 - node.output.bits
        low, high = node.output.limits
        return (np.minimum(rounding_shift(high_multiply(reciprocal, exponentials), shift) + low, high),)
