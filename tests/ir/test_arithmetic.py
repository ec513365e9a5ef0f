import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planish.ir import fixed_point
from planish.ir.arithmetic import Clamp, high_multiply, rescale, rounding_shift, split_multiplier
from planish.ir.tensor import INT8, Grid, Tensor

WORDS = st.integers(-(2**31), 2**31 - 1)


@given(st.floats(2**-31, 2**20))
def test_a_split_multiplier_is_the_nearest_31_bit_fraction(real):
    multiplier, shift = split_multiplier(real)
    assert 2**30 <= multiplier < 2**31
    assert abs(Fraction(real) * Fraction(2) ** (31 - shift) - multiplier) <= Fraction(1, 2)


def test_a_fraction_that_rounds_to_one_moves_the_shift_and_a_tiny_one_vanishes():
    assert split_multiplier(1 - 2**-40) == (2**30, 1)
    assert split_multiplier(2**-40) == (0, 0)


def test_the_product_rounds_ties_up_and_the_shift_away_from_zero():
    assert high_multiply([-3, -1, 1, 3], 2**30).tolist() == [-1, 0, 1, 2]
    assert rounding_shift([-3, -1, 1, 3], 1).tolist() == [-2, -1, 1, 2]
    assert high_multiply(-(2**31), -(2**31)) == 2**31 - 1


@given(WORDS, st.integers(2**30, 2**31 - 1), st.integers(0, 31))
def test_rescaling_rounds_twice(value, multiplier, shift):
    high = math.floor(Fraction(value * multiplier, 2**31) + Fraction(1, 2))
    expected = math.floor(Fraction(abs(high), 2**shift) + Fraction(1, 2))
    assert rescale(value, multiplier, -shift) == math.copysign(expected, high)


def test_a_clamp_lies_on_the_grid_and_within_the_type():
    tensor = Tensor("x", (2,), INT8, Grid.of(4.0, -100))
    low, high = Clamp(-math.inf, (6.0, 4000.0)).stored(tensor)
    assert (low, high.tolist()) == (-128, [-98, 127])


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "input_scale", "output_scale", "tolerance"),
    [
        (lambda x: fixed_point.fixed_exp(x, 5), np.exp, -31, 0, 2**26, 2**31, 1e-6),
        (fixed_point.fixed_reciprocal, lambda x: 1 / (1 + x), 0, 0.999, 2**31, 2**31, 1e-8),
        (fixed_point.fixed_log, np.log, 1, 4000, 2**19, 2**26, 1e-6),
        (fixed_point.fixed_sigmoid, lambda x: 1 / (1 + np.exp(-x)), -15, 15, 2**27, 2**31, 1e-6),
        (fixed_point.fixed_tanh, np.tanh, -15, 15, 2**27, 2**31, 1e-6),
        (fixed_point.sigmoid16, lambda x: 1 / (1 + np.exp(-x)), -12, 12, 3 * 4096, 2**15, 5e-5),
        (fixed_point.tanh16, np.tanh, -12, 12, 3 * 4096, 2**15, 5e-5),
    ],
)
def test_fixed_point_functions_follow_the_real_ones(
    function, exact, low, high, input_scale, output_scale, tolerance
):
    stored = np.rint(np.linspace(low, high, 4001) * input_scale).astype(np.int64)
    np.testing.assert_allclose(function(stored) / output_scale, exact(stored / input_scale), 0, tolerance)


def test_the_inverse_square_root_covers_every_magnitude():
    values = np.unique(np.geomspace(1, 2**31 - 1, 999).astype(np.int64))
    multiplier, shift = fixed_point.inverse_sqrt(values)
    np.testing.assert_allclose(multiplier * 2.0 ** (shift - 31), values**-0.5, 1e-4)
