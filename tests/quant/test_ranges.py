import numpy as np
import pytest

from planish.data import open_samples
from planish.quant import QuantizeOptions, profile_graph
from planish.quant.grids import Range, activation_grid
from planish.quant.options import Scheme
from planish.quant.ranges import choose_range
from tests.support.calibration import Layers, node_named, rounded

METHODS = ("minmax", "mean-minmax", "percentile", "mse", "kl")


def range_of(values, method, **options):
    net = Layers((1, values.shape[1]))
    graph = net.graph(net.clip(net.x))
    profile = profile_graph(graph, open_samples(values, graph))
    return choose_range(profile.tensors["x"], len(values), method, QuantizeOptions(**options))


def heavy_tailed():
    return np.random.default_rng(0).laplace(size=(20, 50_000)).astype(np.float32)


def squared_error(values, span, options):
    grid = activation_grid(span, options)
    steps = np.clip(np.rint(values / grid.scale), -128 - grid.zero_point, 127 - grid.zero_point)
    return np.mean((steps * grid.scale - values) ** 2)


def test_extremes_their_mean_and_percentiles_are_numpys():
    values = heavy_tailed()
    expected = {
        "minmax": (values.min(), values.max()),
        "mean-minmax": (values.min(axis=1).mean(), values.max(axis=1).mean()),
        "percentile": np.percentile(values, [0.001, 99.999]),
    }
    for method, bounds in expected.items():
        span = range_of(values, method)
        np.testing.assert_allclose([span.low, span.high], bounds, rtol=0.01)


@pytest.mark.parametrize("scheme", Scheme)
def test_mse_is_as_good_as_a_search_over_the_values_themselves(scheme):
    values, options = heavy_tailed()[:4], QuantizeOptions(scheme=scheme)
    errors = [squared_error(values, Range.of(values) * part, options) for part in np.linspace(0.4, 1, 13)]
    assert squared_error(values, range_of(values, "mse", scheme=scheme), options) < 1.03 * min(errors)


def test_mse_finds_the_grid_that_pixels_already_lie_on():
    pixels = np.random.default_rng(0).binomial(255, 0.3, (4, 5000)).astype(np.float32)
    pixels[0, 0] = 255
    assert range_of(pixels, "mse") == Range(0, 255)


def test_kl_drops_an_outlier_and_is_not_drawn_to_the_zeros_of_a_relu():
    values = np.maximum(np.random.default_rng(0).normal(size=(20, 10_000)), 0)
    values[0, 0] = 30
    assert 2.5 < range_of(values, "kl").high < 10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, -3, 1e-30, 1e30])
def test_a_constant_tensor_keeps_its_value(method, value):
    span = range_of(np.full((3, 4), value, np.float32), method)
    assert span.magnitude == pytest.approx(abs(value), rel=0.01, abs=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_an_output_that_is_almost_all_background_keeps_its_rare_peak(method):
    net = Layers((1, 50_000, 1))
    graph, values = net.graph(net.dense(net.x, 1)), heavy_tailed()[..., None]
    steps = (
        node_named(rounded(graph, open_samples(values, graph), ranges=ranges), "dense").output.scale
        for ranges in (method, "minmax")
    )
    assert len(set(steps)) == 1


def test_pixels_midway_between_two_levels_all_round_toward_zero():
    grid = activation_grid(Range(-1, 1), QuantizeOptions())
    pixels = np.arange(256, dtype=np.float32)
    levels = np.rint((pixels - 127.5) / 127.5 / np.float32(grid.scale))
    np.testing.assert_array_equal(levels, np.trunc(pixels - 127.5))
