"""The custom operator that ends an SSD detector: box decoding and non-maximum suppression."""

from functools import partial

import numpy as np

from planish.formats.tflite.layer import Layer
from planish.formats.tflite.tensors import support
from planish.ir.graph import require
from planish.ir.ops.elementwise import Combine, Select
from planish.ir.ops.movement import Gather
from planish.ir.ops.reduce import ArgReduce, Fold, Reduce
from planish.ir.ops.unary import Cast, Dequantize, Function, Unary
from planish.ir.tensor import FLOAT32, INT32, Tensor

_MOST_DETECTIONS = 100
"""Each one is written out as layers of its own."""
_DROPPED = float(np.finfo(np.float32).min)


def _matrix(layer: Layer, index: int, rank: int) -> Tensor:
    """An input in float, with a row for each box."""
    tensor = layer.input(index)
    require(tensor.rank == rank and tensor.size > 0, f"input {index} has shape {tensor.shape}")
    tensor = layer.add(Dequantize(), tensor) if tensor.grid else tensor
    support(tensor.dtype == FLOAT32, f"input {index} is {tensor.dtype}")
    return layer.reshape(tensor, tensor.shape[-2:])


def _corners(layer: Layer) -> tuple[Tensor, Tensor]:
    """The least and the greatest (y, x) of each box."""
    offsets, anchors = _matrix(layer, 0, 3), _matrix(layer, 2, 2)
    fits = offsets.shape[1] >= 4 and anchors.shape == (offsets.shape[0], 4)
    require(fits, f"boxes of shape {offsets.shape} do not fit anchors of shape {anchors.shape}")
    scales = [layer.option(f"{name}_scale") for name in "yxhw"]
    offsets = layer.combine(Combine.DIV, layer.take(offsets, 1, 0, 4), scales)
    sizes, times = layer.take(anchors, 1, 2, 4), partial(layer.combine, Combine.MUL)
    centres = layer.combine(
        Combine.ADD, times(layer.take(offsets, 1, 0, 2), sizes), layer.take(anchors, 1, 0, 2)
    )
    halves = times(layer.add(Unary(Function.EXP), layer.take(offsets, 1, 2, 4)), times(sizes, 0.5))
    return layer.combine(Combine.SUB, centres, halves), layer.combine(Combine.ADD, centres, halves)


def _best_classes(layer: Layer) -> tuple[Tensor, Tensor]:
    """Each box's class and score. A column before the classes is the background."""
    scores = _matrix(layer, 1, 3)
    first = scores.shape[1] - int(layer.option("num_classes"))
    require(first in (0, 1), f"its {scores.shape[1]} scores do not fit its number of classes")
    scores = layer.take(scores, 1, first, scores.shape[1])
    classes = layer.add(Cast(), layer.add(ArgReduce(Fold.MAX, 1), scores), like=scores)
    return classes, layer.add(Reduce(Fold.MAX, (1,)), scores)


def _area(layer: Layer, low: Tensor, high: Tensor) -> Tensor:
    sides = layer.combine(Combine.MAX, layer.combine(Combine.SUB, high, low), 0)
    return layer.add(Reduce(Fold.PRODUCT, (1,)), sides)


def postprocess(layer: Layer) -> list[Tensor]:
    """Boxes, classes, scores and their count. Rows past the count are zero."""
    # The first concerns regular suppression; the others only told the converter about the outputs.
    layer.ignore("detections_per_class", "_output_quantized", "_support_output_type_float_in_quantized_op")
    layer.ignore("_output_types", "_output_shapes")
    numbers = [layer.operator.options[name] for name in layer.unread_options]
    require(all(abs(number) < 2**31 for number in numbers), "one of its options is not a usable number")
    support(not layer.option("use_regular_nms"), "it suppresses each class on its own")
    support(layer.option("max_classes_per_detection") == 1, "it gives several classes for a box")
    count = int(layer.option("max_detections"))
    support(0 < count <= _MOST_DETECTIONS, f"it gives {count} detections, not 1 to {_MOST_DETECTIONS}")
    (low, high), (classes, scores), combine = _corners(layer), _best_classes(layer), layer.combine
    areas, dropped = _area(layer, low, high), scores.with_value(_DROPPED)
    boxes = layer.join([low, high, classes, scores, areas], 1)
    places = Tensor.constant(f"{layer.name}/places", np.arange(boxes.shape[0])[:, None], INT32)
    left = layer.add(
        Select(), combine(Combine.LESS, scores, layer.option("nms_score_threshold")), dropped, scores
    )
    rows, best_scores = [], []
    for _ in range(count):
        best = layer.add(Cast(), layer.reshape(layer.add(ArgReduce(Fold.MAX, 0), left), (1,)), like=places)
        rows.append(layer.add(Gather(0), boxes, best))
        best_scores.append(layer.add(Gather(0), left, best))
        own_low, own_high, own_area = (layer.take(rows[-1], 1, *span) for span in ((0, 2), (2, 4), (6, 7)))
        shared = _area(layer, combine(Combine.MAX, low, own_low), combine(Combine.MIN, high, own_high))
        overlap = combine(
            Combine.DIV, shared, combine(Combine.SUB, combine(Combine.ADD, areas, own_area), shared)
        )
        is_covered = combine(Combine.LESS, scores.with_value(layer.option("nms_iou_threshold")), overlap)
        is_gone = combine(Combine.OR, is_covered, combine(Combine.EQUAL, places, best))
        left = layer.add(Select(), is_gone, dropped, left)
    is_found = combine(Combine.LESS, dropped, layer.join(best_scores, 0))
    found = layer.add(Select(), is_found, layer.join(rows, 0), scores.with_value(0))
    total = layer.add(Reduce(Fold.SUM, (0,)), layer.add(Cast(), is_found, like=scores))
    return [
        layer.reshape(layer.take(found, 1, 0, 4), (1, count, 4)),
        layer.reshape(layer.take(found, 1, 4, 5), (1, count)),
        layer.reshape(layer.take(found, 1, 5, 6), (1, count)),
        layer.reshape(total, (1,)),
    ]
