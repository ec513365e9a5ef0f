"""Error against float, in the compiled C, of the corpus's detectors and streaming audio models.

python -m benchmarks.fidelity [NAME]...
"""

import json
import sys
import tempfile
import wave
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont

import planish
from planish.formats.onnx.session import Session
from tests.support.environment import corpus

CALIBRATION_IMAGES, SCORED_IMAGES = 64, 32


@dataclass(frozen=True)
class Case:
    model: str
    calibration: np.ndarray
    scored: np.ndarray
    state: dict = field(default_factory=dict)
    activation_bits: int = 8


def photographs(size, mode, prepare):
    def read(folder, count):
        files = sorted(corpus(f"data/imagenet/{folder}").iterdir())
        images = (
            Image.open(file).convert(mode).resize(size) for file in files[:: len(files) // count][:count]
        )
        return prepare(np.stack([np.atleast_3d(image) for image in images]).transpose(0, 3, 1, 2))

    return read("calib", CALIBRATION_IMAGES), read("eval", SCORED_IMAGES)


def text_lines(count, seed):
    """Random words in random colours and sizes, every other line upside down."""
    random, lines = np.random.default_rng(seed), []
    for index in range(count):
        paper, ink = (tuple(random.integers(*span, 3).tolist()) for span in ((160, 256), (0, 90)))
        image = Image.new("RGB", (192, 48), paper)
        text = "".join(random.choice(list("abcdefghiklmnoprstuy ABEHRT1247"), 14))
        ImageDraw.Draw(image).text((2, 24), text, ink, ImageFont.load_default(random.integers(24, 40)), "lm")
        lines.append(np.asarray(image.rotate(180 * (index % 2))).transpose(2, 0, 1) / 127.5 - 1)
    return np.stack(lines)


def speech_frames(length, hop):
    with wave.open(str(corpus("data/audio/noisy_speech.wav"))) as clip:
        sound = np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / 32768
    return sliding_window_view(np.pad(sound, (length - hop, 0)), length)[::hop]


def voice_activity(bits):
    frames = speech_frames(576, 512)
    return Case("silero_vad", frames[: len(frames) // 2], frames, {"state": "stateN"}, bits)


def denoiser(bits):
    spectra = np.fft.rfft(speech_frames(512, 256) * np.sqrt(np.hanning(513)[:-1]))
    frames = np.stack([spectra.real, spectra.imag], axis=-1)[:, :, None]
    state = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}
    return Case("gtcrn_stream", frames[: len(frames) // 2], frames, state, bits)


CASES = {
    "ppocr_cls": lambda: Case("ppocr_cls", text_lines(CALIBRATION_IMAGES, 0), text_lines(200, 1)),
    "ultraface": lambda: Case(
        "ultraface_rfb320", *photographs((320, 240), "RGB", lambda x: (x - 127.0) / 128)
    ),
    "super_resolution": lambda: Case("super_resolution", *photographs((224, 224), "L", lambda x: x / 255)),
    "silero_16": lambda: voice_activity(16),
    "silero_8": lambda: voice_activity(8),
    "gtcrn_16": lambda: denoiser(16),
    "gtcrn_8": lambda: denoiser(8),
}


def quantized(case):
    path = corpus(f"onnx_misc/{case.model}.onnx")
    shapes = {"x": (1, 3, 48, 192)} if case.model == "ppocr_cls" else None
    model = planish.load(path, shapes=shapes, state=case.state)
    return planish.quantize(
        model, case.calibration, stream=bool(case.state), activation_bits=case.activation_bits
    )


def compare(case, model, run):
    """Each output against ONNX Runtime on the original file: its decibels, and the decisions that differ."""
    session = Session(onnx.load(corpus(f"onnx_misc/{case.model}.onnx")))
    ((name, port),) = model.graph.inputs.items()
    zeros = (np.zeros(state.current.shape, np.float32) for state in model.graph.states)
    state, pairs = dict(zip(case.state, zeros, strict=True)), []
    for sample in case.scored:
        inputs = {name: sample.astype(np.float32).reshape(port.shape)}
        expected = session.run(inputs | state)
        state = {current: expected[following] for current, following in case.state.items()}
        pairs.append((expected, run(inputs)))
    for output in model.graph.outputs:
        exact, actual = (np.array([pair[side][output] for pair in pairs], np.float64) for side in (0, 1))
        yield f"{output} {10 * np.log10(np.sum(exact**2) / np.sum((exact - actual) ** 2)):.1f} dB"
        if exact[0].size <= 2:
            flips = np.sum((exact[..., 0] > 0.5) != (actual[..., 0] > 0.5))
            yield f"{flips} of {len(exact)} decisions differ"


def main():
    print(
        "| Case | Against float | MACs in integers | Float layers | Constant bytes |\n|---|---|---|---|---|"
    )
    for name in sys.argv[1:] or CASES:
        case = CASES[name]()
        model = quantized(case)
        print(*model.notes["summary"], sep="\n", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            build = planish.compile(model, Path(folder) / "build", name="net")
            errors = ", ".join(compare(case, model, build.run))
            constants = json.loads((build.folder / "net.json").read_text())["constant_bytes"]
        share = sum(node.macs for node in model.graph.nodes if node.output.grid) / model.graph.macs
        cells = (name, errors, f"{share:.0%}", len(model.notes["float_layers"]), constants)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
