"""Running a model or a build over many samples, on all cores."""

from __future__ import annotations

import io
import itertools
import math
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from planish.api.build import Build, load_build
from planish.api.edges import Edges
from planish.api.model import Model, read
from planish.api.sampling import DataOptions
from planish.data import DataSource, Sample, Samples, open_samples
from planish.data.progress import track
from planish.errors import PlanishError
from planish.ir.graph import Graph
from planish.ir.interpreter import Interpreter
from planish.ir.ops.foreign import require_supported, unsupported
from planish.ir.tensor import Array
from planish.runtime import cpu
from planish.runtime.inputs import Values
from planish.runtime.partitioned import PartitionedRunner
from planish.storage import PathLike, write_file

Subject = Model | Build
Outputs = dict[str, Array]
Batch = tuple[list[Outputs], Any]
"""Each sample's outputs, and the state after the last in the runner's own form."""
RunBatch = Callable[[Sequence[Values], Sequence[bool], Any], Batch]

# A batch is large enough to pay for starting QEMU, and small enough to hold in memory and to interrupt.
BATCH_SAMPLES = 256
BATCH_BYTES = 8 * 2**20
BATCH_MACS = 10**9


def signature(subject: Subject) -> Graph:
    """A graph with the subject's inputs and outputs."""
    if isinstance(subject, Model):
        return subject.graph
    if isinstance(subject, Build):
        return subject._signature
    raise PlanishError(
        f"Expected a Model or a Build, not a {type(subject).__name__}. "
        "Make one with `planish.load` or `planish.load_build`."
    )


def open_for(
    subject: Subject, data: DataSource, options: DataOptions, labels: PathLike | None = None
) -> Samples:
    return open_samples(
        data, signature(subject), preprocessing=options.preprocessing, labels=labels, stream=options.stream
    )


def run_samples(
    subject: Subject, samples: Samples, *, is_reference: bool = False
) -> Iterator[tuple[Sample, Outputs]]:
    """Each sample with its outputs, in order. Only a batch that continues a stream waits for another.

    A reference that the interpreter cannot run, such as a partitioned build's original, runs in ONNX Runtime.
    """
    graph = signature(subject)
    if isinstance(subject, Model):
        if is_reference and unsupported(graph):
            run_batch: RunBatch = PartitionedRunner.uncompiled(graph).run_batch
        else:
            run_batch = partial(_interpret, require_supported(graph))
        macs, has_state = graph.macs, bool(graph.states)
    else:
        run_batch = subject._runner.run_batch
        macs, has_state = subject._code.manifest.macs, subject._code.manifest.state_bytes > 0

    def work(batch: list[Sample], before: Future[Batch] | None) -> Batch:
        state = before.result()[1] if before else None
        return run_batch([sample.inputs for sample in batch], [sample.resets for sample in batch], state)

    size, remaining = _batch_size(graph, macs, len(samples)), iter(samples)
    pending: deque[tuple[list[Sample], Future[Batch]]] = deque()
    pool, latest = ThreadPoolExecutor(cpu.cores()), None
    try:
        while (batch := list(itertools.islice(remaining, size))) or pending:
            if batch:
                latest = pool.submit(work, batch, latest if has_state and not batch[0].resets else None)
                pending.append((batch, latest))
            if not batch or len(pending) > cpu.cores():
                done, future = pending.popleft()
                yield from zip(done, future.result()[0], strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _batch_size(graph: Graph, macs: int, count: int) -> int:
    sample_bytes = sum(tensor.nbytes for tensor in (*graph.inputs.values(), *graph.outputs.values()))
    limits = (BATCH_SAMPLES, BATCH_BYTES / (1 + sample_bytes), BATCH_MACS / (1 + macs), count / cpu.cores())
    return max(1, math.ceil(min(limits)))


def _interpret(
    graph: Graph, samples: Sequence[Values], resets: Sequence[bool], state: list[Array] | None
) -> Batch:
    interpreter = Interpreter(graph)
    interpreter.state = state or interpreter.state
    results = []
    for sample, reset in zip(samples, resets, strict=True):
        if reset:
            interpreter.reset()
        results.append(interpreter.run(sample))
    return results, interpreter.state


def open_subject(path: Path, edges: Edges) -> Subject:
    if not path.is_dir():
        return read(path, edges)
    build = load_build(path)
    if edges.after(build._edges) != build._edges:
        raise PlanishError(
            f"{path} was compiled with other --shape, --outputs or --state options. "
            "Give them to `planish compile`."
        )
    return build


def run_to_file(subject: Subject, data: DataSource, options: DataOptions, path: Path) -> dict[str, Any]:
    """Saves an array of all samples for each output, and describes what it saved."""
    samples = open_for(subject, data, options)
    arrays: dict[str, Array] = {}
    for index, (sample, outputs) in enumerate(track(run_samples(subject, samples), "Running", len(samples))):
        for name, values in outputs.items():
            if name not in arrays:
                arrays[name] = np.empty((len(samples), *values.shape), values.dtype)
            if values.shape != arrays[name].shape[1:]:  # Only a part in ONNX Runtime can do this.
                raise PlanishError(
                    f"The shape of output {name!r} depends on the data, and changes at {sample.name}, so one"
                    " array cannot hold all samples. Run them one at a time, or call `Build.run`."
                )
            arrays[name][index] = values
    # `np.savez` would take an output named "file" for its own argument.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
    write_file(path, buffer.getvalue())
    described = [{"name": name, "dtype": a.dtype.name, "shape": list(a.shape)} for name, a in arrays.items()]
    return {"path": str(path), "samples": len(samples), "outputs": described}
