import numpy as np
import pytest

from planish.formats.tflite import read_tflite
from planish.ir.arithmetic import Clamp
from planish.ir.interpreter import run
from planish.ir.ops.dot import Conv, Dense, Weighted
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.window import Window
from planish.ir.tensor import INT8, INT32, Grid, Tensor
from planish.passes.dead_channels import remove_dead_channels
from tests.support.environment import corpus
from tests.support.graphs import Network, assert_same_function
from tests.support.tflite_cases import random_model
from tests.support.tflite_oracle import Oracle, logits_name

PADDED = Window((3, 3), padding=((1, 1), (1, 1)))
RELU = Clamp(0.0)


def _layer(net, op, source, filters, *, biases=None, unread=()):
    """`biases` makes filters constant, by a bias that no input can outweigh or by having no weights."""
    shape = (
        (filters, *op.window.size, source.shape[3] // op.groups)
        if isinstance(op, Conv)
        else (filters, source.shape[-1])
    )
    weights, bias = net.random.integers(1, 100, shape) * net.random.choice([-1, 1], shape), np.zeros(filters)
    weights[..., list(unread)] = 0
    for channel, value in (biases or {}).items():
        weights[channel] *= abs(value) > 2**20
        bias[channel] = value
    scales = Grid.of(net.random.uniform(0.001, 0.002, filters))
    constants = Tensor.constant("w", weights, INT8, scales), Tensor.constant("b", bias, INT32)
    return net.add(op, source, *constants, name="layer", grid=net.new_grid())


def _filters_left(graph, multiple=1):
    pruned = remove_dead_channels(graph, multiple)
    assert_same_function(graph, pruned)
    return [node.output.shape[-1] for node in pruned.nodes if isinstance(node.op, Weighted)]


@pytest.fixture
def net():
    return Network((1, 5, 4, 3), quantized=True)


def test_constant_and_unread_channels_go_through_a_depthwise_layer(net):
    wide = _layer(net, Conv(clamp=RELU), net.x, 8, biases={0: -(2**30), 5: -(2**30)})
    filtered = _layer(net, Conv(PADDED, 8, clamp=Clamp(0.0, tuple(np.linspace(1, 2, 8)))), wide, 8)
    assert _filters_left(net.graph(_layer(net, Conv(), filtered, 4, unread=[2]))) == [5, 5, 4]


@pytest.mark.parametrize(("window", "left"), [(PADDED, 3), (Window((3, 3)), 2)])
def test_a_constant_other_than_zero_stays_where_padding_would_show_it(net, window, left):
    first = _layer(net, Conv(clamp=RELU), net.x, 4, biases={0: -(2**30), 1: 30000})
    assert _filters_left(net.graph(_layer(net, Conv(window), first, 2))) == [left, 2]


def test_a_residual_sum_loses_only_what_is_dead_on_both_sides(net):
    skip = _layer(net, Conv(), net.x, 5, biases={0: 9000, 1: 9000})
    branch = _layer(net, Conv(), skip, 5, biases={1: -7000, 2: -7000})
    total = net.binary(Combine.MUL, net.binary(Combine.ADD, skip, branch), net.constant((5,)))
    assert _filters_left(net.graph(_layer(net, Conv(), total, 2))) == [4, 4, 2]


def test_channels_are_followed_through_a_flatten(net):
    image = _layer(net, Conv(), net.x, 4, biases={3: 20000})
    assert _filters_left(net.graph(_layer(net, Dense(), net.reshape(image, (1, 80)), 3))) == [3, 3]


def test_an_output_keeps_its_channels(net):
    first = _layer(net, Conv(), net.x, 4, biases={0: 20000})
    graph = net.graph(first, _layer(net, Conv(), first, 2, biases={0: 1}))
    assert remove_dead_channels(graph) is graph


@pytest.mark.parametrize(("dead", "multiple", "left"), [(5, 4, 8), (5, 16, 10), (10, 1, 1), (10, 4, 4)])
def test_a_layer_keeps_a_multiple_but_never_grows_or_vanishes(net, dead, multiple, left):
    first = _layer(net, Conv(), net.x, 10, biases=dict.fromkeys(range(dead), 20000))
    assert _filters_left(net.graph(_layer(net, Conv(), first, 3)), multiple) == [left, 3]


def test_random_blocks_keep_their_bits():
    graph = read_tflite(random_model(["residual_block"] * 30))
    pruned = remove_dead_channels(graph)
    assert pruned.macs < 0.9 * graph.macs
    assert_same_function(graph, pruned)


def test_vww_halves_and_keeps_the_logits_of_tflite_micro():
    data = corpus("mlperf_tiny/vww_int8.tflite").read_bytes()
    logits = logits_name(data)
    pruned, oracle = remove_dead_channels(read_tflite(data, outputs=[logits])), Oracle(data, [logits])
    assert pruned.macs < 3_750_000
    for image in np.load(corpus("data/vww_eval.npz"))["x"][:5]:
        inputs = {oracle.inputs[0]: (image[None] - 128.0).astype(np.int8)}
        np.testing.assert_array_equal(run(pruned, inputs)[logits], oracle.run(inputs)[logits])
