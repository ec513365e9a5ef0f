"""A file that is no usable model gets one message that names it, the cause and the fix."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from planish.errors import PlanishError
from planish.formats import limits, read_model
from planish.ir.interpreter import run
from tests.support.command import refusal
from tests.support.onnx_models import make_model

WEIGHTS = np.arange(1024, dtype=np.float32).reshape(4, 256)


def dense_model(shape=(1, 4)):
    return make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": shape}, constants={"w": WEIGHTS})


def archive(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name in names:
            file.writestr(name, "")
    return data.getvalue()


def constant_of_shape(*shape):
    return make_model(
        [make_node("ConstantOfShape", ["shape"], ["y"])], {}, constants={"shape": np.int64(shape)}
    )


def oversized_weights():
    model = dense_model()
    model.graph.initializer[0].dims[:] = [2**20, 2**20]
    return model


CYCLE = [make_node("Add", ["x", "y"], ["a"]), make_node("Relu", ["a"], ["y"])]
FILES = {
    "empty": (b"", "empty"),
    "cut": (dense_model().SerializeToString()[:2000], "cut or damaged"),
    "text": (b"<html>Not found</html>", "not an ONNX or TFLite model"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    "torch": (archive("archive/data.pkl"), "torch.onnx.export"),
    "old torch": (pickle.dumps({"weight": 1}, protocol=2), "torch.onnx.export"),
    "safetensors": (b'\x10\0\0\0\0\0\0\0{"weight":{}}', "safetensors"),
    "keras": (archive("config.json", "model.weights.h5"), "Keras"),
    "old keras": (b"\x89HDF\r\n\x1a\n", "Keras"),
    "zip": (archive("model.onnx"), "Unpack"),
    "cycle": (make_model(CYCLE, {"x": (1,)}), "cycle"),
    "dangling": (make_model(CYCLE[1:], {"x": (1,)}), "nothing computes tensor 'a'"),
    "open": (dense_model(("N", "T", 4)), "--shape x=1,SIZE,4"),
    "mismatch": (dense_model((1, 5)), "MatMul node MatMul_0"),
    "large input": (dense_model((2**40, 4)), "limit for one tensor"),
    "large weights": (oversized_weights(), "limit for one tensor"),
    "large folded": (constant_of_shape(2**20, 2**20), "limit for one tensor"),
    "much folded": (constant_of_shape(2**13, 2**13 + 1), "limit of 256 MiB"),
}


@pytest.mark.parametrize("case", FILES)
def test_a_bad_file_is_refused_with_its_name_and_cause(case, tmp_path):
    contents, cause = FILES[case]
    path = tmp_path / "my model.onnx"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    with pytest.raises(PlanishError, match=cause) as error:
        read_model(path)
    assert str(error.value).startswith(str(path))


def test_the_command_refuses_a_missing_file(tmp_path):
    assert "absent.onnx" in refusal("inspect", tmp_path / "absent.onnx")


def test_a_saved_model_folder_is_told_how_to_convert(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(PlanishError, match="from_saved_model"):
        read_model(tmp_path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "large.onnx").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(PlanishError, match="limit is 2047 MiB"):
        read_model(tmp_path / "large.onnx")


def test_a_graph_past_the_limit_is_refused():
    model = dense_model()
    model.graph.node.extend([onnx.NodeProto()] * limits.MAX_NODES)
    with pytest.raises(PlanishError, match="limit of 100,000 nodes"):
        read_model(model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"z": (1, 4)}}, "no such input. It has: x"),
        ({"shapes": {"x": (1, 5)}}, r"declares \[N, 4\]"),
        ({"shapes": {"x": (0, 4)}}, "from 1 up"),
        ({"outputs": ["z"]}, "no such tensor"),
        ({"state": {"x": "z"}}, "no such output"),
        ({"state": {"x": "y"}}, r"pairs float32\[1,4\] with float32\[1,256\]"),
    ],
)
def test_options_that_miss_the_model_are_refused(options, cause):
    with pytest.raises(PlanishError, match=cause):
        read_model(dense_model(("N", 4)), **options)


@pytest.fixture
def split_model(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "net.onnx"
    onnx.save(dense_model(), path, save_as_external_data=True, location="weights.bin")
    return path


def test_external_data_is_found_from_another_folder(split_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = read_model(split_model.relative_to(tmp_path))
    assert np.array_equal(run(graph, {"x": np.ones((1, 4))})["y"][0], WEIGHTS.sum(0))


def test_missing_or_short_external_data_is_named(split_model):
    weights = split_model.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(PlanishError, match=r"weights\.bin', which is too short"):
        read_model(split_model)
    weights.unlink()
    with pytest.raises(PlanishError, match=r"weights\.bin', which is missing"):
        read_model(split_model)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_models_folder_is_not_read(way, split_model, tmp_path):
    outside = split_model.with_name("weights.bin").rename(tmp_path / "weights.bin")
    split_model.with_name("weights.bin").symlink_to(outside)
    model = onnx.load(split_model, load_external_data=False)
    (tensor,) = model.graph.initializer
    assert tensor.data_location == TensorProto.EXTERNAL
    tensor.external_data[0].value = {
        "relative": "../weights.bin",
        "absolute": str(outside),
        "link": "weights.bin",
    }[way]
    split_model.write_bytes(model.SerializeToString())
    with pytest.raises(PlanishError, match=r"weights\.bin', outside the model's folder"):
        read_model(split_model)
