"""Seeded random graphs give ONNX Runtime's outputs. `python -m benchmarks.random_onnx` runs thousands."""

import pytest

from tests.support.random_onnx import compiled_faults, interpreter_faults, random_case


@pytest.fixture(scope="module")
def cases():
    return [random_case(seed) for seed in range(150)]


def test_the_interpreter_agrees_with_onnx_runtime(cases):
    assert interpreter_faults(cases) == []


def test_code_for_this_host_agrees_with_onnx_runtime(cases):
    assert compiled_faults(cases[:24], "host") == []


def test_code_for_a_cortex_m_agrees_with_onnx_runtime(cases):
    assert compiled_faults(cases[24:36], "cortex-m4") == []
