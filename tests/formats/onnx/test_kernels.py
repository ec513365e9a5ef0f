"""The kernels of the operators that only ONNX needs, on types and values that the node tests lack."""

import numpy as np
import pytest
from onnx.helper import make_node

from planish.ir.builder import Builder
from planish.ir.interpreter import run
from planish.ir.ops.indexing import Scatter, TopIndices
from planish.ir.ops.interpolate import Interpolate
from planish.ir.tensor import INT8, INT16, INT64, Grid, Tensor
from tests.support.compiled import check_compiled, generate
from tests.support.onnx_models import imported, make_model, run_onnx_runtime

FILTERS = {
    "linear": (((0, 1), (1, 2), (4, 4)), ((0.25, 0.75), (0.5, 0.5), (1.0, 0.0))),
    "overshooting": (((0, 1, 2, 3), (1, 2, 3, 4)), ((-0.2, 0.7, 0.7, -0.2), (-0.1, 1.2, 0.1, -0.2))),
    "wide": (((0, 1, 2, 3, 4),), ((0.2,) * 5,)),
}


@pytest.mark.parametrize("target", ["host", "cortex-m0"])
def test_integer_interpolation_is_exact_in_c_and_within_rounding_of_float(target):
    builder = Builder()
    inputs = {str(t): Tensor(str(t), (2, 5, 7), t, Grid.of(0.1, z)) for t, z in ((INT8, -9), (INT16, 0))}
    outputs = {
        f"{name} {kind}": builder.add(Interpolate(1, *taps), source, name=name)
        for name, taps in FILTERS.items()
        for kind, source in inputs.items()
    }
    random = np.random.default_rng(0)
    sample = {name: random.integers(*t.limits, t.shape, t.dtype, endpoint=True) for name, t in inputs.items()}
    (results,) = check_compiled(builder.finish(inputs, outputs), target, [sample])
    for name, (indices, weights) in FILTERS.items():
        real = (sample["int8"][:, np.array(indices)] * np.array(weights)[..., None]).sum(2)
        assert np.abs(results[f"{name} int8"] - np.clip(real, -128, 127)).max() < 0.55


def test_ranks_order_ties_and_nan_and_stray_indices_stay_inside():
    builder, row, indices = Builder(), Tensor("row", (6, 1)), Tensor("indices", (3,), INT64)
    flat = builder.reshape(row, (6,))
    outputs = {
        "largest": builder.add(TopIndices(4), flat, name="largest"),
        "smallest": builder.add(TopIndices(6, largest=False), flat, name="smallest"),
        "written": builder.add(
            Scatter(), row, indices, Tensor.constant("new", np.float32([[7], [8], [9]])), name="w"
        ),
    }
    sample = {
        "row": np.float32([[1], [np.nan], [3], [1], [3], [np.nan]]),
        "indices": np.int64([2**40, -5, -(2**63)]),
    }
    graph = builder.finish({"row": row, "indices": indices}, outputs)
    (results,) = check_compiled(graph, samples=[sample], sanitize=True)
    assert results["largest"].tolist() == [1, 5, 2, 4]
    assert results["smallest"].tolist() == [0, 3, 2, 4, 1, 5]
    assert results["written"].ravel().tolist() == [9, 8, 3, 1, 3, 7]


def test_a_cache_that_is_state_is_updated_in_place():
    nodes = [
        make_node("ScatterND", ["cache", "places", "x"], ["updated"]),
        make_node("ReduceSum", ["updated"], ["y"]),
    ]
    places = np.moveaxis(np.mgrid[:4, 10:12], 0, -1)
    inputs = {"x": np.ones((4, 2, 8), np.float32), "cache": np.zeros((4, 64, 8), np.float32)}
    model = make_model(nodes, inputs, ["y", "updated"], {"places": places})
    assert np.array_equal(run(imported(model), inputs)["updated"], run_onnx_runtime(model, inputs)["updated"])
    graph = imported(model, state={"cache": "updated"})
    assert generate(graph).manifest.arena_bytes < 1.2 * inputs["cache"].nbytes
    check_compiled(graph)
