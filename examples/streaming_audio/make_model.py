"""Writes a small streaming tone detector and a recording for it: `python make_model.py DIR`.

Its weights are written out rather than trained: a 1 kHz filter pair, and a level that decays between frames.
Like most exported streaming models, it takes that level as an input and returns the next one as an output.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

RATE, FRAME, TONE = 16000, 128, 1000

model = onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 17]>
    detector (float[1,{FRAME}] frame, float[1,1] level) => (float[1,1] probability, float[1,1] next_level)
    <float[2,1] gain = {{0.25, 0.25}}, float[1,1] decay = {{0.75}},
     float[1,1] slope = {{40}}, float[1] bias = {{-5}}> {{
        phases = MatMul(frame, filters)
        sizes = Abs(phases)
        heard = MatMul(sizes, gain)
        remembered = MatMul(level, decay)
        next_level = Add(heard, remembered)
        score = Gemm(next_level, slope, bias)
        probability = Sigmoid(score)
    }}""")
angles = 2 * np.pi * TONE / RATE * np.arange(FRAME)
filters = np.stack([np.cos(angles), np.sin(angles)], axis=1) * 2 / FRAME
model.graph.initializer.append(onnx.numpy_helper.from_array(filters.astype(np.float32), "filters"))


def record(seed):
    """Two seconds of noise, with the tone from 0.5 s to 1.25 s."""
    time = np.arange(2 * RATE) / RATE
    tone = 0.3 * np.sin(2 * np.pi * TONE * time) * ((time >= 0.5) & (time < 1.25))
    return tone + np.random.default_rng(seed).normal(0, 0.1, time.size)


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
onnx.save(model, folder / "detector.onnx")
np.save(folder / "calibration.npy", record(seed=0).reshape(-1, FRAME))
(record(seed=1) * 32768).astype("<i2").tofile(folder / "recording.pcm")
