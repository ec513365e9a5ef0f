"""Seeded random int8 networks with branches, strides, concatenations, global pools and state."""

import numpy as np

from planish.ir.graph import State
from planish.ir.ops.elementwise import Combine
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
