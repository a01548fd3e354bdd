"""The arrays that a caller gives a run to write its outputs to."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from strop.errors import Error
from strop.ir.spelling import listed, spelt
from strop.ir.types import Array, TensorInfo

Out: TypeAlias = Array | Sequence[Array | None] | Mapping[str, Array]


def checked_out(infos: Sequence[TensorInfo], out: Out) -> list[Array | None]:
    """An array or None for each output."""
    if isinstance(out, Mapping):
        if unknown := [name for name in out if name not in {info.name for info in infos}]:
            raise Error(f"out names {unknown[0]!r}, and the outputs are {listed(infos)}")
        arrays = [out.get(info.name) for info in infos]
    else:
        arrays = list(out) if isinstance(out, list | tuple) else [out]  # type: ignore[list-item]
    if len(arrays) != len(infos):
        raise Error(f"out must have an array or None for each of {listed(infos)}, not {len(arrays)} item(s)")
    for number, (info, array) in enumerate(zip(infos, arrays, strict=True)):
        if array is None:
            continue
        if not isinstance(array, np.ndarray) or array.dtype != info.dtype or not array.flags.writeable:
            raise Error(f"out for {info.name!r} must be a writable NumPy array of {info.dtype}")
        if any(other is not None and np.shares_memory(array, other) for other in arrays[:number]):
            raise Error(f"out for {info.name!r} overlaps that of another output; give each its own array")
    return arrays


def usable_directly(out: Sequence[Array | None], inputs: Sequence[Array]) -> list[Array | None]:
    """Those that kernels can write to while they read the inputs."""

    def is_usable(array: Array) -> bool:
        flags = array.flags
        return flags.c_contiguous and flags.aligned and not any(np.may_share_memory(array, each) for each in inputs)

    return [array if array is not None and is_usable(array) else None for array in out]


def delivered(infos: Sequence[TensorInfo], results: Sequence[Array], out: Sequence[Array | None]) -> list[Array]:
    """The results, in the caller's arrays where there are any. None is written to unless all fit."""
    for info, result, array in zip(infos, results, out, strict=True):
        if array is not None and array.shape != result.shape:
            raise Error(f"out for {info.name!r} must have shape {spelt(result.shape)}, not {spelt(array.shape)}")
    for result, array in zip(results, out, strict=True):
        if array is not None and not np.may_share_memory(array, result):
            np.copyto(array, result)
    return [result if array is None else array for result, array in zip(results, out, strict=True)]
