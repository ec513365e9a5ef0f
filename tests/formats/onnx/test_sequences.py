"""Sequences of known length, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import parser

import planish
from planish.ir.interpreter import run
from tests.support.onnx_models import imported, run_onnx_runtime

X = {"x": np.arange(30, dtype=np.float32).reshape(2, 5, 3)}
BODIES = {
    "unbind": "s = SplitToSequence <axis = -1, keepdims = 0> (x) y = SequenceAt (s, back)",
    "chunk": "s = SplitToSequence <axis = 1> (x, two) y = SequenceAt (s, two)",
    "sizes": "s = SplitToSequence <axis = 1> (x, sizes) y = SequenceAt (s, back)",
    "stack": "s = SplitToSequence (x) y = ConcatFromSequence <axis = -1, new_axis = 1> (s)",
    "list": """n = Neg (x) r = Sqrt (x) a = SequenceConstruct (x, n, x) b = SequenceInsert (a, r, back)
        c = SequenceErase (b) d = SequenceErase (c, back) y = ConcatFromSequence <axis = 1> (d)""",
    "loop": """s = SplitToSequence <axis = 1> (x, two) n = SequenceLength (s) e = SequenceEmpty ()
        all = Loop (n, , e) <body = turn (int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new) {
            on = Identity (go) part = SequenceAt (s, i) less = Neg (part) new = SequenceInsert (old, less)
        }>
        y = ConcatFromSequence <axis = 1> (all)""",
}


def parsed(body):
    return parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]> g (float[2,5,3] x) => (float[] y)
        <int64 two = {{2}}, int64 back = {{-1}}, int64[2] sizes = {{1, 4}}> {{ {body} }}""")


@pytest.mark.parametrize("name", BODIES)
def test_a_sequence_of_known_length_becomes_its_elements(name):
    model = parsed(BODIES[name])
    np.testing.assert_array_equal(run(imported(model), X)["y"], run_onnx_runtime(model, X)["y"], strict=True)


def test_a_position_that_is_computed_leaves_the_sequence_to_onnx_runtime(tmp_path):
    model = parsed(
        """n = Neg (x) s = SplitToSequence (n) m = ReduceMin <keepdims = 0> (x) i = Cast <to = 7> (m)
        y = SequenceAt (s, i)"""
    )
    with pytest.raises(planish.PlanishError, match="its position must be constant"):
        imported(model)
    build = planish.compile(planish.load(model), tmp_path / "out", target="portable", partition=True)
    np.testing.assert_array_equal(build.run(X)["y"], -X["x"][:1])
