import itertools

import numpy as np

from planish.quant.fitting.rounding import Metric, best_scales, descend, try_scales

LIMITS = (-2, 1)


def problem(sets, outputs, terms):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(sets, 4 * terms, terms)).cumsum(axis=2) * random.uniform(0.5, 2, terms)
    return random.normal(size=(sets, outputs, terms)), inputs.mT @ inputs


def cost(errors, matrix):
    return ((errors @ matrix) * errors).sum(axis=2)


def test_the_reported_cost_is_the_true_one_and_beats_nearest_rounding():
    weights, matrix = problem(2, 5, 110)
    scales = np.broadcast_to([0.7, 1.0, 1.5], (2, 5, 3))
    costs, levels = try_scales(weights, scales, Metric.of(matrix), LIMITS)
    best = np.take_along_axis(scales, costs.argmin(axis=2, keepdims=True), 2)
    np.testing.assert_allclose(costs.min(axis=2), cost(weights - best * levels, matrix), rtol=1e-3)
    assert np.all(
        costs.min(axis=2) < cost(weights - best * np.clip(np.rint(weights / best), *LIMITS), matrix)
    )
    assert set(np.unique(levels)) == {-2, -1, 0, 1}


def test_after_descent_no_single_move_gains():
    weights, matrix = problem(3, 4, 12)
    levels = descend(
        weights, np.clip(np.rint(weights), *LIMITS).astype(np.float32), Metric.of(matrix), LIMITS
    )
    reached = cost(weights - levels, matrix)
    for move, sign in itertools.product(np.eye(12), (-1, 1)):
        assert np.all(cost(weights - np.clip(levels + sign * move, *LIMITS), matrix) >= reached * 0.9999)


def test_the_best_scale_of_exact_multiples_is_their_factor():
    weights, matrix = problem(1, 4, 12)
    levels = np.rint(weights)
    np.testing.assert_allclose(
        best_scales(0.3 * levels, levels, Metric.of(matrix), np.full((1, 4), 0.4)), 0.3, 1e-5
    )
