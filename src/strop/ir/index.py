"""Integer index expressions in a normal form: a sum of bounded atoms times constants, plus a constant.

The form undoes reshapes (`(i // 4) * 4 + i % 4` is `i`) and knows its range, so that code generators see plain
strides and drop the bounds checks that cannot fail. Any extent, factor or offset may be an open size.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from strop.ir.size import Size, bounds, current_assumptions, exact_quotient, is_open, maybe, surely, terms_of
from strop.ir.types import Shape


@dataclass(frozen=True)
class Var:
    """A loop variable in [0, extent)."""

    name: str
    extent: int

    def __hash__(self) -> int:
        return hash(self.name)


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
    """An int32 `Expr` that is known to lie in [0, extent), such as a checked gather index."""

    value: Any
    extent: int


Atom: TypeAlias = Var | Quotient | Modulo | Computed
Guards: TypeAlias = tuple["Index", ...]
"""Conditions that must all hold, each meaning `index >= 0`."""


@dataclass(frozen=True)
class Index:
    """A sum of `terms`, each an atom times a factor, plus `offset`."""

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.terms, self.offset))

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the hash, which differs from one process to the next."""
        return Index, (self.terms, self.offset)

    @staticmethod
    def of(atom: Atom) -> "Index":
        low, high = _range(atom)
        return Index((), low) if low == high else Index(((atom, 1),))

    @cached_property
    def low(self) -> int:
        return self.offset + sum(_range(atom)[_is_negative(factor)] * factor for atom, factor in self.terms)

    @cached_property
    def high(self) -> int:
        return self.offset + sum(_range(atom)[not _is_negative(factor)] * factor for atom, factor in self.terms)

    @property
    def is_constant(self) -> bool:
        return not self.terms and not is_open(self.offset)

    def atoms(self) -> Iterator[Atom]:
        """Every atom, those inside quotients and remainders too."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Quotient | Modulo):
                yield from atom.of.atoms()

    def __add__(self, other: "Index | int") -> "Index":
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other)
        if not other.terms:
            return Index(self.terms, self.offset + other.offset)
        return _recombined(_sum(self.terms + other.terms, self.offset + other.offset))

    __radd__ = __add__

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __mul__(self, factor: int) -> "Index":
        if factor == 0 or factor == 1:
            return self if factor == 1 else Index()
        return Index(tuple((atom, f * factor) for atom, f in self.terms), self.offset * factor)

    __rmul__ = __mul__

    def __floordiv__(self, by: int) -> "Index":
        return self._divide(by)[0]

    def __mod__(self, by: int) -> "Index":
        return self._divide(by)[1]

    def _split(self, by: int) -> tuple["Index", "Index"]:
        """(whole, rest) such that self == whole * by + rest."""
        quotients = [(atom, f, _whole_quotient(f, by)) for atom, f in self.terms]
        constant = terms_of(self.offset).get((), 0)
        varying = _whole_quotient(self.offset - constant, by)
        offset = (0 if varying is None else varying) + (0 if is_open(by) else constant // by)
        whole = Index(tuple((atom, q) for atom, _, q in quotients if q is not None), offset)
        return whole, Index(tuple((atom, f) for atom, f, q in quotients if q is None), self.offset - offset * by)

    def _divide(self, by: int) -> tuple["Index", "Index"]:
        whole, rest = self._split(by)
        carry = 0 if is_open(rest.low, by) else rest.low // by
        if surely(rest.low >= carry * by) and surely(rest.high < (carry + 1) * by):
            return whole + carry, rest - carry * by
        for common in sorted({_common_factor(f, by) for _, f in rest.terms} - {1}, key=_magnitude, reverse=True):
            coarse, fine = rest._split(common)
            if surely(fine.low >= 0) and surely(fine.high < common):
                quotient, remainder = coarse._divide(by // common)
                return whole + quotient, remainder * common + fine
        match rest:
            case Index(((Quotient(of, inner), 1),), 0):
                quotient = of // (inner * by)
            case _:
                quotient = Index.of(Quotient(rest, by))
        return whole + quotient, Index.of(Modulo(rest, by))


def _whole_quotient(a: int, by: int) -> int | None:
    return exact_quotient(a, by) if is_open(a, by) else None if a % by else a // by


def _common_factor(a: int, b: int) -> int:
    if isinstance(a, Size) and not _is_negative(a) and exact_quotient(b, a) is not None:
        return a
    return math.gcd(*terms_of(a).values(), *terms_of(b).values())


def _is_negative(factor: int) -> bool:
    if not isinstance(factor, Size):
        return factor < 0
    if surely(factor >= 0) or surely(factor <= 0):
        return not surely(factor >= 0)
    if (assumed := current_assumptions()) and any(map(assumed.is_never_negative, (factor, -factor))):
        return not assumed.is_never_negative(factor)
    return bool(factor < 0)


def _magnitude(factor: int) -> int:
    return max(map(abs, factor.bounds)) if isinstance(factor, Size) else abs(factor)


def _descending(term: tuple[Atom, int]) -> int:
    return -_magnitude(term[1])


def _range(atom: Atom) -> tuple[int, int]:
    """It holds wherever the atom is evaluated, and so where no extent and no divisor is zero."""
    if not isinstance(atom, Quotient):
        return 0, (atom.by if isinstance(atom, Modulo) else atom.extent) - 1
    low, high, by = atom.of.low, atom.of.high, atom.by
    if not is_open(by):
        return low // by, high // by
    count = exact_quotient(high + 1, by)
    return min(bounds(low)[0], 0), max(bounds(high)[1], 0) if count is None else count - 1


def _sum(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    return Index(tuple(sorted((term for term in factors.items() if term[1] != 0), key=_descending)), offset)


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
    return tuple(guard for guard in (index, size - 1 - index) if maybe(guard.low < 0))
