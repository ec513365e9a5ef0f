"""Whether evaluation data lies in the range that a model was calibrated for."""

import numpy as np

from planish.api.model import Model
from planish.api.running import Subject, signature
from planish.api.sampling import DataOptions
from planish.data import DataSource, Samples, open_samples
from planish.ir.graph import Graph
from planish.ir.layout import Signature, channel_axis
from planish.ir.tensor import Tensor
from planish.quant import input_ranges, range_warnings
from planish.quant.grids import Range, covered_range


def coverage_warnings(
    subject: Subject, data: DataSource, options: DataOptions, samples: Samples
) -> list[str]:
    graph, ranges = signature(subject), _float_input_ranges(subject)
    integers = {name: tensor for name, tensor in graph.inputs.items() if tensor.grid}
    if not integers:
        return range_warnings(ranges, samples)
    # These samples have already saturated, so the data is read again as real numbers.
    real = open_samples(data, _taking_floats(graph), preprocessing=options.preprocessing)
    first, first_real = next(iter(samples)).inputs, next(iter(real)).inputs
    for name, tensor in integers.items():
        if np.array_equal(tensor.quantize(first_real[name]), first[name]):  # It did not pass unchanged.
            ranges[name] = covered_range(tensor)
    return range_warnings(ranges, real)


def _float_input_ranges(subject: Subject) -> dict[str, Range]:
    if isinstance(subject, Model):
        return input_ranges(subject.graph)
    ports = subject._code.manifest.inputs
    return {port.name: covered_range(port.stored) for port in ports if port.is_real and port.scale}


def _taking_floats(graph: Graph) -> Signature:
    floats = {name: Tensor(name, tensor.shape) for name, tensor in graph.inputs.items()}
    axes = {floats[name]: channel_axis(graph, tensor) for name, tensor in graph.inputs.items()}
    known = {tensor: axis for tensor, axis in axes.items() if axis is not None}
    return Signature((), floats, graph.outputs, preprocessing=graph.preprocessing, channel_axes=known)
