import numpy as np
import pytest
from onnx.helper import make_node

import planish
from tests.support.onnx_models import make_model, run_onnx_runtime

FUTURE = np.triu(np.ones((6, 6), bool), 1)


def attention(masking, fill):
    random = np.random.default_rng(0)
    constants = {name: random.normal(0, 0.3, (8, 8)).astype(np.float32) for name in ("wq", "wv")}
    constants |= {"future": FUTURE, "fill": np.float32(fill), "mask": np.float32(np.where(FUTURE, fill, 0))}
    nodes = [
        make_node("MatMul", ["x", "wq"], ["q"]),
        make_node("Transpose", ["x"], ["k"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node(
            masking, ["scores", "mask"] if masking == "Add" else ["future", "fill", "scores"], ["shut"]
        ),
        make_node("Softmax", ["shut"], ["shares"], name="softmax"),
        make_node("MatMul", ["shares", "x"], ["mixed"]),
        make_node("MatMul", ["mixed", "wv"], ["y"]),
    ]
    return make_model(nodes, {"x": (1, 6, 8)}, constants=constants)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("masking", "fill", "options"),
    [
        ("Where", -np.inf, {}),
        ("Add", -np.inf, {"activation_bits": 16}),
        ("Add", np.finfo(np.float32).min, {}),
        ("Where", -1e9, None),
    ],
)
def test_masked_attention_quantizes_with_its_products_in_integers(masking, fill, options):
    source = attention(masking, fill)
    model, samples = planish.load(source), np.random.default_rng(1).normal(size=(16, 1, 6, 8)).astype("f")
    if options is None:
        small = planish.quantize(model, profile=planish.profile(model, samples))
    else:
        small = planish.quantize(model, samples, **options)
    expected = run_onnx_runtime(source, {"x": samples[0]})["y"]
    assert np.linalg.norm(small.run(samples[0])["y"] - expected) < 0.05 * np.linalg.norm(expected)
    assert small.notes["float_layers"]["softmax"] == "because no grid holds a mask"
    assert all(node.output.grid for node in small.graph.nodes if node.macs)
