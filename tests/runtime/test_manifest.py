import itertools
import json
import random
from pathlib import Path

import pytest

import planish
from planish.errors import PlanishError
from planish.ir.graph import Preprocessing
from planish.runtime.manifest import parse_fields, parse_manifest, read_fields
from tests.support.example import running_sum

VERSION_1 = Path(__file__).with_name("manifest_v1.json")
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**80,
    1e308,
    float("nan"),
    "",
    "\ud800",
    "../x.c",
    [],
    [[]],
    [-1],
    {},
    [2**31] * 9,
]


def parse(values):
    return parse_manifest(parse_fields(json.dumps(values), "net.json"))


def places(values):
    """Every container and key in a JSON value."""
    for key in range(len(values)) if isinstance(values, list) else values:
        yield values, key
        if isinstance(values[key], list | dict):
            yield from places(values[key])


def test_a_manifest_of_version_1_opens():
    manifest = parse_manifest(read_fields(VERSION_1))
    (port,) = manifest.inputs
    assert (port.stored.describe(), port.declared.describe()) == ("int8[1,24,24,1]", "float32[1,1,24,24]")
    assert manifest.preprocessing == Preprocessing((64.0,), (64.0,))
    assert sum(layer.macs for layer in manifest.layers) == manifest.macs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"name": "a b"}, "a C identifier"),
        ({"target": "z80"}, "one of portable"),
        ({"sources": ["../other.c"]}, "in the same folder"),
        ({"cflags": ["-fplugin=x.so"]}, "compiler flags"),
        ({"cflags": ["-o/tmp/x"]}, "compiler flags"),
        ({"cflags": ["@file"]}, "compiler flags"),
        ({"arena_bytes": 2**40}, "4,294,967,296"),
    ],
)
def test_a_field_that_cannot_be_right_is_named(changes, message):
    with pytest.raises(PlanishError, match=f"net.json .*{message}"):
        parse(json.loads(VERSION_1.read_text()) | changes)


@pytest.mark.parametrize("options", [{}, {"deny": "kind:mul"}], ids=["whole", "partitioned"])
def test_any_value_in_any_place_is_read_or_refused(tmp_path, options):
    model = planish.load(running_sum("Mul"), shapes={"x": (1, 3)}, state={"total": "next"})
    planish.compile(model, tmp_path, target="portable", std=2, **options)
    text, refused = (tmp_path / "net.json").read_text(), 0
    for index, value in itertools.product(range(len(list(places(json.loads(text))))), ODD_VALUES):
        values = json.loads(text)
        container, key = list(places(values))[index]
        container[key] = value
        (tmp_path / "net.json").write_text(json.dumps(values))
        try:
            assert planish.load_build(tmp_path).parts
        except PlanishError:
            refused += 1
    assert refused > 500


def test_damaged_text_is_read_or_refused():
    generator, refused = random.Random(0), 0
    for text in [b"", b"[]", b"[" * 100_000, *(VERSION_1.read_bytes() for _ in range(1000))]:
        start = generator.randrange(len(text) + 1)
        damaged = (
            text[:start]
            + generator.randbytes(generator.randrange(3))
            + text[start + generator.randrange(4) :]
        )
        try:
            parse_manifest(parse_fields(damaged, "net.json"))
        except PlanishError:
            refused += 1
    assert refused > 300
