"""IR tensors from the file's declarations."""

from collections.abc import Sequence

import numpy as np

from planish.formats.limits import check_tensor
from planish.formats.tflite.flatbuffer import FileTensor
from planish.ir.graph import Graph, require
from planish.ir.tensor import FLOAT32, INT8, UINT8, Array, DType, Grid, Tensor
from planish.ir.verifier import verify

_UNSIGNED_OFFSET = 128


class Refusal(Exception):
    """A valid operator that uses something Planish does not compile. The message says what."""


def support(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)


def checked(tensor: Tensor) -> Tensor:
    """The tensor, if it obeys the IR's rules. Lowerings compute with its shape and scale at once."""
    check_tensor(tensor.name, tensor.shape, tensor.dtype.itemsize)
    verify(Graph((), {tensor.name: tensor}, {}))
    return tensor


def of_type(dtype: DType, grid: Grid | None = None) -> Tensor:
    """A tensor that only lends its type to a result."""
    return Tensor(str(dtype), (), dtype, grid)


def short_name(declared: FileTensor) -> str:
    """The converter joins the names of all that it fused with semicolons; the first names the result."""
    return declared.name.split(";")[0] or declared.name


def port(declared: FileTensor) -> Tensor:
    """An activation of the very type that the file declares."""
    support(not declared.obstacle, f"{declared.name} has {declared.obstacle}")
    support(declared.type not in ("FLOAT16", "INT4", "RESOURCE"), f"{declared.name} is {declared.type}")
    dtype, grid = np.dtype(declared.type.lower()), None
    if _is_quantized(declared):
        support(declared.scales.size == 1, f"{declared.name} has a scale for each channel")
        grid = Grid.of(declared.scales, int(_zero_points(declared)[0]))
    return checked(Tensor(short_name(declared), declared.shape, dtype, grid))


def inner(declared: FileTensor) -> Tensor:
    """An activation as layers see it: quantized uint8 is int8, with the same real values."""
    tensor = port(declared)
    if tensor.dtype != UINT8 or tensor.grid is None:
        return tensor
    grid = Grid.of(tensor.scale, tensor.zero_point - _UNSIGNED_OFFSET)
    return Tensor(tensor.name, tensor.shape, INT8, grid)


def constant(declared: FileTensor) -> Tensor:
    """A constant that stands where an activation could."""
    if declared.type == "FLOAT16":
        return Tensor.constant(short_name(declared), real_numbers(declared))
    tensor = inner(declared)
    numbers = stored_numbers(declared)
    if declared.type == "UINT8" and tensor.grid:
        numbers = numbers.astype(np.int16) - _UNSIGNED_OFFSET
    return tensor.with_value(numbers)


def stored_numbers(declared: FileTensor) -> Array:
    support(not declared.obstacle, f"{declared.name} has {declared.obstacle}")
    support(declared.type != "RESOURCE", f"{declared.name} is a resource")
    checked(Tensor(declared.name, declared.shape))
    return declared.numbers()


def real_numbers(declared: FileTensor) -> Array:
    """A constant in float32, whatever form it is stored in."""
    numbers = stored_numbers(declared)
    if not _is_quantized(declared):
        return numbers.astype(FLOAT32)
    return np.asarray(_centred(declared).astype(FLOAT32) * _along_channels(declared, declared.scales))


def quantized_weights(declared: FileTensor, permutation: Sequence[int]) -> Tensor:
    """Weights without their zero point, transposed so that the output channel comes first."""
    require(len(declared.shape) == len(permutation), f"its weights have shape {declared.shape}")
    support(
        declared.type in ("INT4", "INT8", "UINT8") and _is_quantized(declared),
        f"it has {declared.type} weights on quantized activations",
    )
    support(
        declared.scales.size == 1 or declared.channel_axis == permutation[0],
        "its weights have scales along another axis than the output channel",
    )
    centred = _centred(declared).transpose(permutation)
    is_symmetric = not _zero_points(declared).any()
    bits = 4 if declared.type == "INT4" and is_symmetric else None
    dtype: DType = INT8 if np.array_equal(centred, centred.astype(INT8)) else np.dtype(np.int16)
    return Tensor.constant(short_name(declared), centred, dtype, Grid.of(declared.scales, bits=bits))


def _is_quantized(declared: FileTensor) -> bool:
    """Converters leave scales on some float tensors, and a scale of zero on some plain integers."""
    return "INT" in declared.type and bool(declared.scales.any())


def _zero_points(declared: FileTensor) -> Array:
    return declared.zero_points if declared.zero_points.size else np.zeros(1, np.int64)


def _centred(declared: FileTensor) -> Array:
    zero_points = _zero_points(declared)
    require(bool(np.abs(zero_points).max() < 2**15), f"the zero point of {declared.name} is out of range")
    numbers = stored_numbers(declared)
    wide = np.result_type(numbers, np.int32)
    return np.asarray(numbers.astype(wide) - _along_channels(declared, zero_points.astype(wide)))


def _along_channels(declared: FileTensor, values: Array) -> Array:
    """One value, or one for each channel, shaped to broadcast against the tensor."""
    if values.size == 1:
        return values.reshape(())
    rank = len(declared.shape)
    # Some published files give a bias the channel axis of its weights.
    axis = 0 if rank == 1 else declared.channel_axis
    fits = 0 <= axis < rank and declared.shape[axis] == values.size
    require(fits, f"{declared.name} has {values.size} scales or zero points for shape {declared.shape}")
    return values.reshape(-1, *[1] * (rank - 1 - axis))
