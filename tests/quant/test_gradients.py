import numpy as np
import pytest

from planish.ir.arithmetic import Clamp
from planish.ir.interpreter import Interpreter, run
from planish.ir.ops.dot import Conv, MatMul
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.movement import Border, Concat, Pad, Slice
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.window import Window
from planish.quant.fitting.gradients import backpropagate
from tests.support.graphs import Network, random_inputs

WINDOW = Window((3, 2), (2, 1), (1, 2), ((1, 0), (1, 1)))
PADDING = ((0, 0), (1, 2), (0, 1), (0, 0))
LAYERS = {
    "conv": lambda n, x: n.weighted(Conv(WINDOW, clamp=Clamp(0, 1)), x, (3, 3, 2, 4), "conv"),
    "depthwise": lambda n, x: n.weighted(Conv(WINDOW, 4), x, (4, 3, 2, 1), "conv"),
    "grouped": lambda n, x: n.weighted(Conv(WINDOW, 2), x, (6, 3, 2, 2), "conv"),
    "dense": lambda n, x: n.dense(x, 3),
    "matmul": lambda n, x: n.add(MatMul(), x, n.transpose(x, (0, 1, 3, 2)), name="product"),
    "gate": lambda n, x: n.binary(
        Combine.MUL, x, n.function(n.add(Reduce(Fold.MEAN, (1, 2)), x, name="mean"))
    ),
    "maximum": lambda n, x: n.add(Reduce(Fold.MAX, (3,)), x, name="max"),
    "max pool": lambda n, x: n.add(Pool(Fold.MAX, WINDOW), x, name="pool"),
    "mean pool": lambda n, x: n.add(Pool(Fold.MEAN, WINDOW), x, name="pool"),
    "softmax": lambda n, x: n.add(Softmax(2), x, name="softmax"),
    "log softmax": lambda n, x: n.add(Softmax(log=True), x, name="softmax"),
    "constant pad": lambda n, x: n.add(Pad(PADDING, value=3), x, name="pad"),
    "reflecting pad": lambda n, x: n.add(Pad(PADDING, Border.REFLECT), x, name="pad"),
    "concat": lambda n, x: n.add(
        Concat(1), n.add(Slice.along(x.shape, 1, 2, 4), x, name="cut"), x, name="join"
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_gradient_predicts_the_effect_of_a_small_change(name):
    network, values = Network((1, 5, 6, 4)), {}
    graph = network.graph(LAYERS[name](network, network.binary(Combine.ADD, network.x, 0.0)))
    x, direction = (random_inputs(graph, seed)["x"] for seed in (1, 2))
    Interpreter(graph).run({"x": x}, values.__setitem__)
    seed = network.random.normal(size=graph.results[0].shape).astype(np.float32)
    *_, (first, gradient, _) = backpropagate(graph, values, {graph.results[0]: seed})
    above, below = (run(graph, {"x": x + step * direction})["y0"] for step in (1e-3, -1e-3))
    assert first is graph.nodes[0]
    assert np.sum(gradient * direction) == pytest.approx(np.sum(seed * (above - below)) / 2e-3, abs=0.02)
