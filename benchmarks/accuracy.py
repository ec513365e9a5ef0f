"""Top-1 after quantization, in the compiled C, beside ONNX Runtime's quantizer.

    python -m benchmarks.accuracy [--model NAME]... [--granularity channel|tensor] [--step STEP]...

Prints each figure to stderr as it comes, and the table for the docs at the end.
"""

import argparse
import contextlib
import resource
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

import planish
from planish.api.quantizing import Calibration
from planish.data import open_samples
from planish.formats.onnx.session import Session
from planish.quant import Quantized
from planish.quant.pipeline import calibrate, realize
from tests.support.environment import corpus

TORCHVISION = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
IMAGENET = ("imagenet/calib", "imagenet/eval", "imagenet/eval_labels.csv")
MODELS = {
    "resnet8_float": ("mlperf_tiny", {}, ("cifar10_calib.npz", "cifar10_eval.npz", None)),
    "mobilenet_v2_tfslim": ("imagenet", {"mean": 127.5, "std": 127.5}, IMAGENET),
    "mobilenet_v2_torchvision": ("imagenet", TORCHVISION, IMAGENET),
    "efficientnet_lite0": ("imagenet", {"mean": 127, "std": 128}, IMAGENET),
    "squeezenet1_1": ("imagenet", TORCHVISION, IMAGENET),
}
STEPS = {
    "float": "Float",
    "onnxruntime": "ONNX Runtime",
    "minmax": "Min/max, nearest",
    "equalized": "+ equalization",
    "ranges": "+ ranges",
    "planish": "+ fitting (the default)",
}


@dataclass
class Row:
    """One model at one granularity. The steps share one search, so each adds to the one before."""

    name: str
    granularity: str

    def __post_init__(self):
        folder, keywords, files = MODELS[self.name]
        calib, self.data, self.labels = (file and corpus(f"data/{file}") for file in files)
        self.path = corpus(f"{folder}/{self.name}.onnx")
        keywords = {**keywords, "granularity": self.granularity}
        self.calibration = Calibration.open(planish.load(self.path), calib, None, keywords)

    @cached_property
    def choice(self):
        given = self.calibration
        return calibrate(given.graph, given.samples, None, given.options)

    def top1(self, step):
        if step == "float":
            return self.in_onnxruntime(onnx.load(self.path))
        if step == "onnxruntime":
            return self.in_onnxruntime(self.quantized_by_onnxruntime())
        if step == "planish":
            started = time.process_time()
            result = realize(self.choice)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            cost = f"{time.process_time() - started:.0f} CPU-seconds, {peak} MB at the process's peak."
            print(*result.notes["summary"][:2], cost, file=sys.stderr, flush=True)
            return self.compiled(result)
        recipe = self.choice.recipe
        if step != "ranges":
            recipe = replace(
                recipe, method="minmax", equalized=recipe.equalized if step == "equalized" else None
            )
        return self.compiled(Quantized(recipe.convert(), {}))

    def compiled(self, result):
        with tempfile.TemporaryDirectory() as folder:
            build = planish.compile(self.calibration.adopt(result), Path(folder) / "build")
            return planish.evaluate(build, self.data, labels=self.labels).top1

    def in_onnxruntime(self, model):
        session = Session(model)
        samples = open_samples(self.data, self.calibration.graph, labels=self.labels)
        return 100 * np.mean([session.run(s.inputs)[session.outputs[0]].argmax() == s.label for s in samples])

    def quantized_by_onnxruntime(self):
        """Its min/max calibration, with uint8 activations and int8 weights."""
        from onnxruntime import quantization

        feeds = (sample.inputs for sample in self.calibration.samples)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(feeds, None)

        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            result = Path(folder) / "quantized.onnx"
            quantization.quantize_static(
                self.path,
                result,
                Reader(),
                per_channel=self.granularity == "channel",
                activation_type=quantization.QuantType.QUInt8,
            )
            return onnx.load(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--granularity", action="append", choices=("channel", "tensor"))
    parser.add_argument("--step", action="append", choices=STEPS)
    arguments = parser.parse_args()
    steps = [step for step in STEPS if step in (arguments.step or STEPS)]
    table = [["Model", "Weight scales", *map(STEPS.get, steps)], ["---"] * (2 + len(steps))]
    for name in arguments.model or MODELS:
        for granularity in arguments.granularity or ("channel", "tensor"):
            row, figures = Row(name, granularity), {}
            # The whole quantizer goes first, so that its cost includes the search.
            for step in reversed(steps):
                figures[step] = f"{row.top1(step):.2f}"
                print(f"{name}, per {granularity}, {step}: {figures[step]}", file=sys.stderr, flush=True)
            table.append([name, f"per {granularity}", *map(figures.get, steps)])
    print("\n".join(f"| {' | '.join(cells)} |" for cells in table))


if __name__ == "__main__":
    main()
