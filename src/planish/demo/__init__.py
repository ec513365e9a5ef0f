"""The whole job on a small bundled network: quantize, compile, build, run and measure."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from planish.api.benchmark import benchmark
from planish.api.build import Build
from planish.api.compiling import compile
from planish.api.evaluation import evaluate
from planish.api.model import load
from planish.api.quantizing import quantize
from planish.demo.pictures import draw_pictures
from planish.ir.tensor import Array

MODEL = Path(__file__).with_name("shapes.onnx")
MEAN = STD = 64
CALIBRATION_PICTURES, TEST_PICTURES, CHECKED_PICTURES = 128, 2000, 100


def run_demo(folder: Path | None) -> dict[str, Any]:
    calibration, _ = draw_pictures(CALIBRATION_PICTURES, seed=1)
    pixels, labels = draw_pictures(TEST_PICTURES, seed=2)
    model = load(MODEL)
    small = quantize(model, calibration, mean=MEAN, std=STD)
    with tempfile.TemporaryDirectory(prefix="planish-") as scratch:
        float_build = compile(model, Path(scratch, "float32"))
        build = compile(small, folder or Path(scratch, "int8"))
    checked = (pixels[:CHECKED_PICTURES] - np.float32(MEAN)) / STD
    return {
        "path": folder and str(folder),
        "target": build._code.manifest.target,
        "macs": model.graph.macs,
        "samples": TEST_PICTURES,
        "float32": _measure(float_build, pixels, labels),
        "int8": _measure(build, pixels, labels),
        "checked": CHECKED_PICTURES,
        "exact": sum(np.array_equal(build.run(x)["scores"], small.run(x)["scores"]) for x in checked),
    }


def _measure(build: Build, pixels: Array, labels: Array) -> dict[str, Any]:
    costs = benchmark(build, by_layer=False)
    top1 = evaluate(build, {"x": pixels, "y": labels}, mean=MEAN, std=STD).top1
    return {"top1": top1, **{key: costs[key] for key in ("constant_bytes", "arena_bytes", "microseconds")}}
