"""Small models and data for tests of the API and the commands."""

from functools import cache

import numpy as np
import onnx
from onnx import parser

import planish
from planish.demo import MEAN, MODEL, STD
from planish.demo.pictures import draw_pictures

HOSTILE_NAMES = [
    "</title></svg><script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    '"]; evil [label="\\',
    "*/ #error &amp; {{ 7 * 7 }} \\N",
    "\x1b[2J\nnew line \u202e",
]


def pictures(count, seed=5):
    """Samples for the demo's model, with labels."""
    pixels, labels = draw_pictures(count, seed)
    return {"x": (pixels - np.float32(MEAN)) / STD, "y": labels}


@cache
def float_model():
    return planish.load(MODEL)


@cache
def quantized_model():
    return planish.quantize(float_model(), pictures(32, seed=6), ranges="minmax", equalize="on")


def text_model(body):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {body}')


def running_sum(last="Add"):
    """With `state={"total": "next"}`, each output is the sum of all inputs so far, added to itself."""
    return text_model(
        "sum (float[1,3] x, float[1,3] total) => (float[1,3] y, float[1,3] next)"
        f" {{ next = Add(x, total)  y = {last}(next, next) }}"
    )


def hostile_model():
    """The demo's model, with a hostile name on each layer, its input and its output."""
    model = onnx.load(MODEL)
    layers = [node for node in model.graph.node if node.op_type not in ("Relu", "Flatten")]
    for node, name in zip(layers, HOSTILE_NAMES, strict=True):
        node.name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE_NAMES[1]
    model.graph.output[0].name = model.graph.node[-1].output[0] = HOSTILE_NAMES[0]
    return model
