"""Indices and loads across the lanes of a vector.

A formula is vectorised by putting the variable `lane` in its index. Each index then splits into a part that all lanes
share and a constant for each lane, which tells a broadcast from a contiguous load, a shuffle and a gather.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from strop.backends.cpu.codegen.function import Pointer, divided
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, concatenate, constant
from strop.ir.expr import Access, Expr
from strop.ir.index import Atom, Computed, Guards, Index, Modulo, Quotient, Var, variable
from strop.ir.size import bounds, is_open, larger
from strop.ir.types import BOOL, I32, U8, Array

LANE = "lane"
_MAX_SPAN = 1024
"""The most elements in one contiguous load."""
_MAX_ROWS = 4
"""Lanes that lie in more rows than this, at an open distance from each other, are gathered."""
_FAR = 2**40


def lane(width: int) -> Index:
    return variable(LANE, width)


def substituted(index: Index, bindings: Mapping[Var, Index]) -> Index:
    """`index` with variables replaced."""
    if not bindings:
        return index
    result = Index((), index.offset)
    for atom, factor in index.terms:
        if isinstance(atom, Quotient | Modulo):
            inner = substituted(atom.of, bindings)
            term = inner // atom.by if isinstance(atom, Quotient) else inner % atom.by
        else:
            term = bindings[atom] if isinstance(atom, Var) and atom in bindings else Index(((atom, 1),))
        result += term * factor
    return result


def constant_table(atom: Computed) -> Access | None:
    """The load that gives an index, if that is from a constant, as in a resize or a mirrored padding."""
    load = atom.value
    return (
        load.attribute
        if load.kind == "load" and load.attribute.tensor.data is not None and not load.attribute.guards
        else None
    )


@dataclass(frozen=True)
class Spread:
    """How an index differs from lane to lane.

    An index as `shared + offsets[lane] + varying[lane]`. `offsets` has a single zero if the lanes agree.

    Each of `strided` adds an open size times a number for each lane. `varying` includes those.
    """

    shared: Index
    offsets: Array
    varying: Vec | None = None
    strided: tuple[tuple[int, Array], ...] | None = ()
    """None if the lanes also differ in ways that only a run can tell."""

    @property
    def is_uniform(self) -> bool:
        return self.offsets.size == 1 and self.varying is None

    @property
    def is_contiguous(self) -> bool:
        return self.varying is None and bool((np.diff(self.offsets) == 1).all())


class Lanes:
    """Evaluates indices in a phase. `value_of` lowers the expression of a computed index."""

    def __init__(self, phase: Phase, value_of: Callable[[Expr], Vec], bindings: Mapping[Var, Index]) -> None:
        self._phase, self._value_of, self._bindings = phase, value_of, bindings

    def spread(self, index: Index) -> Spread:
        return self._spread(substituted(index, self._bindings))

    def _spread(self, index: Index) -> Spread:
        shared: list[tuple[Atom, int]] = []
        offsets, varying = np.zeros(1, np.int64), None
        strided: tuple[tuple[int, Array], ...] | None = ()
        for atom, factor in index.terms:
            part = self._atom(atom)
            if isinstance(part, Vec) or (isinstance(part, np.ndarray) and is_open(factor)):
                strided = None if isinstance(part, Vec) or strided is None else (*strided, (factor, part))
                lanes = part if isinstance(part, Vec) else constant(self._phase, part, I32)
                term = lanes * self._phase.index(factor).cast(I32)
                varying = term if varying is None else varying + term
            elif isinstance(part, np.ndarray):
                offsets = offsets + part * factor
            else:
                shared.append((part, factor))
        return Spread(Index(tuple(shared), index.offset), offsets, varying, strided)

    def _atom(self, atom: Atom) -> Atom | Array | Vec:
        if isinstance(atom, Var):
            return np.arange(atom.extent) if atom.name == LANE else atom
        if isinstance(atom, Computed) and (table := constant_table(atom)):
            at = self.spread(table.index)
            if at.shared.is_constant and at.varying is None and at.offsets.size > 1:
                return np.asarray(table.tensor.data).flat[at.offsets + at.shared.offset].astype(np.int64)
        if isinstance(atom, Computed):
            value = self._value_of(atom.value)
            return value if value.width > 1 else self._phase.bounded(value, larger(atom.extent, 2)).terms[0][0]
        inner = self._spread(atom.of)
        if inner.is_uniform:
            return type(atom)(inner.shared, atom.by)
        if inner.varying is None and inner.shared.is_constant and not is_open(atom.by):
            return np.divmod(inner.offsets + inner.shared.offset, atom.by)[isinstance(atom, Modulo)]
        return divided(self._phase, atom, self.vector(inner))

    def vector(self, spread: Spread) -> Vec:
        """The index of each lane, as int32."""
        total = self._phase.index(spread.shared).cast(I32)
        if spread.offsets.size > 1:
            total = total + constant(self._phase, spread.offsets, I32)
        return total if spread.varying is None else total + spread.varying

    def conditions(self, guards: Guards) -> tuple[Array, Vec | None]:
        """The lanes in which `guards` may hold, and the condition that is left to test at run time."""
        possible, condition = np.ones(1, bool), None
        for guard in guards:
            spread = self.spread(guard)
            if spread.varying is None:
                highest, lowest = bounds(spread.shared.high)[1], bounds(spread.shared.low)[0]
                may, must = spread.offsets >= -min(highest, _FAR), spread.offsets >= -max(lowest, -_FAR)
                possible = possible & may
                if (may == must).all():
                    continue
            test = self._phase.index(spread.shared) >= 0 if spread.is_uniform else self.vector(spread) >= 0
            condition = test if condition is None else condition & test
        return possible, condition

    def holds(self, guards: Guards) -> Vec:
        possible, condition = self.conditions(guards)
        if condition is None or not possible.all():
            known = constant(self._phase, possible, BOOL)
            return known if condition is None else known & condition
        return condition

    def read(self, access: Access) -> Vec:
        """The elements of a tensor. Those of a constant that the lanes take in a fixed pattern are laid out so."""
        tensor, data = access.tensor, access.data
        if data is not None and not access.guards:
            spread = self.spread(access.index)
            if spread.shared.is_constant and spread.varying is None and not spread.is_contiguous:
                at = spread.offsets + spread.shared.offset
                return self._phase.pointer(self._phase.table((tensor, at.tobytes()), lambda: data.flat[at])).load(
                    at.size
                )
        return self.load(self._phase.pointer(tensor), access.index, access.guards, tensor.type.size)

    def load(self, base: Pointer, index: Index, guards: Guards, size: int) -> Vec:
        """Reads nothing outside the `size` elements at `base`. A lane whose guards fail is zero."""
        if base.dtype == BOOL:
            return self.load(base.pinned(U8), index, guards, size).cast(BOOL)
        possible, condition = self.conditions(guards)
        zero = self._phase.constant(0, base.dtype)
        if not possible.any():
            return zero
        spread = self.spread(index)
        start = base + spread.shared
        if spread.strided and (condition is None or condition.width == 1):
            keys, group_of = np.unique(np.stack([lanes for _, lanes in spread.strided]), return_inverse=True, axis=1)
            if keys.shape[1] <= _MAX_ROWS:  # such as the colour planes of a picture
                value = zero
                for number, key in enumerate(keys.T.tolist()):
                    if (wanted := possible & (group_of.ravel() == number)).any():
                        row = start + sum(
                            stride * count for (stride, _), count in zip(spread.strided, key, strict=True)
                        )
                        value = self._picked(row, spread.offsets, wanted, condition, 0, value)
                return value
        if spread.varying is not None or (condition is not None and condition.width > 1):
            mask = self.holds(guards)
            if spread.is_contiguous and spread.offsets.size > 1:
                return _masked("load", str(start + int(spread.offsets[0])), mask.splat(spread.offsets.size), zero)
            return gather(start, self.vector(Spread(Index(), spread.offsets, spread.varying)), mask)
        room = bounds(size - spread.shared.high)[0] if condition is None and not spread.is_contiguous else 0
        return self._picked(start, spread.offsets, possible, condition, room, zero)

    def _picked(
        self, start: Pointer, offsets: Array, wanted: Array, condition: Vec | None, room: int, others: Vec
    ) -> Vec:
        """The elements at `offsets` in the `wanted` lanes, by loads and shuffles. `room` elements may be read."""
        offsets, wanted = np.broadcast_arrays(offsets, wanted)
        spans = _spans(offsets[wanted], self._phase.target.lanes)
        spans = _widened(spans, room) if room else spans
        parts = []
        for first, count in spans:
            pointer = start + first
            if condition is not None:
                self._phase.declare(f"@zeros = private constant [{_MAX_SPAN} x i64] zeroinitializer")
                pointer = pointer.or_else(condition, Pointer(self._phase, "@zeros", start.dtype))
            parts.append(pointer.load(count))
        loaded = np.concatenate([np.arange(first, first + count) for first, count in spans])
        value = concatenate(parts).shuffle(np.where(wanted, np.searchsorted(loaded, offsets), -1).tolist())
        return value if wanted.all() else constant(self._phase, wanted, BOOL).select(value, others)


def _spans(offsets: Array, lanes: int) -> list[tuple[int, int]]:
    """Cover `offsets` with (start, count) runs, bridging the gaps that are cheaper to load than to skip."""
    spans: list[tuple[int, int]] = []
    for offset in sorted(set(offsets.tolist())):
        if spans and offset - sum(spans[-1]) < min(lanes // 2, 4) and offset - spans[-1][0] < _MAX_SPAN:
            spans[-1] = (spans[-1][0], offset - spans[-1][0] + 1)
        else:
            spans.append((offset, 1))
    return spans


def _widened(spans: list[tuple[int, int]], limit: int) -> list[tuple[int, int]]:
    """Spans of one power-of-two size, which load and shuffle best, if those neither overlap nor reach `limit`."""
    size = 1 << (max(count for _, count in spans) - 1).bit_length()
    starts = [first for first, _ in spans]
    apart = all(first + size <= following for first, following in zip(starts, [*starts[1:], limit], strict=True))
    return [(first, size) for first in starts] if apart else spans


def gather(base: Pointer, offsets: Vec, mask: Vec) -> Vec:
    """`base[offsets]` in the lanes of `mask`, and zero in the others."""
    width = max(offsets.width, mask.width)
    if width == 1:
        return (base + base.function.bounded(offsets, 2**31)).load()
    addresses = base.function.compute(f"getelementptr i{8 * base.dtype.itemsize}, {base}, {offsets.splat(width)}")
    return _masked("gather", f"<{width} x ptr> {addresses}", mask.splat(width), base.function.constant(0, base.dtype))


def _masked(how: str, address: str, mask: Vec, zero: Vec) -> Vec:
    zero = zero.splat(mask.width)
    address_type, _, name = address.rpartition(" ")
    intrinsic = f"@llvm.masked.{how}.{zero.suffix}.{'p0' if how == 'load' else f'v{mask.width}p0'}"
    zero.writer.declare(f"declare {zero.type} {intrinsic}({address_type}, {mask.type}, {zero.type})")
    call = f"call {zero.type} {intrinsic}({address_type} align {zero.dtype.itemsize} {name}, {mask}, {zero})"
    return Vec(zero.writer, zero.writer.perform(call), zero.dtype, zero.width)
