import itertools

import numpy as np
import pytest

from planish.data import open_samples
from planish.ir.arithmetic import Clamp
from planish.ir.graph import State
from planish.ir.ops.dot import Dense, MatMul
from planish.ir.ops.elementwise import Binary, Combine, Select
from planish.ir.ops.movement import Concat, Gather, Pad, Slice
from planish.ir.ops.reduce import ArgReduce, Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Function
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, INT8, INT16, INT32, Tensor
from planish.quant.options import Granularity, Scheme
from tests.support.calibration import (
    RELU,
    Layers,
    floats,
    kinds,
    node_named,
    normal_samples,
    outputs,
    rounded,
    snr,
)
from tests.support.graphs import Network, random_graph

SHAPE = (1, 6, 6, 4)


def between_layers(build):
    net = Layers(SHAPE)
    return net.graph(net.layer(build(net, net.layer(net.x, 4, gains=2, name="first")), 3, name="last"))


def inner_kinds(graph):
    found = kinds(graph)
    assert (found[:2], found[-2:]) == (["quantize", "conv"], ["conv", "dequantize"])
    return found[2:-2]


def tanh_gelu(net, x):
    cube = net.binary(Combine.MUL, net.binary(Combine.POW, x, 3), 0.044715)
    gate = net.function(net.binary(Combine.MUL, net.binary(Combine.ADD, x, cube), 0.79788), Function.TANH)
    return net.binary(Combine.MUL, net.binary(Combine.MUL, x, 0.5), net.binary(Combine.ADD, gate, 1))


def leaky_select(net, x):
    negative = net.add(Binary(Combine.LESS), x, floats(0), name="less")
    return net.add(Select(), negative, net.binary(Combine.DIV, x, 5), x, name="where")


def attention(net, x):
    rows = net.reshape(x, (36, 4))
    scores = net.add(MatMul(), rows, net.transpose(rows, (1, 0)), name="scores")
    mixed = net.add(MatMul(), net.add(Softmax(0.2), scores, name="softmax"), rows, name="mix")
    return net.reshape(mixed, SHAPE)


INTEGER = {
    "silu": (lambda net, x: net.binary(Combine.MUL, x, net.function(x, Function.SIGMOID)), ["table"]),
    "gelu": (tanh_gelu, ["table"]),
    "select": (leaky_select, ["table"]),
    "hard_swish": (lambda net, x: net.function(x, Function.HARD_SWISH), ["hard_swish"]),
    "clip": (lambda net, x: net.clip(x, -1, 2), ["clip"]),
    "scale": (lambda net, x: net.binary(Combine.MUL, x, floats([1, 2, -1, 0.5])), ["mul"]),
    "sum": (lambda net, x: net.add(Reduce(Fold.SUM, (1,)), x, name="sum"), ["reduce_sum"]),
    "pad": (lambda net, x: net.add(Pad(((0, 0), (1, 1), (0, 0), (0, 0)), value=12), x, name="pad"), ["pad"]),
    "concat": (lambda net, x: net.add(Concat(3), x, net.layer(net.x, 2), name="join"), ["conv", "concat"]),
    "prelu": (
        lambda net, x: net.binary(Combine.PRELU, x, floats([0, 0.2, -0.5, 0.3])),
        ["mul", "requantize", "max"],
    ),
}


@pytest.mark.parametrize(("build", "expected"), INTEGER.values(), ids=INTEGER)
def test_layers_take_their_integer_form(build, expected):
    graph = between_layers(build)
    narrow, wide = rounded(graph), rounded(graph, activation_bits=16)
    assert inner_kinds(narrow) == expected
    assert {node.output.dtype for node in wide.nodes[:-1]} == {INT16}
    assert snr(graph, narrow) > 29
    assert snr(graph, wide) > 40


def test_attention_is_integer_throughout():
    graph = between_layers(attention)
    assert "dequantize" not in inner_kinds(rounded(graph))
    assert snr(graph, rounded(graph)) > 22


def test_a_layer_without_an_integer_form_stays_float():
    graph = between_layers(lambda net, x: net.add(Softmax(log=True), x, name="log"))
    assert inner_kinds(rounded(graph)) == ["dequantize", "log_softmax", "quantize"]
    assert snr(graph, rounded(graph)) > 30


def test_keep_float_leaves_just_that_layer_float():
    graph = between_layers(lambda net, x: net.layer(x, 4, RELU, name="middle"))
    assert inner_kinds(rounded(graph, keep_float=["middle"])) == ["dequantize", "conv", "quantize"]
    assert kinds(rounded(graph, keep_float=["kind:conv"])) == kinds(graph)


