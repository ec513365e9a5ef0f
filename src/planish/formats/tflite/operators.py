"""The TFLite operators that Planish reads."""

from collections.abc import Mapping
from functools import partial

from planish.formats.tflite import dot, elementwise, functions, movement, reduce
from planish.formats.tflite.layer import Lowering
from planish.ir.ops.elementwise import Combine
from planish.ir.ops.reduce import Fold

LOWERINGS: Mapping[str, Lowering] = {
    "ADD": partial(elementwise.arithmetic, Combine.ADD),
    "AVERAGE_POOL_2D": partial(reduce.pool, Fold.MEAN),
    "CONV_2D": dot.conv,
    "DEPTHWISE_CONV_2D": dot.depthwise_conv,
    "DEQUANTIZE": functions.dequantize,
    "FULLY_CONNECTED": dot.fully_connected,
    "MAX_POOL_2D": partial(reduce.pool, Fold.MAX),
    "MEAN": partial(reduce.reduction, Fold.MEAN),
    "MUL": partial(elementwise.arithmetic, Combine.MUL),
    "PAD": movement.pad,
    "PADV2": movement.pad,
    "QUANTIZE": functions.quantize,
    "REDUCE_MAX": partial(reduce.reduction, Fold.MAX),
    "REDUCE_MIN": partial(reduce.reduction, Fold.MIN),
    "REDUCE_PROD": partial(reduce.reduction, Fold.PRODUCT),
    "RESHAPE": movement.reshape,
    "SOFTMAX": reduce.softmax,
    "SUB": partial(elementwise.arithmetic, Combine.SUB),
    "SUM": partial(reduce.reduction, Fold.SUM),
    "TRANSPOSE": movement.transpose,
}
