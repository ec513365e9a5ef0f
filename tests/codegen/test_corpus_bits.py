"""Real int8 models give TFLite Micro's bits on the targets that are not microcontrollers."""

import numpy as np
import pytest

from planish.formats import read_model
from planish.passes import simplify
from tests.support.compiled import random_samples, run_compiled
from tests.support.environment import corpus
from tests.support.tflite_oracle import Oracle, logits_name

SMALL = [f"mlperf_tiny/{name}_int8.tflite" for name in ("ad", "kws", "vww", "resnet8")]
LARGE = "imagenet/mobilenet_v2_int8.tflite"
CASES = [(model, target) for model in (*SMALL, LARGE) for target in ("portable", "x86-avx2", "x86-avx512")]
CASES += [(model, target) for model in SMALL for target in ("arm64", "arm64-dotprod")]


@pytest.mark.parametrize(("model", "target"), CASES)
def test_logits_are_tflite_micros(model, target):
    path = corpus(model)
    outputs = [logits_name(path)]
    graph, oracle = simplify(read_model(path, outputs=outputs)), Oracle(path, outputs)
    samples = random_samples(graph, 1 if model == LARGE else 4)
    for sample, actual in zip(samples, run_compiled(graph, target, samples), strict=True):
        np.testing.assert_equal(actual, oracle.run(sample))
