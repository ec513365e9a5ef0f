import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planish
from tests.support.compiled import run_compiled, runnable
from tests.support.environment import corpus
from tests.support.example import float_model, pictures, quantized_model, running_sum, text_model


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return planish.compile(quantized_model(), tmp_path_factory.mktemp("build"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_build_gives_the_models_bits_for_any_form_of_the_input(build):
    x = pictures(1)["x"]
    expected = quantized_model().run(x)["scores"]
    strided = np.repeat(x, 2, axis=-1)[..., ::2]
    for form in (x, x[0], {"picture": x}, x.astype(">f8"), np.asfortranarray(x), strided, x.tolist()):
        np.testing.assert_array_equal(build.run(form)["scores"], expected, strict=True)


def test_a_large_float_input_is_read_in_place_whatever_its_strides(tmp_path):
    model = planish.load(text_model("g (float[100,100] x) => (float[100,100] y) { y = Neg(x) }"))
    build, x = planish.compile(model, tmp_path), np.arange(10_000, dtype=np.float32).reshape(100, 100)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for form in (x, x.T, x[::-1], unaligned):
        np.testing.assert_array_equal(build.run(form)["y"], -form)


def test_outputs_are_the_callers_own(build):
    first, second = (build.run(x)["scores"] for x in pictures(2)["x"])
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((1, 24, 24, 1)), r"shape \[1, 1, 24, 24\], and the array \[1, 24, 24, 1\]"),
        ({"other": np.zeros(1)}, "'picture'.*'other'"),
        (np.zeros((1, 24, 24), complex), "takes float32"),
    ],
)
def test_an_input_of_another_kind_is_refused(build, given, message):
    for subject in (build, quantized_model()):
        with pytest.raises(planish.PlanishError, match=message):
            subject.run(given)


def test_several_ports_keep_their_own_types(tmp_path):
    model = planish.load(
        text_model(
            "g (int8[2] a, float[2] b, int64[2] c) => (float[2] y, int64[2] z, bool[2] w)"
            " { f = Cast<to=1>(a)  y = Add(f, b)  z = Mul(c, c)  w = Less(f, b) }"
        )
    )
    build, given = planish.compile(model, tmp_path), {"c": [3, 2**20], "b": [0.5, -4], "a": [-2, 3]}
    outputs = {name: (values.dtype.name, values.tolist()) for name, values in build.run(given).items()}
    assert outputs == {"y": ("float32", [-1.5, -1]), "z": ("int64", [9, 2**40]), "w": ("bool", [True, False])}
    for wrong in ([0.5, 1], [1, 200]):
        with pytest.raises(planish.PlanishError, match="'a' takes int8"):
            build.run(given | {"a": wrong})


def test_a_port_may_be_empty(tmp_path):
    model = planish.load(text_model("g (int8[0] a, float[0] b) => (float[0] y) { y = Neg(b) }"))
    build, given = planish.compile(model, tmp_path), {"a": np.zeros(0, np.int8), "b": np.zeros(0)}
    for outputs in (build.run(given), *run_compiled(model.graph, "portable", [given])):
        assert outputs["y"].shape == (0,)


def test_eight_threads_get_the_bits_of_one(build):
    samples = pictures(50)["x"]
    expected = [build.run(x)["scores"] for x in samples]
    with ThreadPoolExecutor(8) as pool:
        rounds = pool.map(lambda _: [build.run(x)["scores"] for x in samples], range(32))
        for results in rounds:
            np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_a_build_carries_state_until_reset_and_a_model_does_not(tmp_path, target):
    model = planish.load(running_sum(), state={"total": "next"})
    build, x = planish.compile(model, tmp_path, target=runnable(target)), np.ones((1, 3), np.float32)
    seen = [subject.run(x)["y"][0, 0] for subject in (build, build, build, model, model)]
    build.reset()
    assert [*seen, build.run(x)["y"][0, 0]] == [2, 4, 6, 2, 2, 2]


def test_running_changes_no_file_and_compiling_again_gives_the_same_bytes(build, tmp_path):
    planish.load_build(build.folder).run(pictures(1)["x"])
    assert contents(build.folder) == contents(planish.compile(quantized_model(), tmp_path).folder)


def test_compiling_again_keeps_users_files_and_drops_our_old_ones(tmp_path):
    old = planish.compile(float_model(), tmp_path, name="old", target="portable")
    mine = {"main.c": b"int main;", "a.json": b"[1]", "old_notes.txt": b""}
    for name, data in mine.items():
        (tmp_path / name).write_bytes(data)
    planish.compile(float_model(), tmp_path, name="new", target="portable")
    listed = json.loads((tmp_path / "new.json").read_text())["files"]
    assert {name: data for name, data in contents(tmp_path).items() if name not in listed} == mine
    assert old.run(pictures(1)["x"])["scores"].shape == (1, 6)


def test_a_folder_that_we_did_not_write_is_left_alone(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(planish.PlanishError, match="Give a new or an empty folder"):
        planish.compile(float_model(), tmp_path)
    assert contents(tmp_path) == {"CMakeLists.txt": b"mine"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("net.c", None, r"net\.c is missing"),
        ("net.json", "{", r"net\.json is damaged"),
        ("net.json", None, "no manifest"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, name, text, message):
    planish.compile(float_model(), tmp_path, target="portable")
    (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(text)
    with pytest.raises(planish.PlanishError, match=message):
        planish.load_build(tmp_path)


def test_an_integer_model_file_keeps_its_types(tmp_path):
    model = planish.load(corpus("mlperf_tiny/ad_int8.tflite"))
    x = np.random.default_rng(0).integers(-128, 128, (1, 640), np.int8)
    np.testing.assert_equal(planish.compile(model, tmp_path).run(x), model.run(x))
