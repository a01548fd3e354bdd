"""Binds a model to its inputs, leaving open every size that can stay open."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from strop.artifact.signature import Signature
from strop.errors import Error, InvalidModel
from strop.ir.equating import Rebind
from strop.ir.graph import Graph
from strop.ir.model import Model, Region
from strop.ir.size import (
    LARGEST_SIZE,
    Assumptions,
    Dim,
    Size,
    Sizes,
    Specialise,
    bounds,
    dims_of,
    is_open,
    size_array,
    size_of,
    substituted,
    surely,
)
from strop.ir.types import DATA_DEPENDENT, Array, TensorType
from strop.ir.verify import MAX_ELEMENTS, MAX_RANK

T = TypeVar("T")
logger = logging.getLogger(__name__)


def bound_region(model: Model, arrays: Sequence[Array]) -> Region:
    """The model's first region for exactly these arrays."""
    return _checked(model, [*map(TensorType.of, arrays)], {i: arrays[i].copy() for i in model.static_inputs})


def _checked(model: Model, types: Sequence[TensorType], contents: Mapping[int, Array]) -> Region:
    region = model.bind(types, contents)
    for given, value in zip(types, region.graph.inputs, strict=True):
        if given != value.type:
            raise Error(f"the model takes {value.type} as {value.name!r}, not {given}; resize or reshape it")
    return region


def bound_again(model: Model, signature: Signature) -> Region:
    """The region that a signature was made from."""
    with replace(signature.assumptions, margins={}, final=False).in_force():
        return _checked(model, signature.types, signature.contents)


