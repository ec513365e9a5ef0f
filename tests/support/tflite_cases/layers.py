"""Random layers with weights or windows."""

import math

import numpy as np
import tflite

from tests.support.tflite_cases.draft import ACTIVATIONS


def channels(net):
    """Often one off a vector's length."""
    return net.pick(1, 2, 3, 4, 8, 16, net.integer(1, 9), net.integer(1, net.widest))


def weights(net, shape, axis=0, *, per_channel=None, narrow=False):
    if net.is_float:
        return net.filled(net.value(shape, "FLOAT32"))
    count = shape[axis] if (net.flag() if per_channel is None else per_channel) else 1
    scales = np.array([net.between(2**-9, 2**-6) for _ in range(count)]) * (16 if narrow else 1)
    return net.filled(net.value(shape, "INT4" if narrow else "INT8", scale=scales, axis=axis))


def bias(net, source, filters, count):
    if net.is_float:
        return net.filled(net.value((count,), "FLOAT32"))
    scale = np.float32(source.scale) * np.float32(filters.scale)
    return net.filled(net.value((count,), "INT64" if source.type == "INT16" else "INT32", scale=scale))


def sums(net, source, shape, depth):
    """An output that spans roughly what `depth` products reach; now and then far less."""
    reach = net.pick(net.between(0.1, 2), net.between(0.1, 2), net.between(0.1, 2), net.between(0.002, 0.1))
    return net.value(shape, **net.grid(net.span(source) * math.sqrt(depth) * reach))


