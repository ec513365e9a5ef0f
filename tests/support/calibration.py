"""Channels-last float networks whose channels differ in scale, and short ways to quantize them."""

import numpy as np

from planish.data import open_samples
from planish.ir.arithmetic import Clamp
from planish.ir.interpreter import Interpreter
from planish.ir.ops.dot import Conv, Dense
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, Tensor
from planish.quant import QuantizeOptions, profile_graph, quantize_graph
from tests.support.graphs import Network

RELU, RELU6 = Clamp(0), Clamp(0, 6)


class Layers(Network):
    def layer(self, x, channels, clamp=Clamp(), *, size=1, groups=1, gains=1.0, bias=None, name="layer"):
        """A convolution, or a dense layer for rank 2. `gains` multiplies each output channel."""
        if x.rank == 4:
            window = Window((size, size), padding=((size // 2,) * 2,) * 2)
            op, shape = Conv(window, groups, clamp=clamp), (channels, size, size, x.shape[-1] // groups)
        else:
            op, shape = Dense(clamp=clamp), (channels, x.shape[-1])
        gains = np.broadcast_to(gains, channels)
        weights = (self.random.normal(size=shape).T * gains).T / np.sqrt(np.prod(shape[1:]))
        bias = (
            self.random.normal(size=channels) * gains / 4 if bias is None else np.broadcast_to(bias, channels)
        )
        return self.add(op, x, floats(weights), floats(bias), name=name)

    def uneven(self, channels, spread=30):
        return self.random.permutation(np.geomspace(1 / spread, spread, channels))


def floats(values):
    return Tensor.constant("constant", values, FLOAT32)


def normal_samples(graph, count=20, *, seed=1, scale=1.0, stream=False):
    random = np.random.default_rng(seed)
    arrays = {name: scale * random.normal(size=(count, *t.shape)) for name, t in graph.inputs.items()}
    return open_samples(arrays, graph, stream=stream)


def rounded(graph, samples=None, **options):
    """The graph quantized from a profile alone, so that nothing is searched or fitted."""
    profile = profile_graph(graph, normal_samples(graph) if samples is None else samples)
    return quantize_graph(graph, None, profile, QuantizeOptions(**{"ranges": "minmax", **options})).graph


def outputs(graph, samples, name="y0"):
    interpreter, results = Interpreter(graph), []
    for sample in samples:
        if sample.resets:
            interpreter.reset()
        results.append(interpreter.run(sample.inputs)[name])
    return np.array(results, np.float64)


def snr(graph, quantized, samples=None, name="y0", part=...):
    samples = normal_samples(graph) if samples is None else samples
    expected, actual = (outputs(g, samples, name)[part] for g in (graph, quantized))
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((expected - actual) ** 2), 1e-30))


def kinds(graph):
    return [node.kind for node in graph.nodes]


def node_named(graph, name):
    return next(node for node in graph.nodes if node.name == name)
