"""Converting a 224x224x3 float image to channels-last int8: the generated C against NumPy.

    python -m benchmarks.conversion [TARGET ...]

The C is timed through `Build.run` on a network that is only its input port, so the call is included.
The contenders take turns, after their bytes have been compared.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import planish
from planish.ir.builder import Builder
from planish.ir.ops.unary import Quantize
from planish.ir.tensor import INT8, Grid, Tensor

PORT = planish.Port("image", (1, 3, 224, 224), 0.0186, -14, permutation=(0, 2, 3, 1))
ROUNDS = 500


def port_only_model():
    builder, image = Builder(), Tensor(PORT.name, PORT.shape)
    moved = builder.transpose(image, PORT.permutation)
    stored = builder.add(
        Quantize(), moved, name="stored", dtype=INT8, grid=Grid.of(PORT.scale, PORT.zero_point)
    )
    return planish.Model(builder.finish({PORT.name: image}, {"stored": stored}))


def as_usually_written(image):
    steps = np.rint(image / np.float32(PORT.scale)) + PORT.zero_point
    return np.ascontiguousarray(np.clip(steps, -128, 127).astype(np.int8).transpose(PORT.permutation))


def in_place(steps, stored, image):
    """Without an allocation, and transposing a plane at a time, which NumPy does faster."""
    np.divide(image, np.float32(PORT.scale), out=steps)
    np.rint(steps, out=steps)
    steps += PORT.zero_point
    np.clip(steps, -128, 127, out=steps)
    for channel in range(PORT.shape[1]):
        stored[..., channel] = steps[:, channel]
    return stored


def generated(build, image):
    return build.run(image)["stored"]


def main(targets):
    image = np.random.default_rng(0).standard_normal(PORT.shape, np.float32)
    contenders = {
        "NumPy": as_usually_written,
        "NumPy, in place": partial(in_place, np.empty_like(image), as_usually_written(image)),
    }
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            build = planish.compile(port_only_model(), Path(folder, target), target=target)
            contenders[f"Generated C, `{target}`"] = partial(generated, build)
    expected = planish.Boundary([PORT]).encode({PORT.name: image})
    for name, convert in contenders.items():
        assert convert(image).tobytes() == expected, f"{name} gives other bytes"
    durations = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, convert in contenders.items():
            start = time.perf_counter()
            convert(image)
            durations[name].append(time.perf_counter() - start)
    medians = {name: np.median(times) * 1e6 for name, times in durations.items()}
    best = min(median for name, median in medians.items() if name.startswith("NumPy"))
    print("| Conversion | Median µs | Speed against the faster NumPy |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:.0f} | {best / median:.1f} |")


if __name__ == "__main__":
    main(sys.argv[1:] or ["host", "portable"])
