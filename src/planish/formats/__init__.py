"""Reading ONNX and TFLite, and writing ONNX. No other package knows their schemas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from planish.errors import PlanishError
from planish.formats import edges, files
from planish.formats.onnx.loading import load_onnx
from planish.formats.onnx.reader import read_onnx
from planish.formats.onnx.stored import read_stored, stored_notes, stored_preprocessing
from planish.formats.tflite import read_tflite
from planish.ir.graph import Graph, InvalidGraph
from planish.ir.verifier import verify


def read_model(
    source: Path | ModelProto,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
) -> Graph:
    """The verified graph of an ONNX or TFLite model. Every refusal starts with the file's name."""
    return read_with_notes(source, shapes or {}, outputs, state or {})[0]


def read_with_notes(
    source: Path | ModelProto,
    shapes: Mapping[str, Sequence[int]],
    outputs: Sequence[str],
    state: Mapping[str, str],
) -> tuple[Graph, dict[str, Any]]:
    """The graph, and the notes that Planish saved with it, if any."""
    label = "The ONNX model" if isinstance(source, ModelProto) else str(source)
    try:
        graph, notes = _read(source, shapes, outputs, state)
        return verify(graph), notes
    except InvalidGraph as fault:
        advice = "Check that the model can take what --shape gives, or export" if shapes else "Export"
        raise PlanishError(f"{label}: The model is not valid: {fault}. {advice} it again.") from None
    except PlanishError as error:
        raise type(error)(f"{label}: {error}") from None


def _read(
    source: Path | ModelProto,
    shapes: Mapping[str, Sequence[int]],
    outputs: Sequence[str],
    state: Mapping[str, str],
) -> tuple[Graph, dict[str, Any]]:
    wanted = list(dict.fromkeys([*outputs, *state.values()])) if outputs else []
    data, path = (source, None) if isinstance(source, ModelProto) else (files.read_file(source), source)
    if isinstance(data, bytes) and files.is_tflite(data):
        return edges.bind_state(read_tflite(data, shapes=shapes, outputs=wanted), state), {}
    model = load_onnx(data, path)
    if stored := read_stored(model):
        return edges.reopen(stored, shapes, outputs, state), stored_notes(model)
    graph = replace(read_onnx(model, shapes, wanted), preprocessing=stored_preprocessing(model))
    return edges.bind_state(graph, state), {}
