"""The layers of random ONNX graphs. Each takes a sketch, the tensor to read, and the earlier tensors.

Where a layer avoids a combination, ONNX Runtime departs from the standard there, and the node tests and
`test_pitfalls.py` hold the right answer.
"""

import math

import numpy as np
from onnx import TensorProto


class Unsuitable(Exception):
    """The layer does not fit this tensor, or ONNX Runtime does not run it."""


def suits(condition):
    if not condition:
        raise Unsuitable


def _window(sketch, shape, *, dilated):
    rank = len(shape) - 2
    suits(rank > 0)
    window = {"kernel_shape": sketch.integers(1, 4, rank), "strides": sketch.integers(1, 3, rank)}
    if sketch.pick(True, False, False):
        # It ignores dilation in SAME padding, and lets that padding be negative.
        window["strides"] = np.minimum(window["strides"], window["kernel_shape"]).tolist()
        return window | {"auto_pad": sketch.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    window["pads"] = [sketch.integer(0, size - 1) for size in window["kernel_shape"] * 2]
    return window | ({"dilations": sketch.integers(1, 2, rank)} if dilated else {})


def _groups(sketch, channels):
    return sketch.pick(1, channels, *(count for count in range(1, channels) if channels % count == 0))


def convolution(sketch, source, _):
    shape = sketch.shape(source)
    window, groups = _window(sketch, shape, dilated=True), _groups(sketch, shape[1] if len(shape) > 2 else 1)
    outputs, taps = (
        groups * sketch.integer(1, 8 if groups == 1 else 2),
        (shape[1] // groups, *window["kernel_shape"]),
    )
    weights = sketch.normal(outputs, *taps, gain=math.prod(taps) ** -0.5)
    return sketch.node(
        "Conv", source, weights, *sketch.pick([], [sketch.normal(outputs)]), group=groups, **window
    )


def transposed_convolution(sketch, source, _):
    shape = sketch.shape(source)
    window = _window(sketch, shape, dilated=True)
    groups, width = _groups(sketch, shape[1]), sketch.integer(1, 3)
    if "pads" in window:
        window["output_padding"] = [sketch.integer(0, stride - 1) for stride in window["strides"]]
    weights = sketch.normal(shape[1], width, *window["kernel_shape"], gain=0.4)
    bias = sketch.pick([], [sketch.normal(groups * width)])
    return sketch.node("ConvTranspose", source, weights, *bias, group=groups, **window)


def pool(sketch, source, _):
    shape, operator = sketch.shape(source), sketch.pick("MaxPool", "AveragePool", "LpPool")
    since = {"MaxPool": 10, "AveragePool": 99, "LpPool": 18}[operator]
    window = _window(sketch, shape, dilated=sketch.opset >= since)
    extents = (np.array(window["kernel_shape"]) - 1) * window.get("dilations", 1) + 1
    suits(np.all(extents <= shape[2:]))
    if "pads" in window:
        window |= sketch.since(18 if operator == "LpPool" else 10, ceil_mode=sketch.pick(0, 1))
    if operator == "AveragePool":
        window["count_include_pad"] = (
            sketch.pick(0, 1) if sketch.opset >= 19 or not window.get("ceil_mode") else 0
        )
    return sketch.node(operator, source, **window)


def global_pool(sketch, source, _):
    return sketch.node(sketch.pick("GlobalAveragePool", "GlobalMaxPool"), source)


def activation(sketch, source, _):
    if sketch.pick(True, False):
        return sketch.node(sketch.pick("Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "Abs", "Neg"), source)
    if sketch.pick(True, False):
        return sketch.node(sketch.pick("Erf", "Softplus", "Softsign", "Gelu", "Mish", "Selu", "Sin"), source)
    return sketch.node(
        sketch.pick("LeakyRelu", "Elu", "HardSigmoid", "Celu"), source, alpha=sketch.pick(0.3, 1.5)
    )


def clip(sketch, source, _):
    low, high = sketch.pick(-1.0, 0.0, 0.25), sketch.pick(0.5, 6.0)
    if sketch.opset < 11:
        return sketch.node("Clip", source, min=low, max=high)
    return sketch.node("Clip", source, sketch.pick("", np.float32(low)), np.float32(high))


def _partner(sketch, shape):
    """A constant that broadcasts against a shape."""
    return sketch.normal(*(sketch.pick(1, size) for size in shape[sketch.integer(0, len(shape)) :]))


def arithmetic(sketch, source, reached):
    operator = sketch.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Mean", "PRelu", "Div")
    other = _partner(sketch, sketch.shape(source))
    if operator in ("PRelu", "Div"):
        return sketch.node(operator, source, other + np.copysign(np.float32(0.5), other))
    other = sketch.pick(other, sketch.pick(*reached), reached[-2:][0])
    return sketch.node(operator, *sketch.pick((source, other), (other, source)))


def selection(sketch, source, _):
    threshold = _partner(sketch, sketch.shape(source))
    condition = sketch.node(
        sketch.pick("Less", "Greater", "LessOrEqual", "GreaterOrEqual"), source, threshold
    )
    if sketch.pick(True, False):
        return sketch.node("Cast", condition, to=TensorProto.FLOAT)
    return sketch.node("Where", condition, source, _partner(sketch, sketch.shape(source)))


def normalization(sketch, source, _):
    shape = sketch.shape(source)
    suits(len(shape) > 1)
    scale, bias, mean = (sketch.normal(shape[1]) for _ in range(3))
    match sketch.pick("batch", "batch", "instance", "layer", "local"):
        case "batch":
            return sketch.node(
                "BatchNormalization", source, scale, bias, mean, np.abs(bias) + 0.5, epsilon=0.01
            )
        case "instance":
            return sketch.node("InstanceNormalization", source, scale, bias, epsilon=0.01)
        case "local":
            return sketch.node("LRN", source, size=sketch.pick(1, 3, 5), alpha=0.3)
    axis = sketch.axis(len(shape))
    suits(sketch.opset >= 17)
    return sketch.node("LayerNormalization", source, sketch.normal(*shape[axis:]), axis=axis, epsilon=0.01)


def softmax(sketch, source, _):
    suits(sketch.shape(source))
    return sketch.node(
        sketch.pick("Softmax", "LogSoftmax"), source, axis=sketch.axis(len(sketch.shape(source)))
    )


def reduction(sketch, source, _):
    rank = len(sketch.shape(source))
    suits(rank)
    operator = "Reduce" + sketch.pick("Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "LogSumExp")
    axes = list(
        {axis % rank: axis for axis in (sketch.axis(rank) for _ in range(sketch.integer(1, 2)))}.values()
    )
    since = 13 if operator == "ReduceSum" else 18
    return sketch.listed(operator, source, since, {"keepdims": sketch.pick(0, 1, 1)}, axes=axes)


def running_sum(sketch, source, _):
    suits(sketch.shape(source))
    axis = np.int64(sketch.axis(len(sketch.shape(source))))
    return sketch.node("CumSum", source, axis, exclusive=sketch.pick(0, 1), reverse=sketch.pick(0, 1))


def product(sketch, source, _):
    shape, outputs = sketch.shape(source), sketch.integer(1, 9)
    suits(shape)
    match sketch.pick("right", "left", "gram", "gemm"):
        case "right":
            weights = sketch.normal(*sketch.pick((), shape[:-2]), shape[-1], outputs, gain=shape[-1] ** -0.5)
            return sketch.node("MatMul", source, weights)
        case "left":
            return sketch.node("MatMul", sketch.normal(outputs, shape[-2:][0], gain=0.3), source)
        case "gram":
            suits(len(shape) > 1)
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            return sketch.node("MatMul", source, sketch.node("Transpose", source, perm=order))
    flat = sketch.node("Flatten", source, axis=sketch.integer(1, len(shape)))
    flip, weights_flip = sketch.pick(0, 0, 1), sketch.pick(0, 1)
    rows, depth = sketch.shape(flat)[:: -1 if flip else 1]
    weights = sketch.normal(*(depth, outputs)[:: -1 if weights_flip else 1], gain=depth**-0.5)
    factors = {"alpha": sketch.pick(1.0, 0.5), "beta": sketch.pick(1.0, -2.0)}
    bias = _partner(sketch, (rows, outputs))
    return sketch.node("Gemm", flat, weights, bias, transA=flip, transB=weights_flip, **factors)


def reshape(sketch, source, _):
    shape = list(sketch.shape(source))
    suits(0 < len(shape) < 6)
    axis = sketch.integer(0, len(shape) - 1)
    match sketch.pick("merge", "split", "unsqueeze", "squeeze", "transpose", "transpose"):
        case "merge":
            return sketch.node("Reshape", source, np.array([*[0] * axis, -1, *shape[axis + 2 :]]))
        case "split":
            return sketch.node("Reshape", source, np.array([*shape[:axis], 2, -1, *shape[axis + 1 :]]))
        case "unsqueeze":
            return sketch.listed("Unsqueeze", source, 13, axes=[sketch.axis(len(shape) + 1)])
        case "squeeze":
            return sketch.listed("Squeeze", source, 13, axes=[axis])
    return sketch.node("Transpose", source, perm=sketch.random.permutation(len(shape)).tolist())


def cut(sketch, source, _):
    shape = sketch.shape(source)
    suits(shape)
    axis = sketch.axis(len(shape))
    size = shape[axis]
    match sketch.pick("slice", "split", "gather", "elements", "top"):
        case "slice":
            start, end = sketch.integers(-size - 2, size + 2, 2)
            steps = sketch.since(10, steps=[sketch.pick(1, 1, 2, -1, -3)])
            return sketch.listed("Slice", source, 10, starts=[start], ends=[end], axes=[axis], **steps)
        case "split":
            first = sketch.integer(0, size)
            return sketch.listed("Split", source, 13, {"axis": axis}, outputs=2, split=[first, size - first])
        case "gather":
            indices = sketch.random.integers(-size, size, sketch.pick((), (3,), (2, 2)))
            return sketch.node("Gather", source, indices, axis=axis)
        case "elements":
            return sketch.node(
                "GatherElements", source, sketch.random.integers(-size, size, shape), axis=axis
            )
    sketch.node(
        "TopK", source, np.array([sketch.integer(1, size)]), outputs=2, axis=axis, largest=sketch.pick(0, 1)
    )
    return sketch.nodes[-1].output[0]


def join(sketch, source, reached):
    shape = sketch.shape(source)
    suits(shape)
    match sketch.pick("concat", "concat", "tile", "expand", "scatter"):
        case "concat":
            return sketch.node("Concat", source, sketch.pick(*reached), axis=sketch.axis(len(shape)))
        case "tile":
            return sketch.node("Tile", source, np.array([sketch.pick(1, 1, 2) for _ in shape]))
        case "expand":
            return sketch.node("Expand", source, np.array([3 if size == 1 else 1 for size in shape]))
    depth = sketch.integer(1, len(shape))
    places = sketch.random.permutation(math.prod(shape[:depth]))[: sketch.pick(1, 3, 50)]
    indices = np.stack(np.unravel_index(places, shape[:depth]), -1)
    if sketch.pick(True, False):
        corners = [sorted(sketch.integers(0, size - 1, 2)) for size in shape[:depth]]
        indices = np.moveaxis(np.mgrid[tuple(slice(low, high + 1) for low, high in corners)], 0, -1)
    how = sketch.since(18, reduction=sketch.pick("none", "add", "mul", "max", "min"))
    return sketch.node(
        "ScatterND", source, indices, sketch.normal(*indices.shape[:-1], *shape[depth:]), **how
    )


def pad(sketch, source, _):
    shape, mode = sketch.shape(source), sketch.pick("constant", "constant", "edge", "reflect", "wrap")
    suits(shape and (mode != "wrap" or sketch.opset >= 19))
    first = sketch.pick(0, 2, 2)
    pads = [sketch.integer(0, min(2, size - 1)) * (axis >= first) for axis, size in [*enumerate(shape)] * 2]
    return sketch.listed("Pad", source, 11, {"mode": mode}, pads=pads)


def blocks(sketch, source, _):
    if sketch.pick(True, False):
        return sketch.node("SpaceToDepth", source, blocksize=2)
    return sketch.node(
        "DepthToSpace", source, blocksize=2, **sketch.since(11, mode=sketch.pick("DCR", "CRD"))
    )


def resize(sketch, source, _):
    shape, mode = sketch.shape(source), sketch.pick("nearest", "linear", "cubic")
    suits(len(shape) in (3, 4))
    scales = np.float32([1, 1, *(sketch.pick(0.5, 0.75, 1, 1.5, 2, 2, 3) for _ in shape[2:])])
    if sketch.opset < 9:
        return sketch.node("Upsample", source, mode=mode, scales=scales.tolist())
    if sketch.opset < 11:
        return sketch.node("Upsample" if sketch.opset == 9 else "Resize", source, scales, mode=mode)
    # It copies a tensor whose shape stays, whatever the scales say.
    suits(
        all(
            scale == 1 or int(scale * size) not in (size, 1)
            for scale, size in zip(scales, shape, strict=True)
        )
    )
    transform = sketch.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    attributes["nearest_mode"] = sketch.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attributes |= {"exclude_outside": sketch.pick(0, 1), "cubic_coeff_a": sketch.pick(-0.75, -0.5)}
    nothing = np.float32([])
    if mode != "nearest" and sketch.pick(True, False):
        return sketch.node("Resize", source, nothing, nothing, np.int64(scales * shape), **attributes)
    return sketch.node("Resize", source, nothing, scales, **attributes)


def recurrent(sketch, source, _):
    shape, operator = sketch.shape(source), sketch.pick("RNN", "GRU", "LSTM")
    suits(len(shape) == 3)
    source = sketch.node("Transpose", source, perm=[2, 0, 1])
    (steps, batch, features), size = sketch.shape(source), sketch.integer(1, 6)
    direction = sketch.pick("forward", "reverse", "bidirectional")
    count, width = 1 + (direction == "bidirectional"), size * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    operands = [sketch.normal(count, width, columns, gain=0.5) for columns in (features, size)]
    operands.append(sketch.pick("", sketch.normal(count, 2 * width)))
    operands.append(sketch.pick("", "", "", np.int32(sketch.integers(1, steps, batch))))
    operands += [sketch.pick("", sketch.normal(count, batch, size)) for _ in range(1 + (operator == "LSTM"))]
    attributes = {"hidden_size": size, "direction": direction} | sketch.pick({}, {}, {}, {"clip": 0.8})
    if operator == "GRU":
        attributes["linear_before_reset"] = sketch.pick(0, 1)
    if operator == "LSTM":
        operands.append(sketch.pick("", "", "", sketch.normal(count, 3 * size)))
        attributes["input_forget"] = sketch.pick(0, 0, 0, 1)
    if sketch.pick(True, False, False, False):
        names = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["HardSigmoid", "Elu", "Tanh"]}
        attributes["activations"] = names[operator] * count
    return sketch.node(operator, source, *operands, outputs=2 + (operator == "LSTM"), **attributes)


LAYERS = (
    *(convolution, activation, arithmetic, reshape) * 3,
    *(transposed_convolution, pool, normalization, product, resize, recurrent, cut, join) * 2,
    *(global_pool, clip, selection, softmax, reduction, running_sum, pad, blocks),
)
