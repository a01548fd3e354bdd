"""Writes a formula's value at every index of a shape, in vectors along the innermost axes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.shuffles import transposed
from strop.ir.expr import Expr
from strop.ir.index import Atom, Index, Modulo, Quotient, Var, unflatten, variable
from strop.ir.types import BOOL, Shape

Element: TypeAlias = Callable[[Sequence[Index]], Expr]
_Bindings: TypeAlias = dict[Var, Index]

_UNROLLED = 256
"""An innermost axis up to this long is unrolled if that makes its guards and divisions constant."""
_MAX_BOXES = 64
_MAX_CHUNKS = 24


@dataclass(frozen=True)
class _Axis:
    """`variables` are adjacent axes that the formula and the destination both treat as one."""

    variables: tuple[Var, ...]
    stride: int

    @property
    def size(self) -> int:
        return math.prod(v.extent for v in self.variables)

    def bindings(self, index: Index) -> dict[Var, Index]:
        # Only the sum of each variable times its stride matters, so the last may stand for all.
        return {**dict.fromkeys(self.variables, Index()), self.variables[-1]: index}


def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def sweep(
    phase: Phase, shape: Shape, element: Element, into: Pointer, strides: Shape, vectors: int = 1, shared: bool = False
) -> None:
    """Store `element(index)` at `into + index * strides`, `vectors` at a time. If `shared`, do this part's share."""
    for box in _boxes(shape, element):
        own = [variable(f"axis{axis}", len(span)) for axis, span in enumerate(box)]
        formula = element([index + span.start for index, span in zip(own, box, strict=True)])
        start = into + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
        axes = [_Axis((_variable_of(i),), stride) for i, stride in zip(own, strides, strict=True) if i.terms]
        axes = _merged(axes, formula)
        if source_axis := _transposed_axis(formula, axes):
            _emit_squares(phase, formula, axes, source_axis, start, shared)
        else:
            _Nest(phase, formula, axes, start, vectors, shared).emit()


def _variable_of(index: Index) -> Var:
    (atom,) = index.atoms()
    assert isinstance(atom, Var)
    return atom


def _guards(formula: Expr) -> Iterator[Index]:
    for node in formula.walk():
        yield from node.attribute.guards if node.kind == "load" else node.attribute if node.kind == "holds" else ()


def _divided(formula: Expr) -> Iterator[Index]:
    atoms = (atom for node in formula.walk() for index in node.indices() for atom in index.atoms())
    return (atom.of for atom in atoms if isinstance(atom, Quotient | Modulo))


