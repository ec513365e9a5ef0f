import json
import random
from pathlib import Path

import numpy as np
import pytest

from planish.errors import PlanishError
from planish.partition import Boundary, Port

VERSION_1 = Path(__file__).with_name("boundary.v1.json")
IMAGE = Port("image", (1, 2, 1, 3), 0.5, 10, signed=False, permutation=(0, 2, 3, 1))
SCORE = Port("score", (), 0.25)


def test_values_are_rounded_and_saturated_and_nan_is_the_zero_point():
    values = [0.999, -0.999, 0.5, 1.5, 1e30, -1e300, np.inf, np.nan]
    stored = Boundary([Port("x", (8,), 1, zero_point=3)]).encode({"x": values})
    assert np.frombuffer(stored, np.int8).tolist() == [4, 2, 3, 5, 127, -128, 127, 3]


def test_tensors_lie_end_to_end_each_in_its_own_sign_and_layout():
    boundary = Boundary([IMAGE, SCORE])
    tensors = {"score": np.float32(-0.5), "image": np.float32([[[[0, 1, 2]], [[100, -5, -1]]]])}
    assert list(boundary.encode(tensors)) == [10, 210, 12, 0, 14, 8, 254]
    for name, values in boundary.decode(boundary.encode(tensors)).items():
        np.testing.assert_array_equal(values, tensors[name], strict=True)


def test_estimated_ports_hold_their_samples_within_half_a_step():
    noise = np.random.default_rng(0).normal(size=(20, 3, 4, 5))
    samples = {"signed": noise, "unsigned": np.abs(noise) * 100, "silent": np.zeros((20, 2))}
    boundary = Boundary.estimate(samples, {"signed": (1, 2, 0)})
    assert [(port.signed, port.permutation) for port in boundary.ports] == [
        (True, (1, 2, 0)),
        *[(False, None)] * 2,
    ]
    assert boundary.ports[1].scale == pytest.approx(samples["unsigned"].max() / 255)
    for index in range(20):
        decoded = boundary.decode(boundary.encode({name: stack[index] for name, stack in samples.items()}))
        for port in boundary.ports:
            assert np.abs(decoded[port.name] - samples[port.name][index]).max() <= port.scale * 0.5001


def test_a_version_1_file_loads_and_is_what_save_writes(tmp_path):
    assert Boundary.load(VERSION_1) == Boundary([IMAGE, SCORE])
    Boundary([IMAGE, SCORE]).save(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_text() == VERSION_1.read_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Port("x", (2,), 0), "positive float32 scale"),
        (lambda: Port("x", (2,), np.nan), "positive float32 scale"),
        (lambda: Port("x", (-1,), 1), "none negative"),
        (lambda: Port("x", (2.5,), 1), "integers as its shape"),
        (lambda: Port("x", (2,), 1, -1, signed=False), "from 0 to 255"),
        (lambda: Port("x", (2, 3), 1, permutation=(0, 0)), "each of its axes once"),
        (lambda: Boundary([SCORE, SCORE]), "name of its own"),
        (lambda: Boundary([SCORE]).encode({}), "has the ports"),
        (lambda: Boundary([SCORE]).encode({"score": "high"}), "real numbers"),
        (lambda: Boundary([IMAGE]).encode({"image": np.zeros((1, 1, 3, 2))}), "has shape"),
        (lambda: Boundary([IMAGE]).decode(b"12345"), "takes 6 bytes"),
        (lambda: Boundary.estimate({"x": [[np.nan]]}), "NaN"),
        (lambda: Boundary.estimate({"x": []}), "no samples"),
        (lambda: Boundary.estimate({"x": [[1]]}, {"z": (0,)}), "permutation for 'z'"),
        (lambda: Boundary.load("absent.json"), "absent.json cannot be read"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(PlanishError, match=message):
        call()


def test_a_mutated_file_loads_or_is_refused_by_name(tmp_path):
    chooser, path, refused = random.Random(0), tmp_path / "mutated.json", 0
    for _ in range(300):
        saved = json.loads(VERSION_1.read_text())
        holder = chooser.choice([saved, *saved["ports"]])
        holder[chooser.choice([*holder, "other"])] = chooser.choice(
            [-1, 2, 10**30, 1e300, "nan", None, [], [[]], {}]
        )
        path.write_text(json.dumps(saved)[: chooser.choice([None] * 9 + [40])])
        try:
            Boundary.load(path)
        except PlanishError as error:
            refused += str(path) in str(error)
    assert 200 < refused < 300


@pytest.mark.parametrize("method", [Boundary.estimate, Boundary([Port("x", (2, 3), 1.0)]).encode])
def test_an_array_without_a_name_is_refused(method):
    with pytest.raises(PlanishError, match="dict of arrays by name"):
        method(np.ones((2, 3)))
