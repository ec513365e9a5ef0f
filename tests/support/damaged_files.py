"""Seeded damage to every kind of file that Planish reads. Whatever the damage, a file works or is refused.

Each kind is a function of a seed and a folder to work in. It gives None for a file that was refused, and
otherwise what was read, which for a small model is a graph that has been run and turned into C.
"""

import contextlib
import functools
import io
import json

import numpy as np
import onnx

import planish
from planish.errors import PlanishError
from planish.formats.onnx.stored import fingerprint
from planish.formats.onnx.writer import write_onnx
from planish.formats.tflite import read_tflite
from planish.formats.tflite.operators import LOWERINGS
from tests.support import damaged_onnx
from tests.support.damaged_onnx import FLOATS, INTEGERS, survivor
from tests.support.example import text_model
from tests.support.tflite_cases import TYPES, cases_for, random_draft

_CASES = [(name, type) for type in TYPES for name in cases_for(type)]
_JSON_VALUES = (
    *INTEGERS,
    *FLOATS,
    None,
    True,
    "",
    "x",
    "int16",
    "float32",
    "a/b",
    "\0",
    "\ud800",
    [],
    {},
    [[1]],
)
_TFLITE_TYPES = ("FLOAT16", "FLOAT32", "FLOAT64", "INT4", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
_DTYPES = ("i1", "u8", "i8", ">i8", "f2", "f4", "f8", "?", "c8", "U2")


def _pick(random, options):
    return options[random.integers(len(options))]


def _damaged_bytes(data, random):
    """Changes bytes, or whole words: in a flatbuffer those are sizes, offsets, indices and scales."""
    raw = np.frombuffer(data, np.uint8).copy()
    words = raw[: raw.size // 4 * 4].view(np.int32)
    for _ in range(_pick(random, (1, 1, 1, 2, 4))):
        at = random.integers(words.size)
        match random.integers(6):
            case 0:
                raw[random.integers(raw.size)] = random.integers(256)
            case 1:
                words[at] = np.int64(_pick(random, INTEGERS)).astype(np.int32)
            case 2:
                words.view(np.float32)[at] = _pick(random, FLOATS)
            case 3:
                words[at] = _pick(random, words)
            case _:
                words[_pick(random, np.flatnonzero((words > -4) & (words < 128)).tolist() or [0])] += _pick(
                    random, (-1, 1, 2)
                )
    return raw[: raw.size if random.random() < 0.97 else random.integers(raw.size)].tobytes()


def _places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _damaged_json(text, random):
    value = json.loads(text)
    places = list(_places(value))
    (parent, key), (other_parent, other_key) = _pick(random, places), _pick(random, places)
    match random.integers(6):
        case 0:
            del parent[key]
        case 1:
            parent[key] = json.loads(json.dumps(other_parent[other_key]))
        case 2 | 3 if isinstance(parent[key], int | float):
            parent[key] += _pick(random, (-1, 1, 7))
        case _:
            parent[key] = _pick(random, _JSON_VALUES)
    return json.dumps(value)


def _damaged_text(data, random):
    return _damaged_bytes(data, random) if random.random() < 0.15 else _damaged_json(data, random).encode()


def _damaged_array(array, random):
    match random.integers(4):
        case 0:
            return array.astype(_pick(random, _DTYPES))
        case 1:
            return _pick(random, (array[:0], array[..., :-1], array[..., :1], array.T, array[None], array[0]))
    array = array.copy()
    array.flat[random.integers(array.size)] = _pick(random, FLOATS if array.dtype.kind == "f" else INTEGERS)
    return array


def _damage_draft(net, random):
    """Leaves the encoding whole, and changes an operator, an option, an input, or a tensor's declaration."""
    operators = _pick(random, net.subgraphs).operators or net.graph.operators
    at = random.integers(len(operators))
    _, inputs, outputs, table, options = operators[at]
    values = [value for value in (*inputs, *outputs) if value] or net.graph.inputs
    value = _pick(random, values)
    match random.integers(8):
        case 0:
            kept = _pick(random, [(table, options), (None, {})])
            operators[at] = (_pick(random, list(LOWERINGS)), inputs, outputs, *kept)
        case 1 if numeric := [key for key, option in options.items() if type(option) in (int, float)]:
            options[_pick(random, numeric)] = _pick(random, (0, 0, 1, 2, 3, 5, 127))
        case 2 if inputs:
            inputs[random.integers(len(inputs))] = _pick(random, [None, *values, net.given(net.like(value))])
        case 3:
            value.type = _pick(random, _TFLITE_TYPES)
        case 4:
            value.scale = _pick(random, (None, None, 1e-9, 300.0, [0.5, 2.0], *FLOATS))
        case 5 if value.data is not None and value.data.size:
            value.data = value.data.astype(np.float64)
            value.data.flat[random.integers(value.data.size)] = _pick(random, INTEGERS)
        case _:
            shapes = [(), (0,), value.shape[1:], (1, *value.shape), (*value.shape[:-1], 0), value.shape[::-1]]
            value.shape = _pick(random, shapes)
            value.data = None if value.data is None else np.resize(value.data, value.shape)


def _tflite_draft(index):
    name, type = _CASES[index % len(_CASES)]
    return random_draft([name], type, index, widest=3, tallest=3)


@functools.cache
def _small_model():
    """A float model, with samples for it."""
    model = text_model(
        """g (float[1,2,3,3] x) => (float[1,2] y)
        <float[2,2,1,1] v = {1, -2, 0.5, 3}, float[2,2] w = {0.1, 0.2, -0.7, 0.4}> {
            a = Conv(x, v)  b = Relu(a)  c = GlobalAveragePool(b)  d = Flatten(c)  y = MatMul(d, w) }"""
    )
    return planish.load(model), np.random.default_rng(0).normal(size=(40, 2, 3, 3)).astype(np.float32)


@functools.cache
def _small_profile():
    return planish.profile(*_small_model())


def tflite_file(seed, folder):
    net, random = _tflite_draft(seed), np.random.default_rng(seed)
    changes = _pick(random, (0, 0, 1, 1, 2))
    with np.errstate(all="ignore"):
        for _ in range(changes):
            _damage_draft(net, random)
        data = net.finish() if changes else _damaged_bytes(net.finish(), random)
    return survivor(data, folder / "model.tflite")


def onnx_file(seed, folder):
    return survivor(
        damaged_onnx.damaged(damaged_onnx.originals(300)[seed % 300], seed), folder / "model.onnx"
    )


@functools.cache
def _saved_original(index):
    return write_onnx(read_tflite(_tflite_draft(index).finish())).SerializeToString()


def saved_model(seed, folder):
    """The description in a saved model's metadata, with a fingerprint to match so that it is believed."""
    model = onnx.ModelProto.FromString(_saved_original(seed % len(_CASES)))
    entries = {entry.key: entry for entry in model.metadata_props}
    entries["planish.graph"].value = text = _damaged_json(
        entries["planish.graph"].value, np.random.default_rng(seed)
    )
    entries["planish.fingerprint"].value = fingerprint(model, text)
    return survivor(model.SerializeToString(), folder / "saved.onnx")


def profile_file(seed, folder):
    random, data, path = np.random.default_rng(seed), _small_profile().to_bytes(), folder / "profile.npz"
    arrays = dict(np.load(io.BytesIO(data)))
    name = _pick(random, ["header", "header", *arrays])
    if name == "header":
        arrays[name] = np.frombuffer(_damaged_text(arrays[name].tobytes(), random), np.uint8)
    else:
        with np.errstate(all="ignore"):
            arrays[name] = _damaged_array(arrays[name], random)
    if random.random() < 0.2:
        path.write_bytes(_damaged_bytes(data, random))
    else:
        np.savez(path, **arrays)
    with contextlib.suppress(PlanishError):
        profiles = [planish.Profile.load(path), _small_profile()][: random.integers(1, 3)]
        ranges = _pick(random, ("minmax", "mean-minmax", "percentile", "mse"))
        return planish.quantize(_small_model()[0], profile=profiles, ranges=ranges)
    return None


def boundary_file(seed, folder):
    path = folder / "boundary.json"
    ports = [
        planish.Port("a", (1, 2, 3), 0.5, -3, permutation=(0, 2, 1)),
        planish.Port("b", (4,), 2.0, 9, False),
    ]
    planish.Boundary(ports).save(path)
    path.write_bytes(_damaged_text(path.read_bytes(), np.random.default_rng(seed)))
    with contextlib.suppress(PlanishError):
        boundary = planish.Boundary.load(path)
        return boundary.encode(boundary.decode(bytes(range(10))))
    return None


@functools.cache
def _build(folder, is_partitioned):
    options = {"partition": True, "deny": ["kind:dense"]} if is_partitioned else {}
    model, samples = _small_model()
    build = planish.compile(
        model, folder / f"build{is_partitioned}", target="portable", calib=samples, **options
    )
    return build.folder, (build.folder / "net.json").read_bytes()


def manifest(seed, folder):
    build_folder, data = _build(folder, seed % 4 == 0)
    (build_folder / "net.json").write_bytes(_damaged_text(data, np.random.default_rng(seed)))
    with contextlib.suppress(PlanishError):
        build = planish.load_build(build_folder)
        return build.run(_small_model()[1][:1]), build.parts
    return None


KINDS = {
    kind.__name__.removesuffix("_file"): kind
    for kind in (tflite_file, onnx_file, saved_model, profile_file, boundary_file, manifest)
}
