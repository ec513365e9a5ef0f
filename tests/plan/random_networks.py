"""Seeded random int8 networks with branches, strides, concatenations, global pools and state."""

import numpy as np

from planish.ir.graph import State
from planish.ir.ops.elementwise import Binary, Combine
from planish.ir.ops.movement import Concat, Slice
from planish.ir.ops.reduce import Fold
from planish.ir.ops.unary import Requantize
from planish.ir.verifier import verify
from tests.codegen.kernel_cases import Layers


def random_network(seed, steps=9):
    n, random = Layers(seed=seed), np.random.default_rng(seed)

    def pick(options):
        return options[random.integers(len(options))]

    def onto(tensor, grid):
        return n.add(Requantize(), tensor, name="requantize", grid=grid)

    shape = (pick([9, 16, 23, 30]), pick([1, 4, 7]), pick([1, 3, 8]))
    if seed % 4:
        tensors = [n.input(1, *shape)]
    else:
        tensors = [n.transpose(n.input(1, shape[2], *shape[:2]), (0, 2, 3, 1))]
    for _ in range(steps):
        x = tensors[-1] if random.random() < 0.8 else pick(tensors)
        match random.integers(11):
            case 0 | 1:
                y = n.conv(x, pick([4, 9, 16]), pick([1, 3, (5, 1), (2, 2)]), pick([1, 1, 2, (3, 1)]))
            case 2:
                y = n.conv(
                    x, 8, (2, 1), dilation=pick([1, 3]), padding=((pick([3, 5]), pick([0, 4])), (0, 0))
                )
            case 3:
                y = n.depthwise(x, stride=pick([1, 2]))
            case 4 | 5:
                partner = pick([t for t in tensors if t.shape == x.shape])
                y = n.binary(Combine.ADD, *[n.conv(x, x.shape[3], 3), partner][:: pick([1, -1])], scale=0.06)
            case 6:
                partner = pick([t for t in tensors if t.shape[:3] == x.shape[:3]])
                y = n.add(Concat(3), x, onto(partner, x.grid), name="concat")
            case 7:
                y = n.pool(x, pick([Fold.MAX, Fold.MEAN]), pick([2, 3]), pick([1, 2]))
            case 8:
                y = n.binary(Combine.MUL, x, n.dense(n.mean(x), x.shape[3]), scale=0.1)
            case 9:
                y = n.table(n.reshape(x, (1, x.shape[2], x.shape[1], x.shape[3])) if pick([0, 1]) else x)
            case _:
                y = n.add(Slice.along(x.shape, 3, 0, max(1, x.shape[3] // 2)), x, name="slice")
        tensors.append(y)
    states = []
    if seed % 3 == 0:
        memory = n.input(*tensors[-1].shape)
        del n.inputs[memory.name]
        tensors.append(n.binary(Combine.ADD, memory, tensors[-1], scale=0.06))
        states.append(State(memory, onto(tensors[-1], memory.grid)))
        if seed % 2:
            n.keep("memory", memory)
    n.keep("last", n.mean(tensors[-1]) if pick([0, 1]) else tensors[-1])
    if random.random() < 0.3:
        n.keep("earlier", pick(tensors))
    return verify(n.finish(n.inputs, n.outputs, states))


def tangled_network(seed, steps=10):
    """One grid and one size in several shapes, so that any tensor can be an operand, output or state."""
    n, random = Layers(seed=seed), np.random.default_rng(seed)
    grid = n.grid(3, 0.05)
    image = (1, 12, 2, 4)
    shapes = [image, image, image[1:], (1, 6, 4, 4), (2, 6, 2, 4), (1, 24, 1, 4)]

    def pick(options):
        return options[random.integers(len(options))]

    def layer(y):
        return n.add(Requantize(), y, name="requantize", grid=grid)

    tensors = [n.input(*pick(shapes), zero_point=3, scale=0.05) for _ in range(random.integers(1, 6))]
    memories = [n.inputs.pop(tensor.name) for tensor in tensors[1:] if pick([0, 1])]
    for _ in range(random.integers(steps + 1)):
        x = n.reshape(pick(tensors[-2:] if pick([0, 1]) else tensors), pick(shapes))
        y = n.reshape(x, x.shape if x.rank == 4 else image)
        match random.integers(7):
            case 0 | 1:
                other = n.reshape(pick(tensors), pick([y.shape, y.shape[y.shape[0] == 1 :]]))
                y = n.add(Binary(Combine.ADD), *[y, other][:: pick([1, -1])], name="add", grid=grid)
            case 2:
                y = layer(n.conv(n.conv(y, 24, pick([1, 3])), 4, pick([1, 3]), activation=None))
            case 3:
                y = n.add(
                    Binary(Combine.SUB), y, n.mean(y, pick([(1, 2), (1,), (2, 3)])), name="sub", grid=grid
                )
            case 4:
                axis = pick([0, 1, 3])
                y = n.add(
                    Concat(axis), n.add(Slice.along(y.shape, axis, 0, 0), y, name="empty"), y, name="all"
                )
            case 5:
                y = n.pool(y, Fold.MAX, 3)
            case _:
                y = layer(x)
        tensors.append(y)
    for tensor in [tensors[-1], *(pick(tensors) for _ in range(random.integers(3)))]:
        n.keep("y", tensor)
    states = [State(memory, n.reshape(pick(tensors), memory.shape)) for memory in memories]
    return verify(n.finish(n.inputs, n.outputs, states))
