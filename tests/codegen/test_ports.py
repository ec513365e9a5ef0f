from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from planish.data import open_samples
from planish.ir.builder import Builder
from planish.ir.graph import Preprocessing
from planish.ir.ops.reduce import Fold, Pool
from planish.ir.ops.unary import Dequantize, Quantize
from planish.ir.ops.window import Window
from planish.ir.tensor import FLOAT32, INT8, INT16, UINT8, Grid, Tensor
from planish.partition import Boundary, Port
from tests.support.compiled import check_compiled, generate, run_main

PORTS = [
    Port("planes", (1, 3, 9, 11), 0.0186, -14, permutation=(0, 2, 3, 1)),
    Port("batch", (2, 2, 4, 8), 0.25, 128, signed=False, permutation=(0, 2, 3, 1)),
    Port("deep", (1, 7, 17), 0.1, -128, permutation=(0, 2, 1)),
    Port("shuffled", (2, 3, 2, 70), 3.0, 5, permutation=(2, 3, 1, 0)),
    Port("short", (5, 5, 3), 0.5, permutation=(2, 0, 1)),
    Port("flat", (129,), 1e-3, 127),
]
EDGES = [np.nan, -np.nan, np.inf, -np.inf, 1e30, -1e30, -1.3e7, 4.2e6, -0.0, 0.49999997]


def awkward_values(random, shape, scale):
    """Ties, their neighbours, and values beyond any grid."""
    values = (random.integers(-600, 600, shape) / 2).astype(FLOAT32) * np.float32(scale)
    values = np.nextafter(values, values + random.integers(-1, 2, shape).astype(FLOAT32))
    values.flat[random.choice(values.size, len(EDGES), replace=False)] = np.float32(EDGES) * np.float32(scale)
    return values


def through_ports(ports, dtype=None, ties_away=False):
    """A graph that is nothing but its ports: each input is stored, and comes back as an output."""
    builder, inputs, outputs = Builder(), {}, {}
    for port in ports:
        order = port.permutation or range(len(port.shape))
        inputs[port.name] = Tensor(port.name, port.shape)
        types = {
            "dtype": dtype or (INT8 if port.signed else UINT8),
            "grid": Grid.of(port.scale, port.zero_point),
        }
        stored = builder.add(
            Quantize(ties_away), builder.transpose(inputs[port.name], order), name="q", **types
        )
        real = builder.add(Dequantize(), stored, name="real")
        outputs[f"{port.name}_out"] = builder.transpose(real, np.argsort(order).tolist())
    return builder.finish(inputs, outputs)


@pytest.mark.parametrize(("compiler", "optimize"), [("gcc", "speed"), ("clang", "speed"), ("gcc", "size")])
def test_the_c_writes_and_reads_the_same_bytes_as_a_boundary(compiler, optimize):
    random = np.random.default_rng(0)
    tensors = {port.name: awkward_values(random, port.shape, port.scale) for port in PORTS}
    calls = "".join(
        f"""
        if (fread(values, 4, NET_INPUT{n}_BYTES, stdin) != NET_INPUT{n}_BYTES) return 1;
        net_set_input{n}(arena, values);
        fwrite(net_input{n}(arena), 1, NET_INPUT{n}_BYTES, stdout);
        memmove(net_output{n}(arena), net_input{n}(arena), NET_INPUT{n}_BYTES);
        net_get_output{n}(arena, values);
        fwrite(values, 4, NET_INPUT{n}_BYTES, stdout);"""
        for n in range(len(PORTS))
    )
    main = f"""
        #include <stdio.h>
        #include <string.h>
        #include "net.h"
        static float values[1024], arena[NET_ARENA_BYTES / 4 + 1];
        int main(void) {{ {calls} return 0; }}"""
    expected = b""
    for port in PORTS:
        stored = Boundary([port]).encode({port.name: tensors[port.name]})
        expected += stored + Boundary([port]).decode(stored)[port.name].tobytes()
    floats = b"".join(values.tobytes() for values in tensors.values())
    options = {"compiler": compiler, "optimize": optimize, "sanitize": compiler == "gcc"}
    assert run_main(through_ports(PORTS), "portable", main, stdin=floats, **options) == expected


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_ties_go_away_from_zero_where_the_model_says_so(dtype):
    port = Port("x", (1, 3, 200), 0.25 if dtype == INT8 else 2**-9, permutation=(0, 2, 1))
    values = awkward_values(np.random.default_rng(1), port.shape, 0.25)
    values[0, 1] = (np.arange(-100, 100) + 0.5) * port.scale
    check_compiled(through_ports([port], dtype, ties_away=True), samples=[{"x": values}], min_snr=None)


def picture_model(source, order, preprocessing, quantize):
    builder = Builder()
    image = builder.transpose(source, order)
    if quantize:
        image = builder.add(Quantize(), image, name="q", dtype=INT8, grid=Grid.of(0.015, -9))
    pooled = builder.add(Pool(Fold.MAX, Window((2, 2))), image, name="pool")
    return builder.finish({"x": source}, {"y": pooled}, preprocessing=preprocessing)


IMAGENET = Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


@pytest.mark.parametrize(
    ("source", "order", "preprocessing", "quantize"),
    [
        (Tensor("x", (1, 3, 16, 17)), (0, 2, 3, 1), replace(IMAGENET, bgr=True), True),
        (Tensor("x", (1, 3, 16, 17), INT8, Grid.of(0.02, 3)), (0, 2, 3, 1), IMAGENET, False),
        (Tensor("x", (1, 16, 17, 1)), (0, 1, 2, 3), Preprocessing(std=(255,)), False),
    ],
    ids=["quantized port", "channels-first int8", "grey float"],
)
def test_pixels_with_a_row_stride_give_the_input_of_the_same_image_file(
    tmp_path, source, order, preprocessing, quantize
):
    graph, channels = picture_model(source, order, preprocessing, quantize), source.size // (16 * 17)
    frame = np.random.default_rng(0).integers(0, 256, (16, 20, channels), UINT8)
    frame[:, :16] = (np.arange(256).reshape(16, 16, 1) + 40 * np.arange(channels)) % 256
    Image.fromarray(frame[:, :17].squeeze()).save(tmp_path / "picture.png")
    (sample,) = open_samples(tmp_path, graph)
    expected = sample.inputs["x"]
    if quantize:
        expected = graph.outputs["y"].quantize(expected).transpose(order)
    main = f"""
        #include <stdio.h>
        #include "net.h"
        static uint8_t frame[{frame.size - 3 * channels}];
        static float arena[NET_ARENA_BYTES / 4 + 1];
        int main(void) {{
            if (fread(frame, sizeof frame, 1, stdin) != 1) return 1;
            net_set_pixels(arena, frame, {20 * channels});
            return fwrite(net_input0(arena), NET_INPUT0_BYTES, 1, stdout) != 1;
        }}"""
    assert run_main(graph, "portable", main, stdin=frame.tobytes(), sanitize=True) == expected.tobytes()


def test_a_model_without_a_saved_mean_has_no_pixel_function():
    graph = picture_model(Tensor("x", (1, 3, 4, 4)), (0, 2, 3, 1), None, True)
    assert b"set_pixels" not in generate(graph).files["net.h"]
