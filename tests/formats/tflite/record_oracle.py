"""Stores random models with TFLite Micro's outputs, for platforms that lack it.

Run `python -m tests.formats.tflite.record_oracle` after changing the cases.
"""

from pathlib import Path

import numpy as np

from tests.support.tflite_cases import TYPES, cases_for, random_model
from tests.support.tflite_differential import ask_oracle

_RUNS = 2


def _path(type):
    return Path(__file__).with_name(f"oracle_{type.lower()}.npz")


def record(type):
    data = random_model(cases_for(type), type, widest=6, tallest=4)
    arrays = {"model": np.frombuffer(data, np.uint8)}
    for role, runs in zip(("input", "output"), ask_oracle(data, _RUNS), strict=True):
        fields = [(name, values.dtype, values.shape) for name, values in runs[0].items()]
        arrays[role] = np.array([tuple(run.values()) for run in runs], fields)
    np.savez_compressed(_path(type), **arrays)


def recorded(type):
    """The model, its samples, and the outputs for each."""
    with np.load(_path(type), max_header_size=2**16) as arrays:
        samples, outputs = (
            [{name: np.asarray(run[name]) for name in run.dtype.names} for run in arrays[role]]
            for role in ("input", "output")
        )
        return arrays["model"].tobytes(), samples, outputs


if __name__ == "__main__":
    for type in TYPES:
        record(type)
