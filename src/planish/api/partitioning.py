"""From a model to a folder of parts: C for those that compile, ONNX for the others."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from planish.api.model import Model
from planish.api.quantizing import Calibration
from planish.codegen import Settings
from planish.codegen.manifest import FORMAT, compiler_flags, describe_terminal
from planish.codegen.targets import TARGETS
from planish.codegen.terminals import Terminal
from planish.data import Samples
from planish.errors import PlanishError
from planish.formats.onnx.session import Session
from planish.formats.onnx.writer import write_onnx
from planish.ir.graph import Graph
from planish.ir.interpreter import initial_value
from planish.ir.ops.dot import Weighted
from planish.ir.selection import select_layers
from planish.ir.tensor import FLOAT32, Tensor
from planish.ir.typed_json import to_json
from planish.partition import Partition, Subgraph, quantize_parts, split
from planish.partition.splitting import SharedState
from planish.passes import simplify
from planish.quant import QuantizeOptions

log = logging.getLogger("planish")

Files = Mapping[str, str | bytes]
Json = dict[str, Any]

_SUMS = ("arena_bytes", "state_bytes", "constant_bytes", "macs")


def write_parts(
    calibration: Calibration,
    deny: Sequence[str],
    settings: Settings,
    compile_part: Callable[[Model, Settings], Files],
) -> Files:
    """The files of a partitioned folder. `compile_part` gives those of an ordinary build."""
    partition = split(calibration.graph, deny)
    uncompiled = {part.graph: write_onnx(part.graph) for part in partition.parts if not part.compiled}
    for written in uncompiled.values():
        Session(written)  # Refuses what ONNX Runtime cannot run either, before the long work.
    quantized = _quantize(calibration, partition) if calibration.wants_quantizing() else {}
    files: dict[str, str | bytes] = {}
    entries, manifests = [], []
    for index, part in enumerate(partition.parts):
        path = f"part{index}" if part.compiled else f"part{index}.onnx"
        entry: Json = {"compiled": part.compiled, "path": path}
        if part.compiled:
            name = f"{settings.name}_{path}"
            compiled = quantized.get(part.graph) or Model(simplify(part.graph))
            own = compile_part(compiled, replace(settings, name=name))
            files |= {f"{path}/{file}": content for file, content in own.items()}
            manifests.append(json.loads(own[f"{name}.json"]))
            entry["manifest"] = f"{name}.json"
        else:
            files[path] = uncompiled[part.graph].SerializeToString()
        layers = [node.name for node in part.graph.nodes]
        entries.append(
            entry | {"inputs": [*part.graph.inputs], "outputs": [*part.graph.outputs], "layers": layers}
        )
    if not manifests:
        log.warning("No layer is left to compile, so the whole model runs in ONNX Runtime.")
    manifest = _describe(calibration.graph, partition, settings, entries, manifests)
    return files | {f"{settings.name}.json": json.dumps(manifest)}


def _quantize(calibration: Calibration, partition: Partition) -> dict[Graph, Model]:
    """The model that each compiled part's graph becomes."""
    if calibration.samples is None or calibration.profile is not None:
        raise PlanishError(
            "Each part is calibrated on what the parts before it really give, which takes samples."
            " With --partition, give --calib DATA and no --profile."
        )
    options = calibration.options
    kept, widths = select_layers(calibration.graph, options.keep_float), options.widths(calibration.graph)
    models: dict[Graph, Model] = {}

    def quantize(graph: Graph, samples: Samples) -> Graph:
        model = Model(simplify(graph))
        if any(tensor.dtype == FLOAT32 for tensor in model.graph.activations):
            own = _options_for(model.graph, options, kept, widths)
            warned = [text for earlier in models.values() for text in earlier.notes.get("warnings", ())]
            model = Calibration(model, samples, None, own).quantize(warned)
        models[graph] = model
        return model.graph

    quantize_parts(partition, calibration.samples, quantize)
    return models


def _options_for(
    graph: Graph, options: QuantizeOptions, kept: frozenset[str], widths: Mapping[str, int]
) -> QuantizeOptions:
    """Layers were selected in the whole model, and a part is told only of its own."""
    weighted = [node.name for node in graph.nodes if isinstance(node.op, Weighted)]
    return replace(
        options,
        keep_float=[node.name for node in graph.nodes if node.name in kept],
        layer_bits={name: widths[name] for name in weighted if widths[name] != options.weight_bits},
    )


def _describe(
    graph: Graph, partition: Partition, settings: Settings, entries: list[Json], manifests: list[Json]
) -> Json:
    """A manifest like any other, with sums over the compiled parts, and with `parts` in place of sources."""
    sums = {key: sum(manifest[key] for manifest in manifests) for key in _SUMS}
    for key in ("arena_bytes", "state_bytes"):
        sums[key] += sum(shared.state.current.nbytes for shared in partition.states)

    def ports(key: str, declared: Mapping[str, Tensor]) -> list[Json]:
        compiled = {port["name"]: port for manifest in reversed(manifests) for port in manifest[key]}
        return [
            compiled.get(name) or describe_terminal(Terminal(name, tensor, tensor, tuple(range(tensor.rank))))
            for name, tensor in declared.items()
        ]

    return {
        "format": FORMAT,
        "name": settings.name,
        "target": settings.target,
        "parts": entries,
        "states": [_describe_state(shared) for shared in partition.states],
        "sources": [],
        "cflags": compiler_flags(TARGETS[settings.target], settings.optimize),
        **sums,
        "inputs": ports("inputs", graph.inputs),
        "outputs": ports("outputs", graph.outputs),
        "preprocessing": to_json(graph.preprocessing),
        "layers": [layer for manifest in manifests for layer in manifest["layers"]],
        "quantized": any(manifest["quantized"] for manifest in manifests),
        "summary": [_sentence(e["path"], part) for e, part in zip(entries, partition.parts, strict=True)],
    }


def _describe_state(shared: SharedState) -> Json:
    initial = initial_value(shared.state)
    numbers = initial.ravel().astype(float).tolist() or [0.0]
    return {
        "input": shared.input,
        "output": shared.output,
        "dtype": initial.dtype.name,
        "shape": list(initial.shape),
        "initial": numbers[:1] if np.ptp(numbers) == 0 else numbers,
    }


def _sentence(path: str, part: Subgraph) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(n.kind for n in part.graph.nodes).items())
    return f"{path} {'is compiled' if part.compiled else 'runs in ONNX Runtime'}: {kinds or 'no layers'}."
