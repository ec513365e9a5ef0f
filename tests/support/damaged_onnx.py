"""Seeded damage to small ONNX files. Whatever the damage, a file compiles or is refused."""

import functools

import numpy as np
import onnx
from google.protobuf.message import Message

from planish import codegen
from planish.errors import PlanishError
from planish.formats.onnx.operators import LOWERINGS
from planish.ir.interpreter import run
from tests.support.compiled import random_samples
from tests.support.onnx_models import imported
from tests.support.random_onnx import random_model

INTEGERS = (
    -(2**63),
    -(2**31),
    -9,
    -2,
    -1,
    0,
    0,
    1,
    1,
    2,
    3,
    4,
    7,
    10,
    16,
    22,
    255,
    2**16,
    2**31 - 1,
    2**40,
    2**63 - 1,
)
FLOATS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-44, 1e-20, 1e9, 3e38, np.inf, -np.inf, np.nan)
MOST_WORK = 2_000_000
"""A damaged file may describe a valid but huge model, which is read but not run."""

_QUANTIZED = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (uint8[1,2,4,4] x) => (uint8[1,2,2,2] y)
    <float s = {0.1}, uint8 z = {120}, int8[2,2,1,1] q = {1, -90, 30, 127}, float[2] r = {0.01, 0.02},
     int8[2] n = {0, 0}, int32[2] b = {5, -70}, bool yes = {1}> {
        a = QLinearConv (x, s, z, q, r, n, s, z, b)
        c = DequantizeLinear (a, s, z)
        d = local.Gate <slope = 0.5> (c)
        e = QuantizeLinear (d, s, z)
        f = DequantizeLinear (e, s, z)
        h = If (yes) <then_branch = t () => (float[] k) { k = Add (f, c) },
                      else_branch = u () => (float[] l) { l = Neg (f) }>
        i = QuantizeLinear (h, s, z)
        y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (i)
    }
    <domain: "local", opset_import: ["" : 21]>
    Gate <slope> (p) => (o) { m = LeakyRelu <alpha: float = @slope> (p)  o = Mul (m, p) }"""


@functools.cache
def originals(count):
    """Random float graphs, and among them a quantized one with a function and a branch."""
    quantized = onnx.parser.parse_model(_QUANTIZED)
    return [(random_model(seed)[0] if seed % 5 else quantized).SerializeToString() for seed in range(count)]


def damaged(data, seed):
    """Most damage to bytes only breaks the encoding, so most files have decoded fields changed instead."""
    random = np.random.default_rng(seed)
    if random.random() < 0.2:
        raw = np.frombuffer(data, np.uint8).copy()
        raw[random.integers(len(raw), size=random.integers(1, 4))] = random.integers(256)
        return raw[: len(raw) if random.random() < 0.9 else random.integers(len(raw))].tobytes()
    model = onnx.ModelProto.FromString(data)
    for _ in range(random.integers(1, 3)):
        fields = list(_fields(model))
        _change(*fields[random.integers(len(fields))], fields, random)
    return model.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                yield from _fields(child)


def _change(message, field, fields, random):
    def pick(options):
        return options[random.integers(len(options))]

    value = getattr(message, field.name)
    if field.name == "raw_data" and value and message.data_type in (1, 7) and len(value) % 8 in (0, 4):
        numbers = np.frombuffer(
            value, "i8" if message.data_type == 7 and len(value) % 8 == 0 else "f4"
        ).copy()
        numbers[random.integers(numbers.size)] = pick(INTEGERS if numbers.dtype.kind == "i" else FLOATS)
        message.raw_data = numbers.tobytes()
        return
    names = [
        name
        for owner, other in fields
        if other.name == "output"
        for name in owner.output
        if isinstance(name, str)
    ]
    options = {
        field.TYPE_FLOAT: FLOATS,
        field.TYPE_INT64: INTEGERS,
        field.TYPE_INT32: range(-1, 28),
        field.TYPE_STRING: list(LOWERINGS) if field.name == "op_type" else [*names, "", "x", "c0", "c1"],
        field.TYPE_BYTES: [b"", b"\xff", b"SAME_UPPER", b"linear", b"reflect"],
    }.get(field.type)
    is_list = hasattr(value, "append")
    if is_list and (options is None or random.random() < 0.3):
        index = int(random.integers(len(value)))
        value.append(value[index]) if random.random() < 0.5 else value.pop(index)
    elif options is None or random.random() < 0.1:
        message.ClearField(field.name)
    elif is_list:
        value[int(random.integers(len(value)))] = pick(options)
    else:
        setattr(message, field.name, pick(options))


def survivor(data, path):
    """The graph of a file that is accepted and small, after it has been run and turned into C."""
    path.write_bytes(data)
    try:
        graph = imported(path)
        if graph.macs + sum(tensor.size for tensor in graph.activations) > MOST_WORK:
            return None
        run(graph, random_samples(graph, 1)[0])
        codegen.generate(graph, codegen.Settings(target="portable"))
    except PlanishError:
        return None
    return graph