def _boxes(shape: Shape, element: Element) -> Iterator[tuple[range, ...]]:
    """Cut the shape where a guard of a padding or a concatenation changes, so that each box needs none."""
    own = [variable(f"axis{axis}", size) for axis, size in enumerate(shape)]
    seams = {index.terms[0][0]: {0, size} for index, size in zip(own, shape, strict=True) if index.terms}
    for guard in _guards(element(own)):
        if len(guard.terms) == 1 and guard.terms[0][0] in seams:
            ((atom, factor),) = guard.terms
            seams[atom].add(-(guard.offset // factor) if factor > 0 else guard.offset // -factor + 1)
    cuts = [sorted(seams[index.terms[0][0]]) if index.terms else [0, 1] for index in own]
    if shape and shape[-1] <= _UNROLLED and math.prod(shape[:-1]) > 1:
        cuts[-1] = [0, shape[-1]]
    while math.prod(len(points) - 1 for points in cuts) > _MAX_BOXES:
        del max(cuts, key=len)[1:-1:2]
    return itertools.product(*([range(*pair) for pair in itertools.pairwise(points)] for points in cuts))


def _merged(axes: list[_Axis], formula: Expr) -> list[_Axis]:
    factors = [dict(index.terms) for node in formula.walk() for index in node.indices()]
    pinned = {atom for index in (*_guards(formula), *_divided(formula)) for atom in index.atoms()}
    merged = axes[:1]
    for axis in axes[1:]:
        outer, inner = merged[-1].variables[-1], axis.variables[0]
        aligned = all(f.get(outer, 0) == f.get(inner, 0) * inner.extent for f in factors)
        if aligned and merged[-1].stride == axis.stride * inner.extent and not {outer, inner} & pinned:
            merged[-1] = _Axis(merged[-1].variables + axis.variables, axis.stride)
        else:
            merged.append(axis)
    return merged


def _each_row(phase: Phase, axes: Sequence[_Axis], into: Pointer, shared: bool) -> Iterator[tuple[_Bindings, Pointer]]:
    """Loop over `axes`, giving their variables and where the destination has got to."""
    shape = tuple(axis.size for axis in axes)
    with phase.loop_shared(math.prod(shape)) if shared else phase.loop(math.prod(shape)) as row:
        bindings = {}
        for axis, index in zip(axes, unflatten(row, shape), strict=True):
            index = phase.bounded(phase.index(index), axis.size)
            bindings.update(axis.bindings(index))
            into += index * axis.stride
        yield bindings, into


def _each_tile(phase: Phase, size: int, tile: int, shared: bool) -> Iterator[tuple[Index, int]]:
    """Loop over whole tiles and then the rest, giving the start and the length."""
    tiles, rest = divmod(size, tile)
    if tiles:
        with phase.loop_shared(tiles) if shared else phase.loop(tiles) as number:
            yield number * tile, tile
    if rest:
        with phase.loop_shared(1) if shared else phase.loop(1):
            yield Index((), tiles * tile), rest


def _transposed_axis(formula: Expr, axes: Sequence[_Axis]) -> _Axis | None:
    """The axis that the formula's loads run along in memory, where that is not the destination's last."""
    nodes = list(formula.walk())
    if len(axes) < 2 or axes[-1].size < 8 or axes[-1].stride != 1 or len(nodes) > 24 or formula.dtype == BOOL:
        return None
    loads = [dict(node.attribute.index.terms) for node in nodes if node.kind == "load"]
    plain = all(node.kind != "reduce" for node in nodes) and all(isinstance(a, Var) for load in loads for a in load)
    if plain and any(abs(load.get(axes[-1].variables[-1], 0)) >= 4 for load in loads):
        for axis in axes[:-1]:
            if axis.size >= 4 and {load.get(axis.variables[-1], 0) for load in loads} - {0} == {1}:
                return axis
    return None


def _emit_squares(phase: Phase, formula: Expr, axes: list[_Axis], source: _Axis, into: Pointer, shared: bool) -> None:
    """Compute squares of elements in vectors along `source`, and turn each in registers."""
    size, last = phase.target.lanes, axes[-1]
    outer = [axis for axis in axes[:-1] if axis is not source]
    share_rows = shared and math.prod(axis.size for axis in outer) >= 4 * phase.parts
    for bindings, start in _each_row(phase, outer, into, share_rows):
        for top, height in _each_tile(phase, source.size, size, shared and not share_rows):
            for left, width in _each_tile(phase, last.size, size, False):
                along = bindings | source.bindings(top + lane(height))
                columns = [Lowering(phase, along | last.bindings(left + i)).value(formula) for i in range(width)]
                for i, row in enumerate(transposed([column.splat(height) for column in columns], size)):
                    (start + (top + i) * source.stride + left).store(row)


class _Nest:
    """Loops over the outer axes, then over tiles of one axis; a tile spans all the axes inside that one."""

    def __init__(self, phase: Phase, formula: Expr, axes: list[_Axis], into: Pointer, vectors: int, shared: bool):
        self._phase, self._formula, self._into, self._shared = phase, formula, into, shared
        lanes = phase.target.lanes
        self._width = vectors * (max(lanes, 16) if formula.dtype.itemsize == 1 else lanes)
        axes = axes or [_Axis((Var("only", 1),), 1)]
        self._along = self._width if _reduces_along_memory(formula, lanes, axes[-1].size) else 1
        if self._along > 1 or axes[-1].stride != 1:
            self._width = 1
        irregular = {atom for index in (*_guards(formula), *_divided(formula)) for atom in index.atoms()}
        position, self._tile = len(axes) - 1, self._width
        last = axes[-1]
        if self._width > 1 and last.size <= _UNROLLED and irregular.intersection(last.variables):
            self._tile = last.size
        indirect = any(node.kind == "reduce" or node.kind == "checked" for node in formula.walk())
        # Short rows share vectors with their neighbours.
        while self._width > 1 and position and not indirect:
            inside, outer = math.prod(axis.size for axis in axes[position:]), axes[position - 1]
            tile = math.lcm(inside, lanes) // inside
            wasteful = inside % lanes and inside < 2 * lanes and tile * inside <= _MAX_CHUNKS * lanes
            if not wasteful or outer.stride != inside or not _steps_evenly(formula, outer, irregular):
                break
            position, self._tile = position - 1, tile
        self._outer, self._axis, self._inner = axes[:position], axes[position], axes[position + 1 :]

    def emit(self) -> None:
        phase, rows = self._phase, math.prod(axis.size for axis in self._outer)
        share_rows = self._shared and (rows >= 4 * phase.parts or rows >= self._axis.size // self._tile)
        for bindings, into in _each_row(phase, self._outer, self._into, share_rows):
            for first, count in _each_tile(phase, self._axis.size, self._tile, self._shared and not share_rows):
                self._emit_tile(bindings, into, first, count)

    def _emit_tile(self, outer: dict[Var, Index], into: Pointer, first: Index, count: int) -> None:
        shape = (count, *(axis.size for axis in self._inner))
        for start in range(0, math.prod(shape), self._width):
            width = min(self._width, math.prod(shape) - start)
            along, *inside = unflatten(lane(width) + start, shape)
            bindings = outer | self._axis.bindings(first + along)
            for axis, index in zip(self._inner, inside, strict=True):
                bindings.update(axis.bindings(index))
            value = Lowering(self._phase, bindings, along=self._along).value(self._formula)
            (into + first * self._axis.stride + start).store(value.splat(width))


def _steps_evenly(formula: Expr, axis: _Axis, irregular: set[Atom]) -> bool:
    """Whether lanes at different places along `axis` read at constant distances from each other."""
    computed = {atom for node in formula.walk() if node.kind == "load" for atom in node.attribute.index.atoms()}
    return irregular.isdisjoint(axis.variables) and all(isinstance(a, Var | Quotient | Modulo) for a in computed)


def _reduces_along_memory(formula: Expr, lanes: int, row: int) -> bool:
    """Whether the formula's reduction combines a run of adjacent elements that is worth a vector.

    If it also reads at a stride, the vectors are better laid along the `row` of outputs.
    """
    for node in formula.walk():
        if node.kind == "reduce" and (last := node.attribute.variables[-1]).extent >= min(lanes, 8):
            loads = [inner.attribute for inner in node.args[0].walk() if inner.kind == "load"]
            strides = {0 if access.guards else dict(access.index.terms).get(last, 0) for access in loads}
            return 1 in strides and (strides <= {0, 1} or row < lanes // 2)
    return False
