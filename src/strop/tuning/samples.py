"""Random inputs for timing, and the check that a candidate schedule gives the right outputs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from strop.errors import Error
from strop.ir.types import Array, TensorType
from strop.plan.backend import Options

Result = TypeVar("Result")

CACHE_LINE = 64


def with_samples(types: Sequence[TensorType], use: Callable[[list[Array]], Result]) -> tuple[list[Array], Result]:
    """Seeded random inputs that `use` accepts, and what it gave. Integers may be indices: they shrink if refused."""
    for bound in (128, 2):
        try:
            arrays = _samples(types, bound)
            return arrays, use(arrays)
        except Error:
            if not any(type_.dtype.kind in "iu" for type_ in types):
                raise
    arrays = _samples(types, 1)
    return arrays, use(arrays)


def _samples(types: Sequence[TensorType], bound: int) -> list[Array]:
    random = np.random.default_rng(0)
    arrays = [_aligned(type_) for type_ in types]
    for array in arrays:
        if array.dtype.kind in "fc":
            array[...] = random.standard_normal(array.shape, np.float32)
        elif array.dtype.kind == "b":
            array[...] = random.integers(2, size=array.shape)
        else:
            array[...] = random.integers(256 if array.itemsize == 1 and bound > 2 else bound, size=array.shape)
    return arrays


def _aligned(type_: TensorType) -> Array:
    """On a cache line, like the tensors that a kernel reads inside a model."""
    raw = np.empty(type_.nbytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + type_.nbytes].view(type_.dtype).reshape(type_.shape)


def tolerance(options: Options) -> float:
    """How far two schedules' floats may differ, as a part of the output's largest magnitude."""
    return 1e-2 if options.fp16 or options.fast_math else 2e-5


def agree(outputs: Sequence[Array], expected: Sequence[Array], tolerance: float) -> bool:
    for got, want in zip(outputs, expected, strict=True):
        if want.dtype.kind in "fc":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            if not np.allclose(got, want, rtol=0, atol=tolerance * largest, equal_nan=True):
                return False
        elif not np.array_equal(got, want):
            return False
    return True
