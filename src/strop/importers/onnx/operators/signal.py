"""Fourier transforms and mel filters. The standard defines its window functions by other operators."""

import numpy as np

from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.tensors import element_type
from strop.ir.graph import Value
from strop.ir.size import LARGEST_SIZE
from strop.ir.types import F32, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Abs, Add, Mul
from strop.ops.base import normalized_axis
from strop.ops.builder import constant
from strop.ops.fourier import Fourier, Frames
from strop.ops.recipes.parts import slice_along
from strop.ops.reduction import Reduce


@lowers("DFT")
def dft(
    b: NodeBuilder,
    x: Value,
    length: Value | None = None,
    given_axis: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = normalized_axis(b.number(given_axis) if given_axis else -2 if b.opset >= 20 else axis, x.rank)
    usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    return b.add(Fourier(axis, b.number(length) if length else usual, bool(inverse), bool(onesided)), x)


@lowers("STFT")
def stft(
    b: NodeBuilder,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = b.reshape(x, (*x.shape, 1)) if x.rank == 2 else x
    size, hop = b.number(length) if length else window.shape[0] if window else x.shape[1], b.number(step)
    frames = b.add(Frames(size, min(hop, LARGEST_SIZE)), x)
    frames = b.add(Mul(), frames, b.reshape(window, (size, 1))) if window else frames
    spectrum = b.add(Fourier(2, size, one_sided=bool(onesided)), frames)
    is_exact_in_onnx_runtime = size & (size - 1) == 0
    return spectrum if is_exact_in_onnx_runtime or (x.dtype, x.shape[2]) != (F32, 1) else _tilted(b, spectrum, size)


def _tilted(b: NodeBuilder, spectrum: Value, size: int) -> Value:
    """Turns the bins that are real numbers by far less than a rounding error, so that a negative one has the phase pi.

    PyTorch exports `angle` as a test of `imag > 0`, which gives -pi for an exact zero, unlike PyTorch itself. Vocoders
    get away with that on ONNX Runtime, whose rounding errors have the right sign. Those errors also keep a bin
    from being exactly zero, whose `imag / real` would be NaN, so every real part is raised by as little.
    """
    loudest = b.add(Reduce("max", (2, 3)), b.add(Abs(), spectrum))
    spectrum = b.add(Add(), spectrum, b.add(Mul(), loudest, constant([2.0**-40, 0], F32)))
    tilt = np.zeros((spectrum.shape[2], 2), F32)
    tilt[[0] if size % 2 else [0, size // 2], 1] = -(2.0**-40)
    return b.add(Add(), spectrum, b.add(Mul(), slice_along(b, spectrum, 3, slice(1)), constant(tilt)))


@lowers("MelWeightMatrix")
def mel_weights(b: NodeBuilder, *settings: Value, output_datatype: int = 1) -> Value:
    bands, length, rate, lowest, highest = map(b.number, settings)
    dtype = element_type(output_datatype)
    check_type(TensorType(dtype, (length // 2 + 1, bands)))
    low, high = 2595 * np.log10(1 + np.array([lowest, highest]) / 700)
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    start, peak, end, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(
        bins < peak, (bins - start) / np.maximum(peak - start, 1), (end - bins) / np.maximum(end - peak, 1)
    )
    return constant(np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(dtype))
