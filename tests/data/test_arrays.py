import pickle
import tracemalloc

import numpy as np
import pytest

from planish.data import numpy_files, open_samples
from planish.errors import PlanishError
from planish.ir.graph import Preprocessing
from planish.ir.tensor import Grid
from tests.data.models import image_model, labels_of, passthrough, read

VALUES = np.random.default_rng(0).normal(size=(7, 2, 3)).astype(np.float32)
MODEL = passthrough((1, 2, 3))
FORMS = {
    "plain": VALUES,
    "float64": VALUES.astype(np.float64),
    "big-endian": VALUES.astype(">f4"),
    "fortran": np.asfortranarray(VALUES),
    "leading one": VALUES[:, np.newaxis],
    "fortran with a leading one": np.asfortranarray(VALUES[:, np.newaxis]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_save_an_array_gives_the_same_samples(tmp_path, monkeypatch, form):
    monkeypatch.setattr(numpy_files, "BLOCK_BYTES", 64)
    folder = tmp_path / "données à part"
    folder.mkdir()
    np.save(folder / "a.npy", FORMS[form])
    np.savez(folder / "b.npz", x=FORMS[form])
    np.savez_compressed(folder / "c.npz", input=FORMS[form], x=[0])
    for source in (*folder.iterdir(), FORMS[form], {"x": FORMS[form]}, iter(FORMS[form]), list(FORMS[form])):
        np.testing.assert_array_equal(read(source, MODEL), VALUES, strict=True)
    chosen = [sample.inputs["input"][0] for sample in open_samples(folder, MODEL)[1::3]]
    np.testing.assert_array_equal(chosen, np.tile(VALUES, (3, 1, 1))[1::3])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, None])
def test_a_large_file_is_read_in_constant_memory(tmp_path, save):
    path, values = tmp_path / ("big.npz" if save else "big.npy"), np.zeros((400, 10_000), np.float32)
    save(path, x=values) if save else np.save(path, values)
    tracemalloc.start()
    count = sum(1 for _ in open_samples(path, passthrough((1, 10_000))))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 400
    assert peak < values.nbytes / 10


@pytest.mark.parametrize("labels", [[2, 0, 1], [[2.0], [0.0], [1.0]], np.eye(3)[[2, 0, 1]]])
def test_y_holds_labels(labels):
    assert labels_of({"x": VALUES[:3], "y": labels}, MODEL) == [2, 0, 1]


@pytest.mark.parametrize("targets", [[0.5, 1, 2], [0, 1], ["a", "b", "c"], VALUES[:3]])
def test_a_y_that_is_no_labels_is_ignored_with_a_warning(caplog, targets):
    assert labels_of({"x": VALUES[:3], "y": targets}, MODEL) == [None] * 3
    assert "ignored" in caplog.text


def test_several_inputs_are_found_by_name_even_one_named_y():
    (sample,) = open_samples({"y": VALUES[0], "x": VALUES[1]}, passthrough((1, 2, 3), names="xy"))
    np.testing.assert_array_equal([sample.inputs["y"][0], sample.inputs["x"][0]], VALUES[:2])
    assert sample.label is None


def test_only_the_declared_integer_type_passes_unchanged():
    model, stored = passthrough(dtype=np.int8, grid=Grid.of(0.5, 3)), np.array([[-128, 0, 1, 100]], np.int8)
    assert read(stored, model).tolist() == stored.tolist()
    assert read(stored.astype(np.int16), model).tolist() == [[-128, 3, 5, 127]]
    assert read(stored, model, preprocessing=Preprocessing(std=(4,))).tolist() == [[-61, 3, 3, 53]]


def test_plain_integer_inputs_are_rounded_and_saturated():
    assert read(np.array([[-4, 0.6, 254.4, 1e30]]), passthrough(dtype=np.uint8)).tolist() == [
        [0, 1, 254, 255]
    ]


def test_mean_and_std_follow_the_channels_after_bgr():
    pixels = np.arange(27.0).reshape(1, 3, 3, 3)
    options = {"preprocessing": Preprocessing((1, 2, 3), (2, 4, 8), bgr=True)}
    expected = (pixels[..., ::-1] - [1, 2, 3]) / [2, 4, 8]
    np.testing.assert_array_equal(
        read(pixels, image_model(pixels.shape, channels_last=True), **options), expected
    )
    first = read(pixels.transpose(0, 3, 1, 2), image_model(pixels.shape), **options)
    np.testing.assert_array_equal(first, expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("preprocessing", "cause"),
    [
        (Preprocessing(std=(0,)), "no --std may be zero"),
        (Preprocessing((1, 2), (1, 2, 3)), "--mean has 2 values and --std 3"),
        (Preprocessing((1, 2)), "describe 2 channels, but .* read 3"),
    ],
)
def test_preprocessing_that_cannot_apply_is_refused(preprocessing, cause):
    with pytest.raises(PlanishError, match=cause):
        read(np.zeros((1, 3, 4, 4)), image_model((1, 3, 4, 4)), preprocessing=preprocessing)


def test_each_file_is_a_stream_and_no_shard_cuts_one(tmp_path):
    for name, part in zip("abc", np.split(VALUES, [3, 5]), strict=True):
        np.save(tmp_path / name, part)
    samples = open_samples(tmp_path, MODEL, stream=True)
    assert [sample.resets for sample in samples] == [True, False, False, True, False, True, False]
    assert [len(shard) for shard in samples.shards(7)] == [3, 2, 2]
    assert all(sample.resets for sample in open_samples(tmp_path, MODEL))


@pytest.mark.parametrize("hand_over", [np.asarray, iter])
def test_a_pickled_shard_carries_only_its_own_samples(hand_over):
    values = np.random.default_rng(0).normal(size=(100, 1000)).astype(np.float32)
    stored = pickle.dumps(open_samples(hand_over(values), passthrough((1, 1000))).shards(10)[3])
    assert len(stored) < values.nbytes / 8
    np.testing.assert_array_equal(
        [sample.inputs["input"][0] for sample in pickle.loads(stored)], values[30:40]
    )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": VALUES.mT}, r"shape \(7, 3, 2\), but .* shape \(1, 2, 3\)\. The data is in another layout"),
        ({"x": VALUES[:, 0]}, r"Save it as \(samples, 2, 3\)"),
        ({"x": VALUES.astype(object)}, "pickled"),
        ({"x": VALUES.astype(complex)}, "complex128"),
        ({"x": VALUES[:0]}, "no samples"),
        (
            {"x": np.where(np.arange(7)[:, None, None] == 4, np.nan, VALUES)},
            r"'input' of .*npz\[4\] holds NaN",
        ),
        ({"x": np.full((1, 2, 3), 1e300)}, "too large for float32"),
        ({"pictures": VALUES}, r"no array for the input 'input'; it holds \['pictures'\]"),
    ],
)
def test_unusable_arrays_are_refused_with_the_file_and_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(PlanishError, match=cause) as refusal:
        read(tmp_path / "data.npz", MODEL)
    assert "data.npz" in str(refusal.value)


@pytest.mark.parametrize("name", ["cut.npy", "cut.npz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    path = tmp_path / name
    np.save(path, VALUES) if name.endswith("npy") else np.savez_compressed(path, x=VALUES)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(PlanishError, match=name):
            read(path, MODEL)
