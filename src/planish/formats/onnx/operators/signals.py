"""Fourier transforms, as dense layers whose weights are the transform's matrix."""

import math

import numpy as np

from planish.formats.onnx.operators.matrices import dense
from planish.formats.onnx.operators.shapes import padded
from planish.formats.onnx.operators.windows import Sweep, window_cells
from planish.formats.onnx.site import Lowering, Site, from_start
from planish.ir.graph import require
from planish.ir.tensor import FLOAT32, Tensor


def _transform(site: Site, signal: Tensor, length: int, *, inverse: bool, one_sided: bool) -> Tensor:
    """Over the last two axes, which hold the samples and their real, or real and imaginary, parts."""
    *batch, given, parts = signal.shape
    require(parts in (1, 2) and length > 0, f"its signal has shape {signal.shape} and length {length}")
    half = length // 2 + 1
    inputs, outputs = (half if one_sided and side else length for side in (inverse, not inverse))
    signal = padded(site, signal, [*[(0, 0)] * len(batch), (0, inputs - given), (0, 0)])
    site.reserve(outputs, 2, inputs, 2)
    turns = np.outer(np.arange(outputs), np.arange(inputs)) % length / length
    matrix = np.exp((2j if inverse else -2j) * math.pi * turns) / (length if inverse else 1)
    if inverse and one_sided:
        # Each bin but the first and the middle one stands for its mirror image too, and the result is real.
        matrix = matrix * np.where(2 * np.arange(inputs) % length, 2, 1)
    columns = np.stack([matrix, 1j * matrix][:parts], -1)
    weights = np.stack([columns.real] if inverse and one_sided else [columns.real, columns.imag], 1)
    flat = site.reshape(signal, (*batch, inputs * parts))
    result = dense(site, flat, site.constant(weights.reshape(-1, inputs * parts), FLOAT32))
    return site.reshape(result, (*batch, *weights.shape[:2]))


def _dft(site: Site) -> Tensor:
    source, inverse, one_sided = site.input(), site.flag("inverse"), site.flag("onesided")
    if site.opset < 20:
        axis = site.axis(source.rank, 1)
    else:
        axis = from_start(site.known(2, "axis").item() if site.has_input(2) else -2, source.rank)
    require(axis < source.rank - 1, "its axis is the one that holds real and imaginary parts")
    length = 2 * (source.shape[axis] - 1) if inverse and one_sided else source.shape[axis]
    length = site.known(1, "dft_length").item() if site.has_input(1) else length
    result = _transform(site, site.move_axis(source, axis, -2), length, inverse=inverse, one_sided=one_sided)
    return site.move_axis(result, -2, axis)


def _stft(site: Site) -> Tensor:
    signal, step, window = site.input(), site.known(1, "frame_step").item(), site.optional(2)
    require(
        signal.rank == 3 and step > 0, "its signal is not (batch, samples, parts), or its step is below 1"
    )
    length = window.size if window else signal.shape[1]
    length = site.known(3, "frame_length").item() if site.has_input(3) else length
    frames = site.gather(signal, window_cells(site, [Sweep(signal.shape[1], length, step)]), 1)
    if window:
        frames = site.multiply(frames, site.reshape(window, (length, 1)))
    return _transform(site, frames, length, inverse=False, one_sided=site.flag("onesided", True))


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _stft}