def test_a_table_spends_no_levels_where_its_function_is_flat():
    net = Layers((1, 4))
    graph = net.graph(net.function(net.layer(net.x, 16, gains=40, name="wide"), Function.TANH))
    assert node_named(rounded(graph), "wide").output.scale < 8 / 255


def test_inputs_are_quantized_first_and_outputs_dequantized_last():
    net = Network((1, 3, 5, 5))
    found = kinds(rounded(net.graph(net.conv(net.x, 4))))
    assert found == ["quantize", "transpose", "conv", "transpose", "dequantize"]


@pytest.mark.parametrize(("scheme", "granularity"), list(itertools.product(Scheme, Granularity)))
def test_each_scheme_gives_its_kind_of_grid_and_keeps_the_relu(scheme, granularity):
    net = Layers(SHAPE)
    graph = net.graph(net.layer(net.x, 4, RELU, size=3))
    quantized = rounded(graph, scheme=scheme, granularity=granularity)
    node = node_named(quantized, "layer")
    scales = [node.input.scale, node.output.scale, *node.inputs[1].grid.scales]
    assert len(scales) == (6 if granularity == "channel" else 3)
    assert (node.input.zero_point == 0) or scheme == "asymmetric"
    assert node.output.zero_point == (-128 if scheme in ("asymmetric", "symmetric-unsigned") else 0)
    assert np.all(np.frexp(scales)[0] == 0.5) == (scheme == "power-of-two")
    assert outputs(quantized, normal_samples(graph)).min() == 0
    assert snr(graph, quantized) > 29


def test_weights_take_their_layers_width():
    graph = between_layers(lambda net, x: net.layer(x, 4, name="middle"))
    quantized = rounded(graph, weight_bits=3, layer_bits={"last": 8, "kind:conv": 4, "middle": 2})
    weights = [node_named(quantized, name).inputs[1] for name in ("first", "middle", "last")]
    assert [tensor.bits for tensor in weights] == [4, 2, 8]
    assert [np.abs(tensor.data).max() for tensor in weights] == [8, 2, 127]


@pytest.mark.parametrize("granularity", Granularity)
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("gains", [[0, 1, 1], [1e-12, 1, 1], 0, 1e-12])
def test_a_channel_with_no_weights_to_speak_of_gives_its_bias(gains, bits, granularity):
    net = Layers((1, 5))
    graph = net.graph(net.layer(net.x, 3, gains=gains, bias=[2.5, -1, 0]))
    quantized = rounded(graph, activation_bits=bits, granularity=granularity)
    step = node_named(quantized, "layer").output.scale
    np.testing.assert_allclose(outputs(quantized, normal_samples(graph))[..., 0], 2.5, atol=1.1 * step)


def test_a_very_long_sum_cannot_overflow():
    net = Layers((1, 100_000))
    graph = net.graph(net.add(Dense(), net.x, floats(np.ones((1, 100_000))), floats([0]), name="sum"))
    samples = open_samples(np.float32([[1], [0.5], [0]]).repeat(100_000, axis=1), graph)
    assert snr(graph, rounded(graph, samples), samples) > 35


@pytest.mark.parametrize("bits", [8, 16])
def test_a_layer_that_calibration_never_saw_active_saturates_and_does_not_wrap(bits):
    net = Layers((1, 1))
    graph = net.graph(
        net.add(Dense(clamp=RELU), net.x, floats([[1e6], [1e-9]]), floats([-1e6, 0]), name="rare")
    )
    quantized = rounded(
        graph, open_samples(np.float32([[-2], [1]]), graph), activation_bits=bits, scheme="symmetric"
    )
    assert outputs(quantized, open_samples(np.float32([[2]]), graph))[0, 0, 0] > 0


def test_padding_stands_for_zero_when_the_zero_point_is_minus_128():
    net = Layers(SHAPE)
    window = Window((3, 3), padding=((1, 1), (1, 1)))
    graph = net.graph(
        net.layer(net.x, 4, size=3),
        net.add(Pool(Fold.MEAN, window, counted=window.padding), net.x, name="pool"),
    )
    samples = open_samples(np.random.default_rng(0).uniform(0.5, 1, (8, *SHAPE)), graph)
    quantized = rounded(graph, samples)
    assert quantized.nodes[0].output.zero_point == -128
    for name in graph.outputs:
        assert snr(graph, quantized, samples, name, np.s_[:, :, 0]) > 35


