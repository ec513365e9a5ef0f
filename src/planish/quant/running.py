"""Runs of a graph over samples, with any of its tensors exposed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from planish.data import Sample
from planish.ir.graph import Graph
from planish.ir.interpreter import Interpreter
from planish.ir.tensor import Array, Tensor


def trace(
    graph: Graph, watched: Sequence[Tensor], samples: Iterable[Sample]
) -> Iterator[tuple[Sample, list[Array]]]:
    """Each sample with the real values of the watched tensors. State is carried as the samples say."""
    interpreter = Interpreter(replace(graph, outputs={str(index): t for index, t in enumerate(watched)}))
    for sample in samples:
        if sample.resets:
            interpreter.reset()
        values = interpreter.run(sample.inputs).values()
        yield sample, [tensor.dequantize(value) for tensor, value in zip(watched, values, strict=True)]
