from dataclasses import replace

import numpy as np
import pytest

from planish.errors import PlanishError
from planish.ir.arithmetic import Clamp
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.movement import Concat, Pad, Slice
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.unary import Function, Unary
from planish.ir.ops.window import Window
from planish.ir.tensor import Tensor
from planish.ir.verifier import verify
from planish.quant import equalize_graph
from tests.support.calibration import (
    RELU,
    RELU6,
    Layers,
    floats,
    node_named,
    normal_samples,
    outputs,
    rounded,
    snr,
)
from tests.support.graphs import assert_same_function, random_graph

SHAPE = (1, 6, 6, 8)


def pair(between=lambda net, x: x, clamp=RELU, **second):
    net = Layers(SHAPE)
    first = net.layer(net.x, 8, clamp, gains=net.uneven(8), name="first")
    return net.graph(net.layer(between(net, first), second.pop("channels", 8), name="second", **second))


def equalized(graph, samples=None, **options):
    result = equalize_graph(graph, samples, **options)
    assert_same_function(graph, verify(result.graph))
    return result


def rows(graph, name):
    weights = node_named(graph, name).inputs[1].data
    return np.abs(weights).reshape(len(weights), -1).max(axis=1)


def columns(graph, name):
    node = node_named(graph, name)
    weights = np.abs(node.inputs[1].data)
    groups = np.split(weights, node.input.shape[-1] // weights.shape[-1])
    return np.concatenate([group.reshape(-1, weights.shape[-1]).max(axis=0) for group in groups])


CROSSED = {
    "nothing": lambda net, x: x,
    "relu6": lambda net, x: net.clip(x, 0, 6),
    "prelu": lambda net, x: net.binary(Combine.PRELU, x, floats(np.linspace(-0.5, 2, 8))),
    "leaky_relu": lambda net, x: net.add(Unary(Function.LEAKY_RELU, 0.1), x, name="leaky"),
    "max_pool": lambda net, x: net.add(Pool(Fold.MAX, Window((2, 2)), RELU6), x, name="pool"),
    "average_pool": lambda net, x: net.add(Pool(Fold.MEAN, Window((2, 2))), x, name="pool"),
    "mean": lambda net, x: net.reshape(net.add(Reduce(Fold.MEAN, (1, 2)), x, name="mean"), (1, 8)),
    "pad": lambda net, x: net.add(Pad(((0, 0), (1, 2), (0, 1), (0, 0))), x, name="pad"),
    "gate": lambda net, x: net.binary(Combine.MUL, x, net.function(net.x, Function.SIGMOID)),
}


@pytest.mark.parametrize("between", CROSSED.values(), ids=CROSSED)
def test_neighbouring_ranges_come_to_agree(between):
    graph = equalized(pair(between, Clamp())).graph
    np.testing.assert_allclose(rows(graph, "first"), columns(graph, "second"), rtol=0.01)


@pytest.mark.parametrize("second", [{"groups": 8, "channels": 16}, {"groups": 2}, {"groups": 8}], ids=str)
def test_each_input_channel_scales_only_its_groups_filters(second):
    graph = equalized(pair(size=3, **second)).graph
    np.testing.assert_allclose(rows(graph, "first"), columns(graph, "second"), rtol=0.01)


def test_relu6_stays_a_bound_with_activations_past_6():
    graph = pair(clamp=RELU6)
    samples, result = normal_samples(graph, scale=10), equalized(graph).graph
    assert np.isfinite(node_named(result, "first").op.clamp.high).all()
    assert snr(graph, pair(clamp=RELU), samples) < 0 < 100 < snr(graph, result, samples)


@pytest.mark.parametrize("function", [Function.SIGMOID, Function.TANH, Function.HARD_SWISH])
def test_a_pair_with_a_curve_between_is_left_alone_and_says_why(function):
    result = equalized(pair(lambda net, x: net.function(x, function)))
    assert not result.factors
    assert function in result.left_alone["first"]


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.clip(x, -1, 1),
        lambda net, x: net.binary(Combine.ADD, x, 1),
        lambda net, x: net.binary(Combine.MUL, x, x),
        lambda net, x: net.binary(Combine.MUL, x, net.clip(x)),
        lambda net, x: net.binary(Combine.ADD, x, net.x),
        lambda net, x: net.add(Reduce(Fold.MAX, (3,)), x, name="max"),
        lambda net, x: net.add(Pad(((0, 0), (1, 1), (0, 0), (0, 0)), value=1), x, name="pad"),
        lambda net, x: net.reshape(x, (1, 6, 8, 6)),
    ],
)
def test_what_does_not_commute_with_a_scale_is_left_alone(between):
    assert "first" in equalized(pair(between)).left_alone


def test_a_long_chain_settles_within_the_tolerance():
    net = Layers(SHAPE)
    x = net.x
    for index in range(6):
        x = net.layer(
            x, 8, RELU, size=3, groups=8 if index % 2 else 1, gains=net.uneven(8, 5), name=f"l{index}"
        )
    graph = equalized(net.graph(x), tolerance=0.001).graph
    for index in range(5):
        np.testing.assert_allclose(rows(graph, f"l{index}"), columns(graph, f"l{index + 1}"), rtol=0.0011)


