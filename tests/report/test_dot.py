import json
import subprocess

import onnx

from planish.report.text import printable
from tests.support.command import result
from tests.support.environment import tool
from tests.support.example import HOSTILE_NAMES, hostile_model


def test_graphviz_draws_every_layer_and_hostile_names_stay_text(tmp_path):
    onnx.save(hostile_model(), tmp_path / "m.onnx")
    layers = result("inspect", tmp_path / "m.onnx", "--dot", tmp_path / "m.dot")["layers"]
    drawing = json.loads(subprocess.check_output([tool("dot"), "-Tjson", tmp_path / "m.dot"]))
    drawn = [next(op["text"] for op in node["_ldraw_"] if op["op"] == "T") for node in drawing["objects"]]
    names = [HOSTILE_NAMES[1], *(layer["name"] for layer in layers), HOSTILE_NAMES[0]]
    assert set(names) >= set(HOSTILE_NAMES)
    assert drawn == [printable(name) for name in names]
    assert len(drawing["edges"]) == len(layers) + 1
