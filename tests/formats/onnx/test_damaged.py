"""Damaged files compile or are refused. `python -m benchmarks.fuzz --kind onnx` tries many more."""

import numpy as np
import onnx

from planish.ir.interpreter import run
from tests.support.damaged_onnx import damaged, originals, survivor
from tests.support.onnx_models import imported, run_onnx_runtime


def test_the_undamaged_quantized_file_is_read_rightly():
    model = onnx.ModelProto.FromString(originals(1)[0])
    inputs = {"x": np.random.default_rng(0).integers(100, 140, (1, 2, 4, 4), np.uint8)}
    assert np.array_equal(run(imported(model), inputs)["y"], run_onnx_runtime(model, inputs)["y"])


def test_a_damaged_file_gives_no_traceback(tmp_path):
    files = originals(30)
    graphs = [
        survivor(damaged(files[seed % len(files)], seed), tmp_path / "model.onnx") for seed in range(600)
    ]
    assert 0 < graphs.count(None) < len(graphs)
