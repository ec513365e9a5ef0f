"""A quick round of what `python -m benchmarks.fuzz` does. ONNX has its own in formats/onnx."""

import pytest

from planish.ir.graph import Graph
from tests.support.compiled import random_samples, run_compiled
from tests.support.damaged_files import KINDS

COUNTS = {"tflite": 300, "saved_model": 80, "profile": 60, "boundary": 100, "manifest": 30}


@pytest.mark.parametrize("kind", COUNTS)
def test_a_damaged_file_works_or_is_refused(kind, tmp_path):
    results = [KINDS[kind](seed, tmp_path) for seed in range(COUNTS[kind])]
    accepted = [result for result in results if result is not None]
    assert 0 < len(accepted) < len(results)
    if isinstance(accepted[-1], Graph):
        run_compiled(accepted[-1], "portable", random_samples(accepted[-1]), flags=["-O0"], sanitize=True)
