"""One table of hot layers that every target must compute exactly.

The cases of a group share one graph, each with its own inputs, so that a group costs one build.
"""

from functools import cache

import numpy as np

from planish.ir.arithmetic import Clamp
from planish.ir.builder import Builder
from planish.ir.ops.dot import Conv, Dense
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.reduce import Fold, Pool, Reduce
from planish.ir.ops.softmax import Softmax
from planish.ir.ops.unary import Requantize, Table
from planish.ir.ops.window import Window, same_padding
from planish.ir.tensor import FLOAT32, INT8, INT16, INT32, Grid, Tensor
from planish.ir.verifier import verify


class Layers(Builder):
    """Makes layers with random weights whose outputs spread over the whole grid."""

    def __init__(self, dtype=INT8, seed=0):
        super().__init__()
        self.dtype, self.random = dtype, np.random.default_rng(seed)
        self.inputs, self.outputs = {}, {}

    def grid(self, zero_point=None, scale=None):
        if self.dtype == FLOAT32:
            return None
        if zero_point is None:
            zero_point = self.random.integers(-40, 40)
        scale = scale or self.random.uniform(0.03, 0.05)
        return Grid.of(scale, zero_point) if self.dtype == INT8 else Grid.of(scale / 256)

    def input(self, *shape, zero_point=None, scale=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = Tensor(name, shape, self.dtype, self.grid(zero_point, scale))
        return self.inputs[name]

    def keep(self, name, tensor):
        self.outputs[f"{len(self.outputs)}: {name}"] = tensor

    def graph(self):
        return verify(self.finish(self.inputs, self.outputs))

    def clamp(self, activation, channels):
        per_channel = tuple(self.random.uniform(0.5, 4, channels).tolist())
        return {
            None: Clamp(),
            "relu": Clamp(0.0),
            "bounded": Clamp(-1.0, 3.0),
            "each": Clamp(0.0, per_channel),
        }[activation]

    def weighted(self, op, x, shape, *, bits=8, gain=1.0, weights=None, dead=False, zero_point=None):
        spread = np.sqrt(np.prod(shape[1:]))
        if self.dtype == FLOAT32:
            filters = Tensor.constant("w", self.random.normal(size=shape) / spread, FLOAT32)
            return self.add(
                op, x, filters, Tensor.constant("b", self.random.normal(size=shape[0]), FLOAT32), name="layer"
            )
        half = 2 ** (bits - 1)
        values = self.random.integers(-half + (bits == 8), half, shape) if weights is None else weights(shape)
        scales = gain * self.random.uniform(0.3, 1.5, shape[0]) / half / spread
        bias = self.random.integers(-40 * half, 40 * half, shape[0]) * (256 if self.dtype == INT16 else 1)
        if dead:
            scales[::3], bias[::3] = 3e-8, self.random.integers(-(2**30), 2**30, len(bias[::3]))
        grid = Grid.of(scales, 0, bits if bits < 8 else None)
        filters = Tensor.constant("w", values, INT8 if bits <= 8 else INT16, grid)
        return self.add(
            op, x, filters, Tensor.constant("b", bias, INT32), name="layer", grid=self.grid(zero_point)
        )

    def window(self, x, size, stride=1, dilation=1, padding="same"):
        size, stride, dilation = (np.broadcast_to(value, 2).tolist() for value in (size, stride, dilation))
        if padding == "same":
            extents = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
            padding = tuple(map(same_padding, x.shape[1:3], extents, stride))
        return Window(tuple(size), tuple(stride), tuple(dilation), padding or ((0, 0), (0, 0)))

    def conv(
        self, x, outputs, size=1, stride=1, dilation=1, padding="same", groups=1, activation="relu", **rest
    ):
        window = self.window(x, size, stride, dilation, padding)
        op = Conv(window, groups, clamp=self.clamp(activation, outputs))
        return self.weighted(op, x, (outputs, *window.size, x.shape[3] // groups), **rest)

    def depthwise(self, x, size=3, **rest):
        return self.conv(x, x.shape[3], size, groups=x.shape[3], **rest)

    def dense(self, x, outputs, activation=None, **rest):
        return self.weighted(Dense(clamp=self.clamp(activation, outputs)), x, (outputs, x.shape[-1]), **rest)

    def binary(self, function, a, b, activation=None, scale=None):
        op = Binary(function, self.clamp(activation, a.shape[-1]))
        return self.add(op, a, b, name=str(function), grid=self.grid(scale=scale))

    def pool(self, x, fold, size, stride=1, padding="same", activation=None, counted=False):
        window = self.window(x, size, stride, 1, padding)
        cells = window.padding if counted else ((0, 0), (0, 0))
        return self.add(Pool(fold, window, self.clamp(activation, x.shape[3]), cells), x, name="pool")

    def mean(self, x, axes=(1, 2)):
        return self.add(Reduce(Fold.MEAN, axes), x, name="mean", grid=self.grid(scale=0.01))

    def table(self, x):
        entries = self.random.integers(-128, 128, 256 if self.dtype == INT8 else 513)
        return self.add(Table(), x, Tensor.constant("table", entries, self.dtype, self.grid()), name="table")


def _convolutions(n):
    def image(*shape, **grid):
        return n.input(1, *shape, **grid)

    n.keep("three channels", n.conv(image(9, 13, 3, zero_point=-128), 16, 3, zero_point=-128))
    n.keep("three channels, stride 2", n.conv(image(10, 12, 3), 8, 3, 2, activation="each"))
    n.keep("one channel, tall window", n.conv(image(13, 6, 1), 20, (10, 4), 2))
    n.keep("3x3", n.conv(image(8, 8, 16), 32, 3, activation=None))
    n.keep("3x3, odd sizes", n.conv(image(7, 5, 7), 5, 3, activation="bounded"))
    n.keep("3x3, wide", n.conv(image(6, 9, 32), 40, 3, padding=None, activation="each"))
    n.keep("3x3, odd sizes, many channels", n.conv(image(9, 11, 24), 21, 3, activation=None))
    n.keep("1x1", n.conv(image(7, 7, 24), 72, zero_point=-128))
    n.keep("1x1, narrow", n.conv(image(4, 6, 8), 4, activation=None))
    n.keep("1x1, stride 2", n.conv(image(8, 7, 16), 17, 1, 2, activation=None))
    n.keep("dilated", n.conv(image(9, 9, 5), 9, 3, dilation=2))
    n.keep("padding past the window", n.conv(image(3, 3, 4), 8, 2, padding=((3, 0), (1, 3))))
    n.keep("sequence", n.conv(image(21, 1, 6), 12, (5, 1), (2, 1)))
    n.keep("groups", n.conv(image(5, 6, 12), 18, 3, groups=3))
    n.keep("batch", n.conv(n.input(2, 4, 5, 4), 8, 3))
    n.keep("dense 23 to 19", n.dense(n.input(1, 23), 19))
    n.keep("dense 1280 to 2", n.dense(n.input(1, 1280), 2))
    n.keep("dense, many rows", n.dense(n.input(3, 5, 32), 48, "relu"))


def _depthwise(n):
    def image(*shape, **grid):
        return n.input(1, *shape, **grid)

    n.keep("3x3", n.depthwise(image(6, 21, 16, zero_point=-128), zero_point=-128))
    n.keep("stride 2", n.depthwise(image(8, 10, 40), stride=2, activation="each"))
    n.keep("odd channels", n.depthwise(image(5, 5, 19), activation=None))
    n.keep("three channels", n.depthwise(image(5, 4, 3), activation="bounded"))
    n.keep("5x5", n.depthwise(image(6, 7, 8), 5))
    n.keep("dilated", n.depthwise(image(7, 7, 12), dilation=2, padding=None))
    n.keep("one pixel", n.depthwise(image(1, 1, 32)))
    n.keep("sequence", n.depthwise(image(12, 1, 24), (7, 1)))
    n.keep("multiplier 2", n.conv(image(4, 4, 4), 8, 3, groups=4))


def _extremes(n):
    def largest(shape):
        return np.broadcast_to(
            np.resize([127, -127, -128], shape[0]).reshape(-1, *[1] * (len(shape) - 1)), shape
        )

    for name, layer in {
        "conv": lambda **options: n.conv(n.input(1, 6, 6, 16, zero_point=-128), 16, 3, **options),
        "depthwise": lambda **options: n.depthwise(n.input(1, 4, 4, 16, zero_point=127), **options),
        "dense": lambda **options: n.dense(n.input(1, 64), 24, **options),
    }.items():
        n.keep(f"{name}, largest weights", layer(weights=largest, gain=0.05, activation=None))
        n.keep(f"{name}, no -128", layer(weights=lambda shape: largest(shape).clip(-127), gain=0.05))
        n.keep(f"{name}, nine bits", layer(bits=9))
        n.keep(f"{name}, huge biases", layer(dead=True, activation=None))
        n.keep(f"{name}, multipliers near 1", layer(bits=2, gain=12.0, activation=None))
    n.keep(
        "multipliers above 1", n.dense(n.input(9, 1), 16, gain=400.0, weights=lambda shape: np.ones(shape))
    )


def _narrow(n):
    for bits in (4, 3, 2):
        n.keep(f"first, {bits} bits", n.conv(n.input(1, 5, 6, 3), 16, 3, bits=bits))
        n.keep(f"3x3, {bits} bits", n.conv(n.input(1, 4, 4, 16), 24, 3, bits=bits, activation=None))
        n.keep(f"depthwise, {bits} bits", n.depthwise(n.input(1, 4, 5, 20), bits=bits))
        n.keep(f"dense 23 to 19, {bits} bits", n.dense(n.input(1, 23), 19, bits=bits))


def _others(n):
    def image(*shape, **grid):
        return n.input(1, *shape, **grid)

    n.keep("add", n.binary(Combine.ADD, image(4, 8, 16), image(4, 8, 16), "relu"))
    n.keep("add, odd", n.binary(Combine.ADD, image(3, 7, 5), image(3, 7, 5), scale=0.07))
    n.keep("add, ties", n.binary(Combine.ADD, n.input(99, scale=0.25), n.input(99, scale=0.25), scale=0.5))
    n.keep("add, bounds", n.binary(Combine.ADD, image(2, 3, 16), image(2, 3, 16), "each"))
    n.keep("add, broadcast", n.binary(Combine.ADD, image(3, 4, 16), image(1, 1, 16)))
    n.keep("sub", n.binary(Combine.SUB, n.input(77), n.input(77), "bounded"))
    n.keep("mul", n.binary(Combine.MUL, image(3, 4, 24), image(1, 1, 24), scale=0.2))
    n.keep("max pool", n.pool(image(7, 7, 20), Fold.MAX, 3, 2))
    n.keep("max pool, clamped", n.pool(image(4, 6, 3), Fold.MAX, 2, 2, activation="bounded"))
    n.keep("average pool", n.pool(image(5, 5, 8, zero_point=-128), Fold.MEAN, 3, counted=True))
    n.keep("average pool, uncounted", n.pool(image(5, 6, 5), Fold.MEAN, 3, 2))
    n.keep("global pool", n.pool(image(6, 5, 72), Fold.MEAN, (6, 5), padding=None))
    n.keep("mean", n.mean(image(7, 7, 21)))
    n.keep("mean of channels", n.mean(image(3, 3, 10), (3,)))
    if n.dtype != FLOAT32:
        n.keep("table", n.table(image(3, 5, 7)))
        n.keep("requantize", n.add(Requantize(), n.input(50), name="requantize", grid=n.grid()))
    if n.dtype != INT16:
        n.keep("softmax", n.add(Softmax(), n.input(3, 12), name="softmax"))


def _chain(n):
    """Long and thin enough that every memory goal streams it."""
    x = n.conv(n.input(1, 27, 12, 3), 16, 3)
    y = n.conv(n.depthwise(n.conv(x, 40)), 16, activation=None)
    x = n.binary(Combine.ADD, x, y, scale=0.06)
    y = n.conv(n.conv(x, 24, 3, 2), 24, 3, activation=None)
    x = n.binary(Combine.ADD, y, n.conv(x, 24, 1, 2, activation=None), "relu", scale=0.06)
    x = n.pool(n.depthwise(n.conv(x, 56), stride=2), Fold.MAX, 2)
    n.keep("rows", n.conv(x, 8, activation=None))
    n.keep("logits", n.dense(n.mean(x), 10))


def _wide(n):
    n.keep("dense", n.dense(n.input(1, 1100), 21, "relu"))
    n.keep(
        "dense, largest", n.dense(n.input(2, 700), 4, gain=0.03, weights=lambda shape: np.full(shape, -127))
    )
    n.keep("dense, 4 bits", n.dense(n.input(1, 23), 19, bits=4))
    n.keep("sequence", n.conv(n.input(1, 9, 1, 33), 16, (3, 1), (2, 1)))
    n.keep("3x3", n.conv(n.input(1, 4, 5, 3), 7, 3, activation=None))
    n.keep("depthwise", n.depthwise(n.input(1, 4, 4, 8)))


GROUPS = {
    "convolutions": (INT8, [_convolutions]),
    "depthwise": (INT8, [_depthwise]),
    "extremes": (INT8, [_extremes]),
    "narrow": (INT8, [_narrow]),
    "others": (INT8, [_others]),
    "chain": (INT8, [_chain]),
    "int16": (INT16, [_wide, _others]),
    "float convolutions": (FLOAT32, [_convolutions]),
    "float others": (FLOAT32, [_depthwise, _others, _chain]),
}


@cache
def case_graph(group):
    dtype, makers = GROUPS[group]
    layers = Layers(dtype)
    for make in makers:
        make(layers)
    return layers.graph()


def case_samples(graph):
    """Two random samples, and for integers the two that are all at one end of the range."""
    random = np.random.default_rng(0)

    def noise(tensor):
        if tensor.dtype == FLOAT32:
            return random.standard_normal(tensor.shape, np.float32)
        return random.integers(*tensor.limits, tensor.shape, tensor.dtype, endpoint=True)

    samples = [{name: noise(tensor) for name, tensor in graph.inputs.items()} for _ in range(2)]
    if graph.is_quantized:
        samples += [
            {name: np.full(t.shape, t.limits[end], t.dtype) for name, t in graph.inputs.items()}
            for end in (0, 1)
        ]
    return samples


@cache
def far_fetched_graph():
    """Distances past the reach of an instruction's offset, and the least and the most of everything else."""
    n = Layers()

    def image(*shape):
        return n.input(1, *shape)

    n.keep("11x11", n.conv(image(13, 17, 3), 3, 11, 4, bits=4))
    n.keep("deep", n.conv(image(2, 3, 1030), 2, 3))
    n.keep("many outputs", n.conv(image(1, 3, 2), 1027, activation="each"))
    n.keep("long strides", n.conv(image(11, 300, 5), 1, 2, (7, 130)))
    n.keep("tall window", n.conv(image(600, 1, 1), 3, (64, 1), (16, 1), bits=2))
    n.keep("one bit", n.conv(image(3, 3, 4), 4, 3, bits=1))
    n.keep("depthwise, long rows", n.depthwise(image(2, 13, 1100)))
    n.keep("depthwise, long pixels", n.depthwise(image(2, 3, 4200), stride=2, activation=None))
    n.keep("depthwise, one vector", n.depthwise(image(2, 5, 8)))
    n.keep("depthwise, one bit", n.depthwise(image(3, 3, 9), bits=1))
    n.keep("pool", n.pool(image(2, 7, 1030), Fold.MAX, 2, (1, 5)))
    return n.graph()
