"""Which inputs a compiled region serves."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from strop.ir.size import Assumptions, Dim, Size, Sizes, dims_of, evaluated
from strop.ir.spelling import spelt
from strop.ir.types import Array, TensorType


@dataclass(frozen=True)
class Signature:
    """The inputs that a program serves.

    The types of the inputs, whose shapes may hold open sizes, and what else the program takes for granted.

    `contents` has, by position, the inputs whose values the graph was built from: numbers, or an array of sizes.
    `specialised` names each free dimension that could not stay open, with the layer that needed its value.
    """

    names: tuple[str, ...]
    types: tuple[TensorType, ...]
    contents: Mapping[int, Array]
    assumptions: Assumptions
    specialised: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def dims(self) -> list[Dim]:
        """The dimensions that are open."""
        listed = (size for array in self.contents.values() if array.dtype.hasobject for size in array.flat)
        return dims_of(*(size for type_ in self.types for size in type_.shape), *listed)

    @cached_property
    def identity(self) -> str:
        """A digest that two signatures of one region share only if they gave the same program."""
        contents = {position: array.tolist() for position, array in self.contents.items()}
        facts = self.types, contents, self.dims, self.assumptions.equal, list(self.assumptions.margins)
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @cached_property
    def _first_alike(self) -> list[int]:
        """For each input, the position of the first that has its type. A language model's cache has dozens."""
        firsts: dict[TensorType, int] = {}
        return [firsts.setdefault(type_, position) for position, type_ in enumerate(self.types)]

    def sizes_for(self, arrays: Sequence[Array], inherited: Sizes) -> Sizes | str:
        """The value of each dimension, with those of the regions before. A string says why the arrays do not fit."""
        sizes, derived = dict(inherited), []
        distinct = [
            position
            for position, (first, array) in enumerate(zip(self._first_alike, arrays, strict=True))
            if position == first or array.shape != arrays[first].shape or array.dtype != arrays[first].dtype
        ]
        for position in distinct:
            type_, array = self.types[position], arrays[position]
            if array.ndim != len(type_.shape) or array.dtype != type_.dtype:
                return f"{self.names[position]!r} must be {type_}, not {TensorType.of(array)}"
        for position, wanted in self.contents.items():
            if not wanted.dtype.hasobject and wanted.tobytes() != arrays[position].tobytes():
                return f"{self.names[position]!r} must be {wanted.tolist()}"
        for position, size, given in self._numbers(arrays, distinct):
            if not isinstance(size, Size):
                if size != given:
                    return self._misfit(position, arrays)
            elif (dim := size.dim) is None:
                derived.append((position, size, given))
            elif not 0 <= given <= dim.maximum:
                return f"the dimension {dim.name!r} is {given}, and its maximum is {dim.maximum}"
            elif sizes.setdefault(dim, given) != given:
                name = self.names[position]
                return f"the inputs disagree on the dimension {dim.name!r}: it is {sizes[dim]}, but {given} in {name!r}"
        for position, size, given in derived:
            if evaluated(size, sizes) != given:
                return f"{self._misfit(position, arrays)}{_where(sizes, size)}"
        return self._broken_assumption(sizes) or sizes

    def _numbers(self, arrays: Sequence[Array], distinct: Sequence[int]) -> Iterator[tuple[int, int, int]]:
        """The position of an input, one of its sizes or values, and what that is in this run."""
        for position in distinct:
            for size, given in zip(self.types[position].shape, arrays[position].shape, strict=True):
                yield position, size, given
        for position, wanted in self.contents.items():
            if wanted.dtype.hasobject:
                for size, given in zip(wanted.flat, arrays[position].ravel().tolist(), strict=False):
                    yield position, size, given

    def _misfit(self, position: int, arrays: Sequence[Array]) -> str:
        name, array = self.names[position], arrays[position]
        if position in self.contents and array.shape == self.types[position].shape:
            return f"{name!r} must be {self.contents[position].tolist()}, not {array.tolist()}"
        return f"{name!r} must have shape {spelt(self.types[position].shape)}, not {spelt(array.shape)}"

    def _broken_assumption(self, sizes: dict[Dim, int]) -> str | None:
        equal = self.assumptions.equal
        for factor, size in reversed(equal.items()):  # one may be spelt with those that were replaced after it
            if isinstance(factor, Dim) and sizes.setdefault(factor, value := evaluated(size, sizes)) != value:
                return f"the dimension {factor.name!r} must be {size}, not {sizes[factor]}"
        for factor, size in equal.items():
            if evaluated(original := Size({(factor,): 1}), sizes) != evaluated(size, sizes):
                return f"{original} must equal {size}{_where(sizes, original, size)}"
        for margin, layer in self.assumptions.margins.items():
            if evaluated(margin, sizes) < 0:
                return f"{f'the layer {layer!r}' if layer else 'the model'} needs {margin} >= 0{_where(sizes, margin)}"
        return None


def _where(sizes: Sizes, *used: int) -> str:
    return ", where " + " and ".join(f"{dim.name!r} is {sizes[dim]}" for dim in dims_of(*used))
