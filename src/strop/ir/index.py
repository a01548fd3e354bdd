"""Integer index expressions in a normal form: a sum of bounded atoms times constants, plus a constant.

The form undoes reshapes (`(i // 4) * 4 + i % 4` is `i`) and knows its range, so that code generators see plain
strides and drop the bounds checks that cannot fail.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from strop.ir.types import Shape

if TYPE_CHECKING:
    from strop.ir.expr import Expr


@dataclass(frozen=True)
class Var:
    """A loop variable in [0, extent)."""

    name: str
    extent: int


@dataclass(frozen=True)
class Quotient:
    """`of // by`, rounded down."""

    of: "Index"
    by: int


@dataclass(frozen=True)
class Modulo:
    """`of % by`, in [0, by)."""

    of: "Index"
    by: int


@dataclass(frozen=True)
class Computed:
    """An int32 expression that is known to lie in [0, extent), such as a checked gather index."""

    value: "Expr"
    extent: int


Atom: TypeAlias = Var | Quotient | Modulo | Computed
Guards: TypeAlias = tuple["Index", ...]
"""Conditions that must all hold, each meaning `index >= 0`."""


@dataclass(frozen=True)
class Index:
    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(atom: Atom) -> "Index":
        low, high = _range(atom)
        return Index((), low) if low == high else Index(((atom, 1),))

    @cached_property
    def low(self) -> int:
        return self.offset + sum(_range(atom)[factor < 0] * factor for atom, factor in self.terms)

    @cached_property
    def high(self) -> int:
        return self.offset + sum(_range(atom)[factor > 0] * factor for atom, factor in self.terms)

    def atoms(self) -> Iterator[Atom]:
        """Every atom, those inside quotients and remainders too."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Quotient | Modulo):
                yield from atom.of.atoms()

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        return _recombined(_sum(self.terms + other.terms, self.offset + other.offset))

    __radd__ = __add__

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __mul__(self, factor: int) -> "Index":
        return Index(tuple((atom, f * factor) for atom, f in self.terms), self.offset * factor) if factor else Index()

    __rmul__ = __mul__

    def __floordiv__(self, by: int) -> "Index":
        return self._divide(by)[0]

    def __mod__(self, by: int) -> "Index":
        return self._divide(by)[1]

    def _split(self, by: int) -> tuple["Index", "Index"]:
        """(whole, rest) such that self == whole * by + rest."""
        whole = Index(tuple((atom, f // by) for atom, f in self.terms if f % by == 0), self.offset // by)
        return whole, Index(tuple(term for term in self.terms if term[1] % by), self.offset % by)

    def _divide(self, by: int) -> tuple["Index", "Index"]:
        whole, rest = self._split(by)
        if (carry := rest.low // by) == rest.high // by:
            return whole + carry, rest - carry * by
        for common in sorted({math.gcd(f, by) for _, f in rest.terms} - {1}, reverse=True):
            coarse, fine = rest._split(common)
            if fine.low >= 0 and fine.high < common:
                quotient, remainder = coarse._divide(by // common)
                return whole + quotient, remainder * common + fine
        match rest:
            case Index(((Quotient(of, inner), 1),), 0):
                quotient = of // (inner * by)
            case _:
                quotient = Index.of(Quotient(rest, by))
        return whole + quotient, Index.of(Modulo(rest, by))


def _range(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Quotient):
        return atom.of.low // atom.by, atom.of.high // atom.by
    return 0, (atom.by if isinstance(atom, Modulo) else atom.extent) - 1


def _sum(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    return Index(tuple(sorted((term for term in factors.items() if term[1]), key=lambda t: -abs(t[1]))), offset)


def _recombined(index: Index) -> Index:
    """Replace `(x // k) * k + x % k` by `x`."""
    for atom, factor in index.terms:
        if isinstance(atom, Modulo):
            quotient = (atom.of // atom.by) * (atom.by * factor)
            if quotient.terms and all(term in index.terms for term in quotient.terms):
                others = (term for term in index.terms if term[0] != atom and term not in quotient.terms)
                return _sum(others, index.offset - quotient.offset) + atom.of * factor
    return index


def variable(name: str, extent: int) -> Index:
    """The index that runs over [0, extent)."""
    return Index.of(Var(name, extent))


def flatten(index: Sequence[Index], shape: Shape) -> Index:
    """The row-major position of `index` in `shape`."""
    flat = Index()
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    return flat


def unflatten(flat: Index, shape: Shape) -> tuple[Index, ...]:
    """The inverse of `flatten`."""
    index = []
    for size in reversed(shape[1:]):
        flat, position = flat._divide(size)
        index.append(position)
    return (flat, *reversed(index)) if shape else ()


def within(index: Index, size: int) -> Guards:
    """The guards for `0 <= index < size`, less those that always hold."""
    return tuple(guard for guard in (index, size - 1 - index) if guard.low < 0)
