"""Models that only declare inputs, for reading data."""

import numpy as np

from planish.data import open_samples
from planish.ir.graph import Graph
from planish.ir.tensor import FLOAT32, Tensor
from tests.support.graphs import Network


def passthrough(shape=(1, 4), dtype=FLOAT32, grid=None, names=("input",)):
    tensors = {name: Tensor(name, shape, np.dtype(dtype), grid) for name in names}
    return Graph((), tensors, tensors)


def image_model(shape, *, channels_last=False):
    network = Network(shape)
    return network.graph(
        network.conv(network.transpose(network.x, (0, 3, 1, 2)) if channels_last else network.x, 2)
    )


def read(source, graph, **options):
    """The values of the only input, stacked without its leading 1."""
    return np.concatenate(
        [value for s in open_samples(source, graph, **options) for value in s.inputs.values()]
    )


def labels_of(source, graph, **options):
    return [sample.label for sample in open_samples(source, graph, **options)]