def test_a_residual_region_scales_as_a_whole():
    net = Layers(SHAPE)
    stem = net.layer(net.x, 8, RELU, gains=net.uneven(8), name="stem")
    branch = net.layer(net.layer(stem, 4, RELU, name="squeeze"), 8, name="expand")
    result = equalized(net.graph(net.layer(net.binary(Combine.ADD, stem, branch), 3, name="head")))
    written = np.maximum(rows(result.graph, "stem"), rows(result.graph, "expand"))
    read = np.maximum(columns(result.graph, "squeeze"), columns(result.graph, "head"))
    np.testing.assert_allclose(written, read, rtol=0.01)
    assert list(result.left_alone) == ["head"]


def test_a_concat_a_slice_and_a_flatten_carry_each_channels_factor():
    net = Layers(SHAPE)
    parts = [net.layer(net.x, 4, RELU, gains=net.uneven(4), name=name) for name in ("left", "right")]
    joined = net.add(Concat(3), parts[0], net.x, parts[1], name="concat")
    backwards = net.add(
        Slice.of(joined.shape, [slice(None)] * 3 + [slice(None, None, -1)]), joined, name="flip"
    )
    graph = equalized(net.graph(net.layer(net.reshape(backwards, (1, 36 * 16)), 5, name="head"))).graph
    read = columns(graph, "head").reshape(36, 16).max(axis=0)[::-1]
    np.testing.assert_allclose([rows(graph, "left"), rows(graph, "right")], [read[:4], read[12:]], rtol=0.01)


def test_a_layer_that_is_also_an_output_is_left_alone():
    net = Layers(SHAPE)
    first = net.layer(net.x, 8, RELU, gains=net.uneven(8), name="first")
    assert "output" in equalized(net.graph(net.layer(first, 2), first)).left_alone["first"]


@pytest.mark.parametrize("gain", [0, 1e-38])
@pytest.mark.parametrize("bias", [0, 1])
def test_a_filter_of_zeros_leaves_finite_weights(gain, bias):
    net = Layers(SHAPE)
    graph = net.graph(net.layer(net.layer(net.x, 3, RELU, gains=[gain, 1, 50], bias=bias), 2))
    for samples in (None, normal_samples(graph)):
        nodes = equalized(graph, samples).graph.nodes
        assert all(np.isfinite(constant.data).all() for node in nodes for constant in node.inputs[1:])


@pytest.mark.parametrize(
    "build", [lambda net: net.layer(net.x, 2), lambda net: net.clip(net.x), lambda net: net.x]
)
def test_one_layer_or_none_changes_nothing(build):
    net = Layers(SHAPE)
    assert not equalized(net.graph(build(net))).factors


def test_per_layer_uses_one_factor_for_each_layer():
    graph = pair()
    result = equalized(graph, per="layer").graph
    assert np.ptp(rows(result, "first") / rows(graph, "first")) < 1e-6
    assert rows(result, "first").max() == pytest.approx(columns(result, "second").max(), rel=0.01)


def test_samples_keep_a_channel_with_a_large_bias_from_growing():
    net = Layers(SHAPE)
    first = net.layer(net.x, 4, RELU, gains=[1e-4, 1, 1, 1], bias=3, name="first")
    graph = net.graph(net.layer(first, 4))
    blind, seeing = (
        equalized(graph, samples).factors["first"][0] for samples in (None, normal_samples(graph))
    )
    assert seeing < 3 < 30 < blind


def test_random_graphs_keep_their_function():
    scaled = 0
    for seed in range(80):
        inner, net = random_graph(seed, quantized=False, steps=5), Layers((1,), seed=seed)
        # A layer at each end gives every path a writer and a reader.
        x = Tensor("start", inner.inputs["x"].shape)
        first = net.producers[net.dense(x, x.shape[-1])]
        net.nodes[:] = [replace(first, outputs=(inner.inputs["x"],)), *inner.nodes]
        graph = net.finish({"x": x}, {"y0": net.dense(inner.outputs["y0"], 3)})
        scaled += bool(equalized(graph, per="layer" if seed % 4 == 0 else "channel").factors)
    assert scaled >= 15


def test_equalizing_rescues_one_scale_per_tensor():
    net = Layers(SHAPE)
    gains = net.uneven(8)
    wide = net.layer(net.x, 8, RELU, gains=gains)
    graph = net.graph(net.layer(net.layer(wide, 8, RELU, size=3, groups=8, gains=1 / gains, bias=0), 4))
    plain, balanced = (rounded(graph, granularity="tensor", equalize=choice) for choice in ("off", "auto"))
    assert snr(graph, plain) < 10 < 28 < snr(graph, balanced)
    assert np.isfinite(outputs(balanced, normal_samples(graph))).all()


@pytest.mark.parametrize("options", [{"per": "row"}, {"tolerance": 0}, {"tolerance": float("nan")}])
def test_bad_options_are_refused(options):
    with pytest.raises(PlanishError, match=next(iter(options))):
        equalize_graph(pair(), **options)
