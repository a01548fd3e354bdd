"""Converts between real values and the integers that a model's inputs and outputs store."""

import numpy as np

from strop.ir.types import F32, F64, Array, DType, Quantization


def quantize(real: Array, quantization: Quantization, dtype: DType) -> Array:
    """Halves round away from zero, and values saturate, as in Arm NN."""
    scale, zero_point = _parameters(quantization, real.ndim)
    with np.errstate(over="ignore"):
        steps = (real.astype(F32) / scale).astype(F64)
    limits = np.iinfo(dtype)
    rounded = np.trunc(steps + np.copysign(0.5, steps))
    return np.asarray(np.clip(rounded + zero_point, limits.min, limits.max), dtype)


def dequantize(stored: Array, quantization: Quantization | None) -> Array:
    """The real values as float32. A tensor that is not quantised is returned as it is."""
    if quantization is None or stored.dtype.kind not in "iu":
        return stored
    scale, zero_point = _parameters(quantization, stored.ndim)
    return np.asarray((stored.astype(F64) - zero_point) * scale, F32)


def _parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    per_axis = quantization.axis is not None and len(quantization.scales) > 1
    shape = (-1, *(1,) * (rank - (quantization.axis or 0) - 1)) if per_axis else ()
    return np.array(quantization.scales, F32).reshape(shape), np.array(quantization.zero_points, F64).reshape(shape)