class Binder:
    """Gives each free dimension of some arrays a `Dim`, and then finds what has to be assumed of them."""

    def __init__(self, model: Model, arrays: Sequence[Array], maxima: Mapping[str, int]) -> None:
        self._model, self._arrays, self._maxima = model, arrays, maxima
        self._names = [f"tensor {position}" for position in range(len(arrays))]
        self._types = [*map(TensorType.of, arrays)]
        self._contents = {position: arrays[position].copy() for position in model.static_inputs}
        self._assumed = Assumptions({})
        self._specialised: dict[str, str] = {}
        self._disagreement = ""

    def first(self, stay_open: bool) -> "Binder":
        """For a model's own inputs. Dimensions of one name are one, as long as the inputs agree on it."""
        for position, info in enumerate(self._model.inputs):
            self._names[position], array = info.name, self._arrays[position]
            declared = info.shape if info.shape is not None else ("?",) * array.ndim
            if position not in self._contents:
                axes = enumerate(zip(declared, array.shape, strict=True))
                shape = [self._free(name, size, info.name, axis, array.ndim, stay_open) for axis, (name, size) in axes]
                self._types[position] = TensorType(array.dtype, tuple(shape))
        return self

    def _free(self, name: int | str, size: int, tensor: str, axis: int, rank: int, stay_open: bool) -> int:
        if not isinstance(name, str):
            return size
        own = f"{tensor}[{axis}]"
        name = own if name == "?" else name
        if size > (maximum := self._maxima.get(name, LARGEST_SIZE)):
            raise Error(f"the dimension {name!r} is {size}, and its maximum is {maximum}; raise it in max_sizes")
        if not stay_open:
            return size
        for dim, hint in self._assumed.hints.items():
            if dim.name == name and hint == size:
                return size_of(dim)
            if dim.name == name:
                self._disagreement = (
                    f"the inputs disagree on the dimension {name!r}: it is {hint}, but {size} in {tensor!r}"
                )
                name = own
        return self._dim(Dim(name, maximum, 1 if axis == 0 < rank - 1 else 256 if rank >= 4 else 128), size)

    def _dim(self, dim: Dim, hint: int) -> int:
        self._assumed.hints[dim] = hint
        return size_of(dim)

    def following(
        self, before: Signature, types: Sequence[TensorType], sizes: Sizes, depth: int, stay_open: bool
    ) -> "Binder":
        """For the outputs of an earlier region. A size or a small integer that depends on data is a new dimension."""
        if not stay_open:
            return self
        self._assumed = Assumptions(dict(sizes), dict(before.assumptions.equal))
        for position, (type_, array) in enumerate(zip(types, self._arrays, strict=True)):
            name, shape = f"computed{depth}.{position}", type_.shape
            if DATA_DEPENDENT in shape:
                known = shape if len(shape) == array.ndim else (DATA_DEPENDENT,) * array.ndim
                axes = enumerate(zip(known, array.shape, strict=True))
                shape = tuple(self._dim(Dim(f"{name}[{i}]"), n) if s == DATA_DEPENDENT else s for i, (s, n) in axes)
            if position not in self._contents:
                self._types[position] = TensorType(array.dtype, shape)
            elif array.dtype.kind == "i" and array.itemsize >= 4 and 0 < array.size <= 2 * MAX_RANK:
                numbers = enumerate(array.ravel().tolist())
                open_ = [self._dim(Dim(f"{name}:{i}"), n) if 0 <= n <= LARGEST_SIZE else n for i, n in numbers]
                self._contents[position] = size_array(open_, array.shape)
        return self

    def build(self, finish: Callable[[Region, Assumptions], T]) -> tuple[Signature, T]:
        """Bind, and `finish` the region, as often as it takes for the assumptions to settle."""
        assumed = self._assumed
        while True:
            assumed.margins, assumed.layer, assumed.final = {}, "", False
            with assumed.in_force():
                types = tuple(TensorType(t.dtype, tuple(map(substituted, t.shape))) for t in self._types)
                contents = {position: self._spelt(position) for position in self._contents}
                signature = Signature(tuple(self._names), types, contents, assumed, self._specialised)
                try:
                    return signature, finish(self._bound(signature), assumed)
                except Rebind:
                    continue
                except Specialise as needed:
                    if not (dims := [dim for dim in needed.dims if dim not in assumed.equal]):
                        raise
                    logger.debug("specialising", exc_info=True)
                    for dim in dims:
                        assumed.equal[dim] = assumed.hints[dim]
                        self._specialised[dim.name] = assumed.layer

    def _spelt(self, position: int) -> Array:
        array = self._contents[position]
        if not array.dtype.hasobject:
            return array
        sizes = [*map(substituted, array.flat)]
        return size_array(sizes, array.shape) if Size in map(type, sizes) else self._arrays[position].copy()

    def _bound(self, signature: Signature) -> Region:
        """A refusal counts only once it is that of the sizes that were given."""
        try:
            return _checked(self._model, signature.types, signature.contents)
        except Error as error:
            if still_open := [dim for dim in self._assumed.hints if dim not in self._assumed.equal]:
                raise Specialise(still_open) from error
            if self._disagreement and isinstance(error, InvalidModel):
                raise InvalidModel(f"{self._disagreement}; {error}") from None
            raise


def assume_tensors_fit(graph: Graph, assumed: Assumptions) -> None:
    """Assume that no tensor has more elements than kernels can index.

    Of proportional sizes, the largest stands for all.
    """
    largest: dict[int, int] = {}
    for size in {value.type.size for node in graph.nodes for value in node.outputs}:
        if isinstance(size, Size) and bounds(size)[1] > MAX_ELEMENTS:
            factor = int(np.gcd.reduce([*size.terms.values()]))
            largest[size // factor] = max(largest.get(size // factor, 1), factor)
    assumed.layer = ""
    for size in {size for node in graph.nodes for value in node.outputs for size in value.shape if is_open(size)}:
        for dim in () if surely(size >= 0) else dims_of(size):  # such as 2 * n - 1, whose sign an index must know
            bool(size_of(dim))
    for size, factor in largest.items():
        if not size * factor <= MAX_ELEMENTS:
            raise Error(f"a tensor would have more than {MAX_ELEMENTS} elements; use smaller inputs")
