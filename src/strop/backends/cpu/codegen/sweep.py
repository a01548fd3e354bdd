"""Writes a formula's value at every index of a shape, in vectors along the innermost axes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import constant_table, lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase, Share
from strop.backends.cpu.codegen.shuffles import transposed
from strop.backends.cpu.codegen.tiling import exact_tiles
from strop.ir.expr import Expr
from strop.ir.index import Atom, Computed, Index, Modulo, Quotient, Var, unflatten, variable
from strop.ir.size import LARGEST_SIZE, is_open, larger, smaller, surely, typical
from strop.ir.types import BOOL, U32, Shape

Element: TypeAlias = Callable[[Sequence[Index]], Expr]
_Bindings: TypeAlias = dict[Var, Index]

_UNROLLED = 256
"""An innermost axis up to this long is unrolled if that makes its guards and divisions constant."""
_MAX_BOXES = 64
_MAX_CHUNKS = 24
_MAX_TABLES = 4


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
    phase: Phase,
    shape: Shape,
    element: Element,
    into: Pointer,
    strides: Shape,
    vectors: int = 1,
    share: Share | None = None,
) -> None:
    """Store `element(index)` at `into + index * strides`, `vectors` at a time: all of them, or a share."""
    for box in _boxes(shape, element):
        sizes, starts = [stop - start for start, stop in box], [start for start, _ in box]
        first = into + sum(start * stride for start, stride in zip(starts, strides, strict=True))
        formula, axes = _over_axes(element, sizes, starts, strides)
        source_axis = _transposed_axis(formula, axes)
        if (
            not source_axis
            and len(sizes) > 2
            and surely(sizes[-1] > 1)
            and surely(sizes[-1] < 8)
            and strides[-2:] == (sizes[-1], 1)
        ):
            # Too short for a square by itself, as after a pixel shuffle, it may make one with the axis before it.
            joined = _over_axes(element, sizes, starts, strides, join_last=True)
            if source_axis := _transposed_axis(*joined):
                formula, axes = joined
        if source_axis:
            _emit_squares(phase, formula, axes, source_axis, first, share)
        else:
            _Nest(phase, formula, axes, first, vectors, share).emit()


def _over_axes(
    element: Element, sizes: Sequence[int], starts: Sequence[int], strides: Shape, join_last: bool = False
) -> tuple[Expr, list[_Axis]]:
    """The formula for a box, and the axes to loop over. With `join_last`, one variable runs over the last two."""
    own = index = [variable(f"axis{axis}", size) for axis, size in enumerate(sizes)]
    if join_last:
        own, strides = [*own[:-2], variable("joined", sizes[-2] * sizes[-1])], (*strides[:-2], 1)
        index = [*own[:-1], *unflatten(own[-1], (sizes[-2], sizes[-1]))]
    formula = element([i + start for i, start in zip(index, starts, strict=True)])
    axes = [_Axis((_variable_of(i),), stride) for i, stride in zip(own, strides, strict=True) if i.terms]
    return formula, _merged(axes, formula)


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


def _tabled(formula: Expr) -> list[Index]:
    """The positions in constant tables of indices, unless there are so many that unrolling would cost too much code."""
    atoms = (atom for node in formula.walk() for index in node.indices() for atom in index.atoms())
    tables = [table.index for atom in atoms if isinstance(atom, Computed) and (table := constant_table(atom))]
    return tables if len(tables) <= _MAX_TABLES else []


def _boxes(shape: Shape, element: Element) -> Iterator[tuple[tuple[int, int], ...]]:
    """Cut the shape where a guard of a padding or a concatenation changes, so that each box needs none."""
    own = [variable(f"axis{axis}", size) for axis, size in enumerate(shape)]
    seams: dict[Atom, dict[int, None]] = {index.terms[0][0]: {} for index in own if index.terms}
    for guard in _guards(element(own)):
        if len(guard.terms) == 1 and guard.terms[0][0] in seams and not is_open(guard.terms[0][1]):
            ((atom, factor),) = guard.terms
            seams[atom][-(guard.offset // factor) if factor > 0 else guard.offset // -factor + 1] = None
    cuts = [_cuts(seams[i.terms[0][0]] if i.terms else (), size) for i, size in zip(own, shape, strict=True)]
    if shape and surely(shape[-1] <= _UNROLLED) and not is_open(*cuts[-1]) and math.prod(shape[:-1]) != 1:
        cuts[-1] = [0, shape[-1]]
    while math.prod(len(points) - 1 for points in cuts) > _MAX_BOXES:
        del max(cuts, key=len)[1:-1:2]
    return itertools.product(*map(itertools.pairwise, cuts))


def _cuts(seams: Iterable[int], size: int) -> list[int]:
    """Points from 0 to `size` that ascend in every run."""
    points = [0]
    for seam in (*sorted(seams, key=typical), size):
        if (point := larger(points[-1], smaller(seam, size)) if seam is not size else size) != points[-1]:
            points.append(point)
    return points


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


@contextmanager
def _row_loop(
    phase: Phase, axes: Sequence[_Axis], into: Pointer, share: Share | None
) -> Iterator[tuple[_Bindings, Pointer]]:
    """Loop over `axes`, giving their variables and where the destination has got to."""
    with phase.loop_shared(math.prod(axis.size for axis in axes), share) as row:
        bindings, rest = {}, phase.index(row).cast(U32)
        for axis in reversed(axes):
            size = phase.index(axis.size).cast(U32)
            position, rest = (rest, rest) if axis is axes[0] else (rest.binary("rem", size), rest // size)
            index = phase.bounded(position, axis.size)
            bindings.update(axis.bindings(index))
            into += index * axis.stride
        yield bindings, into


def _are_many(phase: Phase, axes: Sequence[_Axis], or_more_than: int) -> bool:
    """Whether the threads should divide these axes, rather than the next one."""
    return typical(math.prod(axis.size for axis in axes)) >= min(4 * phase.machine.threads, or_more_than)


def _transposed_axis(formula: Expr, axes: Sequence[_Axis]) -> _Axis | None:
    """The axis that the formula's loads run along in memory, where that is not the destination's last."""
    nodes = list(formula.walk())
    if len(axes) < 2 or typical(axes[-1].size) < 8 or axes[-1].stride != 1 or len(nodes) > 24 or formula.dtype == BOOL:
        return None
    loads = [dict(node.attribute.index.terms) for node in nodes if node.kind == "load"]
    last, divided = axes[-1].variables[-1], {atom for index in _divided(formula) for atom in index.atoms()}
    if any(node.kind == "reduce" for node in nodes) or not all(
        isinstance(atom, Var) or _divides(atom, last) for load in loads for atom in load
    ):
        return None
    if any(
        factor not in range(-3, 4)
        for load in loads
        for atom, factor in load.items()
        if atom == last or _divides(atom, last)
    ):
        for axis in axes[:-1]:
            steps = {load.get(axis.variables[-1], 0) for load in loads} - {0}
            if typical(axis.size) >= 4 and steps == {1} and divided.isdisjoint(axis.variables):
                return axis
    return None


def _divides(atom: Atom, variable: Var) -> bool:
    return isinstance(atom, Quotient | Modulo) and atom.of == Index.of(variable)


def _emit_squares(
    phase: Phase, formula: Expr, axes: list[_Axis], source: _Axis, into: Pointer, share: Share | None
) -> None:
    """Compute squares of elements in vectors along `source`, and turn each in registers."""
    size, last = phase.target.lanes, axes[-1]
    outer = [axis for axis in axes[:-1] if axis is not source]
    by_rows = _are_many(phase, outer, LARGEST_SIZE)
    with _row_loop(phase, outer, into, share if by_rows else None) as (bindings, start):
        for rows in exact_tiles(source.size, size):
            with rows.loop(phase, None if by_rows else share) as top:
                along = bindings | source.bindings(top + lane(rows.length))
                for columns in exact_tiles(last.size, size):
                    with columns.loop(phase) as left:
                        places = (along | last.bindings(left + i) for i in range(columns.length))
                        square = [Lowering(phase, place).value(formula).splat(rows.length) for place in places]
                        for i, row in enumerate(transposed(square, size)):
                            (start + (top + i) * source.stride + left).store(row)


class _Nest:
    """Loops over the outer axes, then over tiles of one axis; a tile spans all the axes inside that one."""

    def __init__(
        self, phase: Phase, formula: Expr, axes: list[_Axis], into: Pointer, vectors: int, share: Share | None
    ):
        self._phase, self._formula, self._into, self._share = phase, formula, into, share
        lanes = phase.target.lanes_of(formula.dtype)
        self._width = vectors * (max(lanes, 16) if formula.dtype.itemsize == 1 else lanes)
        axes = axes or [_Axis((Var("only", 1),), 1)]
        self._along = self._width if _reduces_along_memory(formula, lanes, typical(axes[-1].size)) else 1
        if self._along > 1 or axes[-1].stride != 1:
            self._width = 1
        elif is_open(axes[-1].size):  # a row that is shorter than a tile goes by ones
            self._width //= vectors
        irregular = {
            atom for index in (*_guards(formula), *_divided(formula), *_tabled(formula)) for atom in index.atoms()
        }
        position, self._tile = len(axes) - 1, self._width
        last = axes[-1]
        if (
            self._width > 1
            and not is_open(last.size)
            and last.size <= _UNROLLED
            and irregular.intersection(last.variables)
        ):
            self._tile = last.size
        indirect = any(node.kind == "reduce" or node.kind == "checked" for node in formula.walk())
        # Short rows share vectors with their neighbours.
        while self._width > 1 and position and not indirect and not is_open(axes[position].size):
            inside, outer = math.prod(axis.size for axis in axes[position:]), axes[position - 1]
            tile = math.lcm(inside, lanes) // inside
            wasteful = inside % lanes and inside < 2 * lanes and tile * inside <= _MAX_CHUNKS * lanes
            if not wasteful or outer.stride != inside or not _steps_evenly(formula, outer, irregular):
                break
            position, self._tile = position - 1, tile
        self._outer, self._axis, self._inner = axes[:position], axes[position], axes[position + 1 :]

    def emit(self) -> None:
        phase, share = self._phase, self._share
        by_rows = _are_many(phase, self._outer, typical(self._axis.size) // self._tile)
        with _row_loop(phase, self._outer, self._into, share if by_rows else None) as (bindings, into):
            for tiles in exact_tiles(self._axis.size, self._tile):
                with tiles.loop(phase, None if by_rows else share) as first:
                    self._emit_tile(bindings, into, first, tiles.length)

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
        if node.kind == "reduce" and typical((last := node.attribute.variables[-1]).extent) >= min(lanes, 8):
            loads = [inner.attribute for inner in node.args[0].walk() if inner.kind == "load"]
            strides = {0 if access.guards else dict(access.index.terms).get(last, 0) for access in loads}
            return 1 in strides and (strides <= {0, 1} or row < lanes // 2)
    return False
