import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planish.formats.tflite import read_tflite
from planish.ir.graph import Node
from planish.ir.interpreter import evaluate_node, run
from planish.ir.ops.dot import Conv
from planish.ir.ops.reduce import ArgReduce, Fold, Pool, Reduce
from planish.ir.ops.window import Window, same_padding
from planish.ir.tensor import INT8, INT32, Grid, Tensor
from planish.ir.verifier import verify_node
from tests.support.tflite_cases.draft import Draft

NUMPY = {"MEAN": np.mean, "SUM": np.sum, "REDUCE_MAX": np.max, "REDUCE_MIN": np.min, "REDUCE_PROD": np.prod}


def _result(op, *inputs, grid=None):
    output = Tensor("y", op.shapes(inputs)[0], op.dtype(inputs), grid or op.grid(inputs))
    node = Node("layer", op, inputs, (output,))
    verify_node(node)
    return evaluate_node(node, [tensor.data for tensor in inputs])[0]


def _int8(values, zero_point=0, scale=1.0):
    return Tensor.constant("x", values, INT8, Grid.of(scale, zero_point))


@pytest.mark.parametrize("rank", range(9))
def test_reductions_take_negative_and_repeated_axes_at_every_rank(rank):
    net, expected = Draft("FLOAT32", rank), {}
    x = net.input(net.shape(rank, 2))
    values = net.random.uniform(0.9, 1.1, x.shape).astype(np.float32)
    for name, function in NUMPY.items():
        for keep in (False, True):
            axes = [net.integer(-rank, rank - 1) for _ in range(net.integer(0, rank))]
            result = function(values, tuple({axis % rank for axis in axes}), keepdims=keep)
            y = net.add(name, [x, net.constant(axes)], net.value(result.shape), "Reducer", keep_dims=keep)
            expected[y.name] = result
    for name, actual in run(read_tflite(net.finish()), {x.name: values}).items():
        np.testing.assert_allclose(actual, expected[name], 1e-5, strict=True)


def test_an_int8_mean_over_channels_and_a_sum_of_128_twos_clamp_and_never_wrap():
    twos = _int8(np.full((1, 1, 1, 128), 2))
    assert _result(Reduce(Fold.SUM, (3,)), twos).item() == 127
    assert _result(Reduce(Fold.MEAN, (3,)), twos).item() == 2
    assert _result(Reduce(Fold.MEAN, (3,)), twos, grid=Grid.of(0.01, 5)).item() == 127


def test_a_mean_and_an_average_pool_round_differently():
    image = _int8(np.reshape([0, 1], (1, 2, 1, 1)) - 128, -128)
    assert _result(Pool(Fold.MEAN, Window((2, 1))), image).item() == -128
    assert _result(Reduce(Fold.MEAN, (1,)), image).item() == -127


def test_a_window_that_overhangs_the_padding_counts_only_what_it_covers():
    image = Tensor.constant("x", np.reshape([1, 2, 3, 4, 5], (1, 5, 1, 1)), np.float32)
    window = Window((2, 1), (2, 1), padding=((0, 1), (0, 0)))
    assert _result(Pool(Fold.MEAN, window), image).ravel().tolist() == [1.5, 3.5, 5]
    assert _result(Pool(Fold.MEAN, window, counted=window.padding), image).ravel().tolist() == [1.5, 3.5, 2.5]


def test_padding_is_the_zero_point():
    image, window = _int8(np.full((1, 3, 1, 1), -98), -128), Window((3, 1), padding=((1, 1), (0, 0)))
    weights, bias = _int8(np.ones((1, 3, 1, 1))), Tensor.constant("bias", [0], INT32)
    assert (_result(Conv(window), image, weights, bias).ravel() + 128.0).tolist() == [60, 90, 60]
    counting = Pool(Fold.MEAN, window, counted=window.padding)
    assert (_result(counting, image).ravel() + 128.0).tolist() == [20, 30, 20]
    assert (_result(Pool(Fold.MEAN, window), image).ravel() + 128.0).tolist() == [30, 30, 30]


def test_the_odd_cell_of_same_padding_goes_last_unless_asked_first():
    assert (same_padding(5, 4, 1), same_padding(5, 4, 1, extra_first=True)) == ((1, 2), (2, 1))
    assert same_padding(8, 1, 3) == (0, 0)


@given(*[st.integers(1, 9)] * 4)
def test_same_padding_gives_one_output_for_each_stride(size, taps, dilation, stride):
    padding = same_padding(size, (taps - 1) * dilation + 1, stride)
    window = Window((taps, 1), (stride, 1), (dilation, 1), (padding, (0, 0)))
    assert window.output_size((1, size, 1, 1)) == (-(-size // stride), 1)


def test_equal_extremes_give_the_first_index_or_the_last():
    row = _int8([1, 7, 7, 0])
    assert [_result(ArgReduce(Fold.MAX, 0, last), row).item() for last in (False, True)] == [1, 2]
