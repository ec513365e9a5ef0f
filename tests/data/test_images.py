from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from planish.errors import PlanishError
from planish.ir.graph import Preprocessing
from tests.data.models import image_model, labels_of, passthrough, read

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
CLEAN = Image.fromarray(PIXELS)
MODEL = image_model((1, 4, 6, 3), channels_last=True)


def save_rotated(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    CLEAN.rotate(90, expand=True).save(path, exif=exif)


COLOUR_FORMS = {
    "upper case.PNG": CLEAN.save,
    "rgba.png": CLEAN.convert("RGBA").save,
    "palette.png": CLEAN.quantize().save,
    "cmyk.tiff": CLEAN.convert("CMYK").save,
    "tournée.png": save_rotated,
}


@pytest.mark.parametrize("name", COLOUR_FORMS)
def test_every_way_to_save_a_picture_gives_the_same_pixels(tmp_path, name):
    COLOUR_FORMS[name](tmp_path / name)
    for stray in ("Thumbs.db", ".DS_Store", "._picture.png", "labels.csv", "README.txt"):
        (tmp_path / stray).write_text("stray")
    np.testing.assert_array_equal(read(tmp_path, MODEL), [PIXELS])


@pytest.mark.parametrize("grey", [PIXELS[..., 0], PIXELS[..., 0].astype(np.uint16) * 257], ids=["8", "16"])
def test_grey_pictures_fill_one_channel_or_three(tmp_path, grey):
    Image.fromarray(grey).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(read(tmp_path, MODEL), [PIXELS[..., :1].repeat(3, axis=2)])
    np.testing.assert_array_equal(read(tmp_path, passthrough((1, 4, 6))), [PIXELS[..., 0]])


def test_pixels_take_the_layout_that_the_layers_read(tmp_path):
    Image.fromarray(PIXELS[:3, :3]).save(tmp_path / "square.png")
    first, last = (read(tmp_path, image_model((1, 3, 3, 3), channels_last=flag))[0] for flag in (False, True))
    np.testing.assert_array_equal(last, PIXELS[:3, :3])
    np.testing.assert_array_equal(first, last.transpose(2, 0, 1))


def test_another_size_is_scaled_to_cover_and_cropped_at_the_centre(tmp_path):
    wide = np.zeros((8, 40, 3), np.uint8)
    wide[:, 12:28] = 200
    Image.fromarray(wide).save(tmp_path / "wide.png")
    np.testing.assert_array_equal(read(tmp_path, MODEL), np.full((1, 4, 6, 3), 200))


def test_saved_preprocessing_is_the_default_for_image_files_only(tmp_path):
    CLEAN.save(tmp_path / "a.png")
    model = replace(MODEL, preprocessing=Preprocessing((128,), (2,)))
    np.testing.assert_array_equal(read(tmp_path, model), [(PIXELS - 128.0) / 2])
    np.testing.assert_array_equal(read(tmp_path, model, preprocessing=Preprocessing()), [PIXELS])
    np.testing.assert_array_equal(read(PIXELS, model), [PIXELS])


def test_subfolders_give_labels_in_sorted_order_and_an_empty_one_counts(tmp_path):
    for name in ("dog", "cat", "deer", ".ipynb_checkpoints"):
        (tmp_path / name).mkdir()
    for name in ("dog/1.png", "cat/1.png", "cat/2.png"):
        CLEAN.save(tmp_path / name)
    assert labels_of(tmp_path, MODEL) == [0, 0, 2]


def test_a_damaged_picture_is_named(tmp_path):
    CLEAN.save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:60])
    with pytest.raises(PlanishError, match=r"cut\.png"):
        read(tmp_path, MODEL)


def test_a_layout_that_no_layer_shows_is_not_guessed(tmp_path):
    CLEAN.save(tmp_path / "a.png")
    with pytest.raises(PlanishError, match="as one picture"):
        read(tmp_path, passthrough((1, 4, 6, 3)))
