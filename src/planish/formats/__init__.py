"""Reading ONNX and TFLite, and writing ONNX. No other package knows their schemas."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx import ModelProto

from planish.errors import PlanishError
from planish.formats import edges, files
from planish.formats.onnx.loading import load_onnx
from planish.formats.onnx.reader import read_onnx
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
    label = "The ONNX model" if isinstance(source, ModelProto) else str(source)
    wanted = list(dict.fromkeys([*outputs, *(state or {}).values()])) if outputs else []
    try:
        graph = _read(source, shapes or {}, wanted)
        return verify(edges.bind_state(graph, state) if state else graph)
    except InvalidGraph as fault:
        raise PlanishError(f"{label}: The model is not valid: {fault}. Export it again.") from None
    except PlanishError as error:
        raise type(error)(f"{label}: {error}") from None


def _read(source: Path | ModelProto, shapes: Mapping[str, Sequence[int]], outputs: list[str]) -> Graph:
    if isinstance(source, ModelProto):
        model = load_onnx(source, None)
    else:
        data = files.read_file(source)
        if files.is_tflite(data):
            return read_tflite(data, shapes=shapes, outputs=outputs)
        model = load_onnx(data, source)
    return read_onnx(model, shapes, outputs)
