import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from planish import PlanishError, pack, unpack
from tests.support.environment import shared


def test_bytes_match_the_reference_vectors():
    for vector in json.loads(shared("packing_vectors.json").read_text())["vectors"]:
        options = {"signed": vector["signed"], "layout": vector["layout"]}
        values, data = np.array(vector["values"]), bytes.fromhex(vector["hex"])
        assert pack(vector["values"], vector["bits"], **options) == data
        assert unpack(data, vector["bits"], values.shape, **options).tolist() == vector["values"]


def test_onnx_reads_the_flat_layout():
    values = np.random.default_rng(0).integers(-8, 8, (3, 5))
    tensor = helper.make_tensor("w", TensorProto.INT4, (3, 5), pack(values, 4, layout="flat"), raw=True)
    np.testing.assert_array_equal(numpy_helper.to_array(tensor).astype(int), values)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 8])
@given(st.lists(st.integers(0, 9), max_size=4), st.booleans(), st.sampled_from(["rows", "flat"]))
def test_unpack_reverses_pack_for_any_shape(bits, shape, signed, layout):
    values = np.random.default_rng(0).integers(0, 2**bits, shape) - signed * 2 ** (bits - 1)
    data = pack(values, bits, signed=signed, layout=layout)
    unpacked = unpack(data, bits, shape, signed=signed, layout=layout)
    np.testing.assert_array_equal(unpacked, np.asarray(values, np.int8 if signed else np.uint8), strict=True)


def test_eight_bits_pass_through():
    values = np.array([[-128, 5, 127], [0, -1, 3]], np.int8)
    assert pack(values, 8) == pack(np.asfortranarray(values), 8, layout="flat") == values.tobytes()


@pytest.mark.parametrize(
    ("value", "bits", "signed"),
    [
        (8, 4, True),
        (-5, 3, True),
        (-1, 2, False),
        (1, 1, True),
        (256, 8, False),
        (0.5, 4, True),
        (np.nan, 4, True),
    ],
)
def test_a_value_that_does_not_fit_is_refused(value, bits, signed):
    with pytest.raises(PlanishError, match=f"does not fit in {bits}"):
        pack([0, value], bits, signed=signed)


def test_wrong_widths_layouts_and_lengths_are_refused():
    with pytest.raises(PlanishError, match="bits cannot be 5"):
        pack([0], 5)
    with pytest.raises(PlanishError, match="layout cannot be 'columns'"):
        pack([0], 4, layout="columns")
    with pytest.raises(PlanishError, match=r"takes 4 bytes .* has 3"):
        unpack(b"abc", 4, (2, 3))