def test_scores_survive_a_concat_with_boxes():
    net = Layers(SHAPE)
    boxes, scores = net.layer(net.x, 4, gains=200), net.function(net.layer(net.x, 2), Function.SIGMOID)
    graph = net.graph(net.reshape(net.add(Concat(3), boxes, scores, name="join"), (36, 6)))
    quantized = rounded(graph)
    assert snr(graph, quantized, part=np.s_[..., 4:]) > 35
    assert snr(graph, quantized, part=np.s_[..., :4]) > 30


def test_a_tensor_keeps_its_grid_for_other_readers_when_a_concat_is_much_wider():
    net = Layers(SHAPE)
    small = net.layer(net.x, 4)
    joined = net.add(Concat(3), small, net.layer(net.x, 4, gains=100), name="join")
    graph = net.graph(net.layer(small, 2), net.layer(joined, 2))
    assert snr(graph, rounded(graph, equalize="off")) > 30


def test_a_shared_constant_is_right_for_each_reader():
    net = Layers((1, 4))
    weights, bias = floats(net.random.normal(size=(4, 4))), floats([3, -2, 1, 4])
    first = net.add(Dense(), net.x, weights, bias, name="first")
    second = net.add(Dense(), net.binary(Combine.MUL, first, 0.01), weights, bias, name="second")
    graph = net.graph(second, net.binary(Combine.MAX, first, bias), net.binary(Combine.ADD, first, bias))
    quantized = rounded(graph, layer_bits={"second": 4}, equalize="off")
    assert min(snr(graph, quantized, name=name) for name in graph.outputs) > 30


def test_embeddings_that_calibration_never_met_are_not_clipped():
    net, token = Layers((1,)), Tensor("token", (1,), INT32)
    rows = net.add(Gather(0), floats([[1, 0.5], [-4, 6]]), token, name="embedding")
    graph = net.finish({"token": token}, {"y0": rows})
    quantized = rounded(graph, open_samples(np.int32([[0]]), graph))
    assert snr(graph, quantized, open_samples(np.int32([[1]]), graph)) > 40


@pytest.mark.parametrize(("classes", "gain", "dtype"), [(10, 8, INT8), (1000, 0.3, INT16)])
def test_a_final_softmax_keeps_the_winner_of_the_logits(classes, gain, dtype):
    net = Layers((1, 8))
    logits = net.layer(net.x, classes, gains=gain)
    graph = net.graph(net.add(Softmax(), logits, name="softmax"), logits)
    quantized, samples = rounded(graph), normal_samples(graph)
    assert node_named(quantized, "softmax").output.dtype == dtype
    np.testing.assert_array_equal(*(outputs(quantized, samples, name).argmax(-1) for name in graph.outputs))


def test_an_argmax_reads_the_integers():
    net = Layers((1, 8))
    graph = net.graph(net.add(ArgReduce(Fold.MAX, 1), net.layer(net.x, 5), name="best"))
    assert kinds(rounded(graph)) == ["quantize", "dense", "argmax"]


def test_a_cache_and_what_it_stores_share_one_grid():
    net, cache = Layers((1, 4)), Tensor("cache", (1, 8))
    window = net.add(Concat(1), cache, net.layer(net.x, 4, RELU), name="window")
    newest = net.add(Slice.along(window.shape, 1, 4, 12), window, name="newest")
    graph = net.finish(
        {"x": net.x}, {"y0": net.layer(window, 2)}, [State(cache, newest, np.ones((1, 8), FLOAT32))]
    )
    samples = normal_samples(graph, stream=True)
    quantized = rounded(graph, samples)
    assert quantized.states[0].current.dtype == INT8
    assert "requantize" not in kinds(quantized)
    assert snr(graph, quantized, samples) > 30


def test_a_state_that_a_float_layer_writes_stays_float():
    net, total = Layers((1, 4)), Tensor("total", (1, 4))
    summed = net.add(Binary(Combine.ADD, Clamp(-9, 9)), total, net.layer(net.x, 4), name="sum")
    graph = net.finish({"x": net.x}, {"y0": net.layer(total, 2)}, [State(total, summed)])
    assert rounded(graph, keep_float=["sum"]).states[0].current.dtype == FLOAT32


@pytest.mark.parametrize("bits", [8, 16])
def test_random_graphs_stay_near_their_float_form(bits):
    ratios = []
    for seed in range(60):
        graph = random_graph(seed, quantized=False)
        samples = normal_samples(graph, 4)
        if outputs(graph, samples).any():
            kept = [graph.nodes[seed % len(graph.nodes)].name] if seed % 3 == 0 else []
            ratios.append(snr(graph, rounded(graph, samples, activation_bits=bits, keep_float=kept), samples))
    assert min(ratios) > (15 if bits == 8 else 30)
