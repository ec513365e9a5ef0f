import numpy as np
import pytest

from planish import passes
from planish.ir.arithmetic import Clamp
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.movement import Broadcast, Concat, Gather, Pad, Slice
from planish.ir.ops.reduce import Fold, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Dequantize, Function, Quantize, Unary
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, INT8, INT32, Tensor
from planish.passes import simplify
from tests.support.graphs import Network, assert_same_function, random_graph

IMAGE = (1, 3, 6, 5)
BORDER = ((0, 0), (0, 0), (1, 2), (0, 1))
both = pytest.mark.parametrize("quantized", [False, True], ids=["float", "int8"])


def simplified(network, *outputs):
    graph = network.graph(*outputs)
    result = simplify(graph)
    assert_same_function(graph, result)
    assert simplify(result) is result
    return result


def kinds(network, *outputs):
    return " ".join(node.kind for node in simplified(network, *outputs).nodes)


@both
def test_random_graphs_keep_their_function_and_settle(quantized):
    for seed in range(120):
        graph = random_graph(seed, quantized=quantized)
        result = simplify(graph)
        assert_same_function(graph, result)
        assert simplify(result) is result, seed


def test_constants_fold_and_integers_divide_toward_zero():
    net = Network((1,))
    left, right = (Tensor.constant("c", v, INT32) for v in ([8, -8, 7, -7], [-3, 3, -2, 2]))
    graph = simplified(net, net.add(Binary(Combine.DIV), left, right, name="div"))
    assert graph.outputs["y0"].data.tolist() == [-2, -2, -3, -3]


def test_a_large_broadcast_does_not_become_a_constant():
    net = Network((1,))
    assert kinds(net, net.add(Broadcast((512, 512)), net.constant((1,)), name="fill")) == "broadcast"


def test_batch_norm_and_relu6_fold_into_the_convolution_which_keeps_its_name():
    net = Network(IMAGE)
    y = net.conv(net.x, 4, name="stem")
    for function in (Combine.SUB, Combine.DIV, Combine.MUL, Combine.ADD):
        y = net.binary(function, y, net.constant((4, 1, 1)))
    _, conv, _ = simplified(net, net.clip(y, 0.0, 6.0)).nodes
    assert (conv.name, conv.op.clamp) == ("stem", Clamp(0, 6))


def test_nothing_folds_into_a_layer_that_another_node_reads_or_past_its_clamp():
    net = Network((1, 4))
    y = net.dense(net.x, 3)
    assert kinds(net, net.binary(Combine.MUL, y, 2), y) == "dense mul"
    assert kinds(net, net.binary(Combine.ADD, net.clip(y), 2)) == "dense add"


def test_a_scalar_factor_folds_into_the_next_layer():
    net = Network((1, 4))
    assert kinds(net, net.dense(net.binary(Combine.DIV, net.x, 255), 3)) == "dense"


def test_a_normalization_that_follows_no_layer_becomes_one_product_and_one_sum():
    net = Network((2, 4))
    y = net.x
    for function in (Combine.SUB, Combine.DIV, Combine.MUL, Combine.ADD):
        y = net.binary(function, y, net.constant((4,)))
    assert kinds(net, net.clip(y)) == "mul add"


@both
def test_dense_weights_are_permuted_to_make_a_channels_last_image(quantized):
    net = Network((1, 5), quantized=quantized)
    y = net.conv(net.clip(net.reshape(net.dense(net.x, 24), (1, 2, 3, 4))), 1)
    assert kinds(net, y) == "dense reshape conv reshape"


def test_a_slice_reads_past_slices_and_joins():
    net = Network((2, 8))
    joined = net.add(Concat(1), net.function(net.x), net.x, name="join")
    backwards = net.add(Slice.of(joined.shape, [slice(None), slice(None, None, -2)]), joined, name="reverse")
    assert kinds(net, net.add(Slice.along(backwards.shape, 1, 1, 4), backwards, name="inside")) == "slice"
    across = net.add(Slice.along(backwards.shape, 1, 1, 5), backwards, name="across")
    assert kinds(net, across) == "tanh concat slice"


