"""Turns what a caller passes into the arrays that kernels rely on, or says what is wrong with it."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from strop.errors import Error
from strop.ir.spelling import listed, spelt
from strop.ir.types import Array, Shape, TensorInfo

Inputs: TypeAlias = Array | Sequence[Any] | Mapping[str, Any]
Shapes: TypeAlias = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]


def checked_inputs(infos: Sequence[TensorInfo], inputs: Inputs) -> list[Array]:
    """One C-contiguous, aligned array for each of `infos`. An array that already is one is not copied."""
    given = [inputs] if type(inputs) is np.ndarray and len(infos) == 1 else in_model_order(infos, inputs)
    for position, info in enumerate(infos):
        array = given[position]
        if type(array) is np.ndarray and array.dtype == info.dtype:
            flags, shape = array.flags, array.shape
            if flags.c_contiguous and flags.aligned and (shape == info.shape or _is_allowed(info.shape, shape)):
                continue
        given[position] = _converted(info, array)
    return given


def in_model_order(infos: Sequence[TensorInfo], given: object, noun: str = "input") -> list[Any]:
    """A new list with one item for each input, from a list, a mapping by name, or the only item."""
    if type(given) is dict and len(given) == len(infos):
        try:
            return [given[info.name] for info in infos]
        except KeyError:
            pass
    if isinstance(given, list | tuple):
        items = list(given)
    elif isinstance(given, Mapping):
        names = [info.name for info in infos]
        if unknown := [name for name in given if name not in names]:
            raise Error(f"the model has no input named {unknown[0]!r}; its inputs are {listed(infos)}")
        if missing := [info for info in infos if info.name not in given]:
            raise Error(f"no {noun} was given for {listed(missing)}; give one for each of the model's inputs")
        items = [given[name] for name in names]
    else:
        items = [given]
    if len(items) != len(infos):
        raise Error(f"the model takes {len(infos)} {noun}(s), for {listed(infos)}, but was given {len(items)}")
    return items


def checked_shapes(infos: Sequence[TensorInfo], shapes: Shapes) -> list[Shape]:
    """The value of a `shapes` keyword, in model order."""
    try:
        given = [tuple(map(operator.index, shape)) for shape in in_model_order(infos, shapes, "shape")]
    except TypeError:
        raise Error(f"shapes holds one tuple of integers for each input, such as [(1, 3)], not {shapes!r}") from None
    for info, shape in zip(infos, given, strict=True):
        if min(shape, default=0) < 0:
            raise Error(f"the shape {spelt(shape)} of input {info.name!r} has a negative size; give the real sizes")
        check_shape(info, shape)
    return given


def implied_shapes(infos: Sequence[TensorInfo]) -> list[Shape]:
    """The inputs' shapes at a batch size of one. Any other free dimension is an error."""
    for info in infos:
        if info.shape is None or any(isinstance(size, str) for size in info.shape[1:]):
            shape = "an unknown shape" if info.shape is None else f"the free shape {spelt(info.shape)}"
            raise Error(f"input {info.name!r} has {shape}; give its sizes with shapes= or -s")
    return [tuple(1 if isinstance(size, str) else size for size in info.shape or ()) for info in infos]


def check_shape(info: TensorInfo, shape: Shape) -> None:
    if info.shape is None or _fits(info.shape, shape):
        return
    cure = "add a batch axis with array[None]" if _fits(info.shape, (1, *shape)) else "resize or reshape it"
    raise Error(f"input {info.name!r} must have shape {spelt(info.shape)}, not {spelt(shape)}; {cure}")


@functools.lru_cache(1024)
def _is_allowed(declared: tuple[int | str, ...] | None, shape: Shape) -> bool:
    return declared is None or _fits(declared, shape)


def _fits(declared: Sequence[int | str], shape: Shape) -> bool:
    return len(declared) == len(shape) and all(
        isinstance(want, str) or want == size for want, size in zip(declared, shape, strict=True)
    )


def _converted(info: TensorInfo, given: Any) -> Array:
    """An array keeps its element type. Python numbers have none, and take the input's if that holds their values."""
    try:
        only_dlpack = hasattr(given, "__dlpack__") and not hasattr(given, "__array__")
        array = np.from_dlpack(given) if only_dlpack else np.asarray(given)
        if type(given) in (bool, int, float, list, tuple) and _holds(info, array):
            array = array.astype(info.dtype)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise Error(f"input {info.name!r} is not an array ({error}); pass a NumPy array") from None
    if array.dtype.newbyteorder("=") != info.dtype:
        if array.dtype.kind not in "biufc":
            raise Error(f"input {info.name!r} must be an array of {info.dtype}, not {type(given).__name__}")
        if info.quantization and array.dtype.kind == "f":
            cure = f"quantise it with scale {info.quantization.scale:g} and zero point {info.quantization.zero_point}"
        else:
            cure = f"convert it with astype('{info.dtype}')"
        raise Error(f"input {info.name!r} must be {info.dtype}, not {array.dtype}; {cure}")
    check_shape(info, array.shape)
    return np.require(array, info.dtype, ("C", "A"))


def _holds(info: TensorInfo, array: Array) -> bool:
    if info.dtype.kind in "fc":
        return array.dtype.kind in "iuf"
    return array.dtype.kind in "iu" and bool((array.astype(info.dtype) == array).all())