def _sweep(net, dilated=True):
    """An image's height and width, a window, the output's height and width, and the options."""
    same = net.flag()
    size, strides = net.pick((1, 1), (3, 3), net.shape(2, 5)), net.pick((1, 1), (2, 2), net.shape(2, 3))
    dilations = net.pick((1, 1), (1, 1), net.shape(2, 3)) if dilated else (1, 1)
    extents = (np.array(size) - 1) * dilations + 1
    image = np.array(net.shape(2, net.tallest)) + (0 if same else extents - 1)
    counts = -(-(image if same else image - extents + 1) // strides)
    options = {
        "padding": tflite.Padding.SAME if same else tflite.Padding.VALID,
        "stride_h": strides[0],
        "stride_w": strides[1],
        "fused_activation_function": net.activation(),
    }
    if dilated:
        options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    return image, size, counts, options


def _is_narrow(net):
    return net.type == "INT8" and net.integer(0, 4) == 0


def conv(net):
    (image, size, counts, options), batch, groups = _sweep(net), net.pick(1, 1, 1, 2), net.pick(1, 1, 1, 1, 2)
    depth, outputs = channels(net), groups * channels(net)
    source = net.input((batch, *image, groups * depth))
    filters = weights(net, (outputs, *size, depth), narrow=_is_narrow(net))
    output = sums(net, source, (batch, *counts, outputs), depth * math.prod(size))
    net.add("CONV_2D", [source, filters, bias(net, source, filters, outputs)], output, "Conv2D", **options)


def depthwise_conv(net):
    (image, size, counts, options), depth, multiplier = _sweep(net), channels(net), net.pick(1, 1, 1, 2, 3)
    source = net.input((net.pick(1, 1, 1, 2), *image, depth))
    filters = weights(net, (1, *size, depth * multiplier), 3, narrow=_is_narrow(net))
    output = sums(net, source, (source.shape[0], *counts, depth * multiplier), math.prod(size))
    inputs = [source, filters, bias(net, source, filters, depth * multiplier)]
    net.add("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2D", depth_multiplier=multiplier, **options)


def transpose_conv(net):
    (image, size, counts, options), depth, outputs = _sweep(net, False), net.integer(1, 5), net.integer(1, 5)
    source = net.input((net.pick(1, 2), *counts, depth))
    filters = weights(net, (outputs, *size, depth), per_channel=True)
    output = sums(net, source, (source.shape[0], *image, outputs), depth * 2)
    inputs = [net.constant(output.shape), filters, source, bias(net, source, filters, outputs)]
    net.add("TRANSPOSE_CONV", inputs[: net.pick(3, 4)], output, "TransposeConv", **options)


def fully_connected(net):
    source, outputs = (
        net.input((*net.shape(net.integer(1, 2), 3), channels(net) * net.pick(1, 3))),
        channels(net),
    )
    depth, keep, narrow = source.shape[-1], net.flag(), _is_narrow(net)
    filters = weights(net, (outputs, depth), narrow=narrow, per_channel=not narrow and net.flag())
    if net.type == "INT8" and filters.scale.size == 1 and not narrow:
        filters.zero_point = net.pick(0, 0, 0, net.integer(-20, 20))
    rows = source.shape[:-1] if keep else (math.prod(source.shape[:-1]),)
    inputs = [source, filters, net.pick(None, bias(net, source, filters, outputs))]
    options = {"fused_activation_function": net.activation(), "keep_num_dims": keep}
    net.add(
        "FULLY_CONNECTED", inputs, sums(net, source, (*rows, outputs), depth), "FullyConnected", **options
    )


def residual_block(net):
    """Layers in a row, as fusion, row streaming and the removal of dead channels meet them."""
    source = net.input((1, *net.shape(2, net.tallest), channels(net)))

    def layer(name, value, shape, axis):
        filters, count = weights(net, shape, axis, per_channel=True), shape[axis]
        np.moveaxis(filters.data, axis, 0)[net.random.random(count) < 0.3] = 0
        output = sums(net, value, (*value.shape[:3], count), math.prod(shape) // count)
        options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": net.activation()}
        if axis:
            options["depth_multiplier"] = 1
        table = "DepthwiseConv2D" if axis else "Conv2D"
        return net.add(name, [value, filters, bias(net, value, filters, count)], output, table, **options)

    inner, outer = channels(net), channels(net)
    skip = layer("CONV_2D", source, (outer, 3, 3, source.shape[3]), 0)
    value = layer("DEPTHWISE_CONV_2D", layer("CONV_2D", skip, (inner, 1, 1, outer), 0), (1, 3, 3, inner), 3)
    value = layer("CONV_2D", value, (outer, 1, 1, inner), 0)
    total = net.value(skip.shape, **net.grid(net.span(skip) + net.span(value)))
    net.add("ADD", [skip, value], total, "Add", fused_activation_function=net.activation())
    layer("CONV_2D", total, (channels(net), *net.pick((1, 1), (3, 3)), outer), 0)


def batch_matmul(net):
    (rows, depth, columns), left_flipped, right_flipped = net.shape(3, 7), net.flag(), net.flag()
    batch = net.shape(net.integer(0, 2), 3)
    left = net.input((*batch, *((depth, rows) if left_flipped else (rows, depth))))
    right = net.value((*net.pick((), batch), *((columns, depth) if right_flipped else (depth, columns))))
    net.pick(net.given, net.filled)(right)
    output = sums(net, left, (*batch, rows, columns), depth * net.span(right) ** 2)
    net.add("BATCH_MATMUL", [left, right], output, "BatchMatMul", adj_x=left_flipped, adj_y=right_flipped)


def pool(name, net):
    image, size, counts, options = _sweep(net, False)
    source = net.input((net.pick(1, 1, 2), *image, channels(net)))
    output = net.like(source, (source.shape[0], *counts, source.shape[3]))
    net.add(name, [source], output, "Pool2D", filter_height=size[0], filter_width=size[1], **options)


def global_mean(net):
    source = net.input((1, *net.shape(2, net.tallest), channels(net)))
    output = net.pick(net.like(source, (1, source.shape[3])), net.value((1, source.shape[3])))
    net.add("MEAN", [source, net.constant([1, 2])], output, "Reducer")


def lstm(net):
    (steps, batch, depth, size), time_major = net.shape(4, 4), net.flag()
    source = net.input((steps, batch, depth) if time_major else (batch, steps, depth), **net.grid(2))
    state = net.value((batch, size), **net.grid(net.between(0.5, 2)), is_variable=True)
    grid = {} if net.is_float else {"scale": 2.0 ** net.integer(-15, -9)}
    memory = net.value((batch, size), "FLOAT32" if net.is_float else "INT16", is_variable=True, **grid)
    filters = [weights(net, (size, width), per_channel=False) for width in [depth] * 4 + [size] * 4]
    biases = [bias(net, source, gate, size) for gate in filters[:4]]
    net.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [source, *filters, *[None] * 3, *biases, None, None, state, memory, *[None] * 4],
        net.like(state, (*source.shape[:2], size)),
        "UnidirectionalSequenceLSTM",
        fused_activation_function=ACTIVATIONS.TANH,
        cell_clip=net.pick(0.0, 0.7, 10.0),
        time_major=time_major,
    )


def svdf(net):
    (batch, units, rank), (depth, length) = net.shape(3, 3), net.shape(2, 6)
    source, filters = net.input((batch, depth)), weights(net, (units * rank, depth), per_channel=False)
    stored = net.type if net.is_float else net.pick("INT8", "INT16")
    levels = 2**15 if stored == "INT16" else 128
    grid = {} if net.is_float else {"scale": 4 * net.span(source) / levels}
    history = net.value((batch, units * rank * length), stored, is_variable=True, **grid)
    history.zero_point = net.integer(-20, 20) if stored == "INT8" else 0
    over_time = net.filled(
        net.value((units * rank, length), stored, **({"scale": 1 / levels} if grid else {}))
    )
    offsets = bias(net, history, over_time, units)
    offsets.type = "FLOAT32" if net.is_float else "INT32"
    output = sums(net, source, (batch, units), 4 * rank * length)
    inputs = [source, filters, over_time, offsets, history]
    net.add("SVDF", inputs, output, "SVDF", rank=rank, fused_activation_function=net.activation())


def detection(net, least_score=-9.0):
    """There are boxes enough to fill the outputs, whose unused rows TFLite Micro does not write."""
    boxes, classes, count = 24, net.integer(1, 3), net.integer(2, 3)
    anchors = np.hstack([net.random.uniform(0, 1, (boxes, 2)), net.random.uniform(0.3, 0.5, (boxes, 2))])
    offsets, scores = net.input((1, boxes, 4)), net.input((1, boxes, classes + net.integer(0, 1)))
    net.add(
        "TFLite_Detection_PostProcess",
        [offsets, scores, net.constant(anchors, "FLOAT32")],
        [net.value(shape) for shape in ((1, count, 4), (1, count), (1, count), (1,))],
        max_detections=count,
        max_classes_per_detection=1,
        num_classes=classes,
        nms_score_threshold=least_score,
        nms_iou_threshold=net.between(0.05, 0.3),
        **{"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 6.0},
    )