def test_bounds_by_channel_become_the_clamp():
    net = Network(IMAGE)
    bounds = Tensor.constant("bounds", [[[0.5]], [[1]], [[2]]], FLOAT32)
    y = net.binary(Combine.MIN, net.binary(Combine.MAX, net.conv(net.x, 3), 0), bounds)
    assert simplified(net, y).nodes[1].op.clamp == Clamp(0, (0.5, 1, 2))


def test_clamps_that_do_not_overlap_stay_apart():
    net = Network((1, 4))
    assert kinds(net, net.clip(net.clip(net.x, 0.0, 1.0), 2.0, 3.0)) == "clip clip"


@both
def test_zero_padding_fuses_into_convolutions_and_mean_pools(quantized):
    net = Network(IMAGE, quantized=quantized)
    padded = net.add(Pad(BORDER), net.x, name="pad")
    assert kinds(net, net.conv(padded, 4, 3)) == "transpose conv transpose"
    window = Window((4, 3), padding=((1, 0), (1, 1)))
    assert kinds(net, net.pool(padded, Fold.MEAN, window)) == "transpose average_pool transpose"


@both
def test_other_padding_stays(quantized):
    net = Network(IMAGE, quantized=quantized)
    assert "pad" in kinds(net, net.conv(net.add(Pad(BORDER, value=1.0), net.x, name="pad"), 4, 3))


@both
def test_a_max_pool_takes_over_zero_padding_only_behind_a_relu(quantized):
    net = Network(IMAGE, quantized=quantized)

    def pooled(x, size):
        return kinds(net, net.pool(net.add(Pad(BORDER), x, name="pad"), Fold.MAX, Window((size, size))))

    assert "pad" not in pooled(net.clip(net.x), 3)
    assert "pad" in pooled(net.x, 3)
    assert "pad" in pooled(net.clip(net.x), 2), "its last window would hold only padding"


@both
def test_transposes_cancel_across_branches_joins_and_gates(quantized):
    net = Network(IMAGE, quantized=quantized)
    y = net.conv(net.function(net.x), 4)
    gate = net.function(net.conv(net.add(Reduce(Fold.MEAN, (2, 3)), y, name="mean"), 4))
    y = net.binary(Combine.ADD, net.binary(Combine.MUL, y, gate), net.conv(y, 4))
    y = net.add(Concat(1), y, net.add(Slice.along(y.shape, 1, 1, 3), y, name="slice"), name="join")
    y = net.add(Gather(2), y, Tensor.constant("rows", [0, 0, 1, 1], INT32), name="resize")
    y = net.transpose(net.add(Softmax(), net.transpose(y, (0, 3, 2, 1)), name="softmax"), (0, 3, 2, 1))
    found = kinds(net, net.conv(y, 1)).split()
    assert [index for index, kind in enumerate(found) if kind == "transpose"] == [0]
    assert found.count("reshape") == 1


@both
def test_one_dimensional_layers_run_without_views_between_them(quantized):
    net = Network((1, 3, 9), quantized=quantized)
    y = net.clip(net.conv(net.x, 4, 2))
    y = net.conv(net.binary(Combine.ADD, y, net.conv(y, 4)), 2)
    assert " conv conv add conv " in kinds(net, y)


@both
def test_dense_weights_are_permuted_to_match_a_flattened_image(quantized):
    net = Network((1, 2, 4, 5), quantized=quantized)
    y = net.dense(net.reshape(net.function(net.conv(net.x, 3)), (1, 60)), 7)
    assert kinds(net, y) == "transpose conv tanh reshape dense"


def test_a_transpose_that_mixes_rows_stays_ahead_of_a_dense_layer():
    net = Network((4, 4))
    assert kinds(net, net.dense(net.transpose(net.x, (1, 0)), 3)) == "transpose dense"


