"""Real exports match ONNX Runtime, in the interpreter and in compiled C."""

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw

from planish.ir.interpreter import Interpreter, run
from tests.support.compiled import assert_outputs_match, run_compiled
from tests.support.environment import corpus
from tests.support.onnx_models import imported, run_onnx_runtime

SHAPES = {"ppocr_cls": {"x": (1, 3, 48, 192)}, "ppocr_v4_det": {"x": (1, 3, 64, 96)}}
COMPILED = ("basic_pitch", "mnist_cntk", "ppocr_cls", "ppocr_v4_det", "silero_vad", "ultraface_rfb320")
INTERPRETED = (
    *(f"onnx_misc/{name}" for name in ("dnsmos_p808", "gtcrn_stream", "super_resolution")),
    *(f"mlperf_tiny/{name}_float" for name in ("ad", "kws", "resnet8", "sww", "vww")),
    "imagenet/efficientnet_lite0",
    "imagenet/squeezenet1_1",
)


def example(name):
    """The model's graph, inputs, and ONNX Runtime's outputs."""
    path = corpus(f"{name}.onnx")
    graph = imported(path, shapes=SHAPES.get(path.stem))
    random = np.random.default_rng(0)
    inputs = {port: random.random(tensor.shape, np.float32) for port, tensor in graph.inputs.items()}
    if path.stem == "ppocr_v4_det":
        inputs["x"] = printed_line(*inputs["x"].shape[2:])
    return graph, inputs, run_onnx_runtime(onnx.load(path), inputs)


def printed_line(height, width):
    """On anything but text the detector gives a blank, which would compare only rounding errors."""
    page = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(page).text((4, 20), "Planish", "black", font_size=22)
    return np.float32(page).transpose(2, 0, 1)[None] / 127.5 - 1


@pytest.mark.parametrize("name", INTERPRETED)
def test_the_interpreter_matches_onnx_runtime(name):
    graph, inputs, expected = example(name)
    assert_outputs_match(expected, run(graph, inputs), min_snr=60)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_code_matches_onnx_runtime(name):
    graph, inputs, expected = example(f"onnx_misc/{name}")
    assert_outputs_match(expected, run(graph, inputs), min_snr=60)
    assert_outputs_match(expected, run_compiled(graph, "portable", [inputs], flags=["-O0"])[0], min_snr=60)


def test_caches_that_are_state_follow_onnx_runtime_over_a_stream():
    path = corpus("onnx_misc/gtcrn_stream.onnx")
    state = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}
    graph, model = imported(path, state=state), onnx.load(path)
    assert (list(graph.inputs), list(graph.outputs)) == (["mix"], ["enh"])
    caches = {
        name: np.zeros(entry.current.shape, np.float32)
        for name, entry in zip(state, graph.states, strict=True)
    }
    frames = [
        {"mix": frame} for frame in np.random.default_rng(0).standard_normal((4, 1, 257, 1, 2), np.float32)
    ]
    interpreter = Interpreter(graph)
    for frame, compiled in zip(frames, run_compiled(graph, "portable", frames, flags=["-O0"]), strict=True):
        expected = run_onnx_runtime(model, frame | caches)
        caches = {name: expected.pop(output) for name, output in state.items()}
        assert_outputs_match(expected, interpreter.run(frame), min_snr=60)
        assert_outputs_match(expected, compiled, min_snr=60)