def test_a_channel_shuffle_takes_one_transpose():
    net = Network(IMAGE)
    y = net.transpose(net.reshape(net.conv(net.x, 6), (1, 2, 3, 6, 5)), (0, 2, 1, 3, 4))
    y = net.conv(net.reshape(y, (1, 6, 6, 5)), 1)
    assert kinds(net, y) == "transpose conv reshape transpose reshape conv reshape"


def test_a_global_average_pool_becomes_a_mean_only_in_float():
    for quantized, kind in ((False, "mean"), (True, "average_pool")):
        net = Network(IMAGE, quantized=quantized)
        assert kind in kinds(net, net.pool(net.conv(net.x, 2), Fold.MEAN, Window(IMAGE[2:]))).split()


def test_equal_nodes_are_computed_once():
    net = Network((1, 4))
    outputs = [net.function(net.binary(Combine.ADD, net.x, term)) for term in (1, 1, 2)]
    assert kinds(net, *outputs) == "add tanh add tanh"


def test_int8_functions_compose_into_one_table():
    net = Network((4, 256), quantized=True)
    swish = net.binary(Combine.MUL, net.x, net.function(net.x, Function.SIGMOID))
    real = net.add(Unary(Function.EXP), net.add(Dequantize(), net.function(swish), name="real"), name="exp")
    assert kinds(net, net.add(Quantize(), real, name="q", dtype=INT8, grid=net.new_grid())) == "sigmoid"


def test_a_quantized_graph_keeps_the_rounding_of_its_float_layers():
    net = Network((1, 4))
    y = net.binary(Combine.MUL, net.dense(net.x, 3), 0.3)
    grid = Network((), quantized=True).x.grid
    assert kinds(net, net.add(Quantize(), y, name="q", dtype=INT8, grid=grid)) == "dense mul quantize"


def test_spelled_out_activations_are_recognised():
    net = Network((3, 40))
    x, mul, div = net.x, Combine.MUL, Combine.DIV
    gate = net.clip(net.binary(Combine.ADD, x, 3), 0.0, 6.0)
    assert kinds(net, net.binary(div, net.binary(mul, x, gate), 6)) == "hard_swish"
    assert kinds(net, net.binary(mul, net.binary(mul, gate, 0.16666667), x)) == "hard_swish"
    assert kinds(net, net.binary(div, gate, 6)) == "hard_sigmoid"
    assert kinds(net, net.binary(div, net.binary(mul, x, gate), 5)) == "add mul div"
    erf = net.binary(Combine.ADD, net.function(net.binary(div, x, np.sqrt(2)), Function.ERF), 1)
    assert kinds(net, net.binary(mul, net.binary(mul, x, erf), 0.5)) == "gelu"
    assert kinds(net, net.binary(mul, net.binary(mul, x, 0.5), erf)) == "gelu"


def test_the_prelu_that_keras_spells_out_is_one_layer():
    net = Network(IMAGE)
    x = net.conv(net.x, 4)
    negative = net.binary(Combine.MUL, net.clip(net.function(x, Function.NEG)), net.constant((4, 1, 1)))
    assert kinds(net, net.binary(Combine.ADD, net.clip(x), negative)) == "transpose conv prelu transpose"
    assert "prelu" not in kinds(net, net.binary(Combine.ADD, net.clip(net.conv(net.x, 4)), negative))


def test_a_deeper_network_takes_no_more_sweeps(monkeypatch):
    def sweeps(depth):
        net, seen = Network(IMAGE), []
        y = net.x
        for _ in range(depth):
            block = net.binary(Combine.MUL, net.conv(y, 3), net.constant((3, 1, 1)))
            y = net.clip(net.binary(Combine.ADD, y, net.clip(block)))
        monkeypatch.setattr(passes, "FLOAT_PASSES", (*float_passes, lambda graph: seen.append(1) or graph))
        simplify(net.graph(y))
        return len(seen)

    float_passes = passes.FLOAT_PASSES
    assert sweeps(60) == sweeps(3)
