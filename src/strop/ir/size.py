"""Sizes that stay open until a run: polynomials over a model's free dimensions.

A `Size` stands wherever an int does in a shape, and arithmetic on sizes gives a plain int whenever it can.

- `a == b` says whether two sizes are the same expression, and so equal in every run.
- `a < b` and its like give a bool if the dimensions' ranges decide it, and otherwise a `Condition`. Taking the truth of
  a condition assumes the answer that the present inputs give (see `Assumptions`). `surely` assumes nothing.
- `int(size)` raises `Specialise`, upon which the compiler fixes the dimensions and makes a program for their values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

import numpy as np
import numpy.typing as npt

LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Dim:
    """A free dimension, in [0, maximum]. Default schedules are chosen for its `typical` value."""

    name: str
    maximum: int = LARGEST_SIZE
    typical: int = 128

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Derived:
    """A size that is not a polynomial.

    `kind` is "floor" for `a // b`, where b is not negative, or "min" or "max". Dividing by zero gives zero.
    """

    kind: str
    a: int
    b: int

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return f"floor(({self.a})/({self.b}))" if self.kind == "floor" else f"{self.kind}({self.a}, {self.b})"


Factor: TypeAlias = Dim | Derived
Monomial: TypeAlias = tuple[Factor, ...]
Sizes: TypeAlias = Mapping[Dim, int]
"""The value of each dimension in one run."""


class Specialise(Exception):
    """Something needs the values of these dimensions."""

    def __init__(self, dims: Iterable[Dim]) -> None:
        self.dims = list(dims)
        super().__init__(f"the value of {', '.join(map(str, self.dims))} is needed")


if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # as a real int, it would pass for a number in NumPy without a word


class Size(_Integer):
    """A sum of products of dimensions. `terms` has each product with its coefficient, and () for the constant."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), [*map(str, term[0])])))
        self._hash = hash(tuple(self.terms.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @cached_property
    def _text(self) -> str:
        terms = ("*".join([str(c)] * (c != 1 or not m) + [*map(str, m)]) for m, c in self.terms.items())
        return "+".join(terms).replace("+-", "-").replace("-1*", "-")

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def dim(self) -> Dim | None:
        """The dimension that this is, if it is nothing more."""
        match list(self.terms.items()):
            case [((Dim() as dim,), 1)]:
                return dim
        return None

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms.items():
            ends = [coefficient]
            for factor in monomial:
                ends = [end * other for end in (min(ends), max(ends)) for other in _factor_bounds(factor)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def __add__(self, other: int) -> int:
        return _sum(self, other) if _is_integer(other) else _refuse(self, other)

    __radd__ = __add__

    def __sub__(self, other: int) -> int:
        return _difference(self, other) if _is_integer(other) else _refuse(self, other)

    def __rsub__(self, other: int) -> int:
        return _difference(other, self) if _is_integer(other) else _refuse(self, other)

    def __mul__(self, other: int) -> int:
        return _product(self, other) if _is_integer(other) else _refuse(self, other)

    __rmul__ = __mul__

    def __neg__(self) -> int:
        return _difference(0, self)

    def __abs__(self) -> int:
        return larger(self, -self)

    def __floordiv__(self, other: int) -> int:
        return _floor(self, other) if _is_integer(other) else _refuse(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _floor(other, self) if _is_integer(other) else _refuse(self, other)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __ge__(self, other: int) -> bool:
        return _at_least_zero(self if type(other) is int and not other else self - other)

    def __le__(self, other: int) -> bool:
        return _at_least_zero(-(self - other))

    def __gt__(self, other: int) -> bool:
        return _at_least_zero(self - other - 1)

    def __lt__(self, other: int) -> bool:
        return _at_least_zero(-1 - (self - other))

    def __bool__(self) -> bool:
        return bool(self > 0) or bool(self < 0)

    def _needed(self, *_: object, **__: object) -> NoReturn:
        raise Specialise(dims_of(self))

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __array__ = _needed
    __and__ = __or__ = __lshift__ = __rshift__ = bit_length = _needed
    __array_ufunc__ = None


@dataclass(frozen=True)
class Condition:
    """A comparison of sizes. Whether `margin >= 0`, which only a run can tell."""

    margin: Size

    def __bool__(self) -> bool:
        return assumptions_about(self.margin).decide(self.margin)


_INTEGERS = int, Size, np.integer


def _is_integer(x: object) -> bool:
    return isinstance(x, _INTEGERS)


def _refuse(size: Size, other: object) -> Any:
    """Another type, such as an Index, may know what to do with a size. Floats and arrays need its value."""
    if isinstance(other, float | np.floating | np.ndarray | list | tuple):
        raise Specialise(dims_of(size))
    return NotImplemented


def is_open(*sizes: object) -> bool:
    return Size in map(type, sizes)


def size_of(factor: Factor) -> int:
    """A dimension or a derived size as a size, or whatever it is assumed to equal."""
    if (assumed := _current.get()) and factor in assumed.equal:
        return substituted(assumed.equal[factor])
    return _collected([((factor,), 1)])


def terms_of(size: int) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Size) else {(): int(size)} if size else {}


def _collected(terms: Iterable[tuple[Monomial, int]]) -> int:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    return _with_terms(frozenset(term for term in total.items() if term[1]))


@lru_cache(1 << 14)
def _with_terms(terms: frozenset[tuple[Monomial, int]]) -> int:
    """Equal sizes are then mostly one object, and so quick to compare."""
    total = dict(terms)
    return Size(total) if any(total) else total.get((), 0)


@lru_cache(1 << 14)
def _sum(a: int, b: int) -> int:
    return _collected([*terms_of(a).items(), *terms_of(b).items()])


@lru_cache(1 << 14)
def _difference(a: int, b: int) -> int:
    return _collected([*terms_of(a).items(), *((monomial, -c) for monomial, c in terms_of(b).items())])


@lru_cache(1 << 14)
def _product(a: int, b: int) -> int:
    pairs = ((m + n, c * d) for m, c in terms_of(a).items() for n, d in terms_of(b).items())
    return _collected((tuple(sorted(monomial, key=str)), coefficient) for monomial, coefficient in pairs)


@lru_cache(1 << 14)
def exact_quotient(a: int, b: int) -> int | None:
    """`a / b` if that is a whole polynomial, by long division."""
    if b == 0:
        raise ZeroDivisionError("a size is divided by zero")
    (leading, divisor), quotient = next(iter(terms_of(b).items())), 0
    while a != 0:
        monomial, coefficient = next(iter(terms_of(a).items()))
        rest = list(monomial)
        for factor in leading:
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % divisor:
            return None
        step = _collected([(tuple(rest), coefficient // divisor)])
        a, quotient = a - step * b, quotient + step
    return quotient


def _floor(a: int, b: int) -> int:
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if b < 0:
        a, b = -a, -b
    if isinstance(b, Size):
        return size_of(Derived("floor", a, b))
    b = int(b)
    whole = _collected((m, c // b) for m, c in terms_of(a).items() if c % b == 0 or not m)
    rest = a - whole * b
    low, high = bounds(rest)
    if low // b == high // b:
        return whole + low // b
    varying = {m: c for m, c in terms_of(rest).items() if m}
    offset, common = terms_of(rest).get((), 0), math.gcd(b, *varying.values())
    if common > 1:
        return whole + (Size({m: c // common for m, c in varying.items()}) + offset // common) // (b // common)
    match list(varying.items()):
        case [((Derived("floor", inner, by),), 1)] if not is_open(by):
            return whole + (inner + offset * by) // (by * b)
    if next(iter(varying.values())) < 0:  # so that a quotient has one spelling, however it was rounded up
        return whole - (b - 1 - rest) // b
    return whole + size_of(Derived("floor", rest, b))


def size_array(sizes: Iterable[object], shape: tuple[int, ...]) -> npt.NDArray[Any]:
    """An array of objects, which NumPy would not make by itself without asking each size for its value."""
    return np.fromiter(sizes, object).reshape(shape)


def ceil_div(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return (a + b - 1) // b if is_open(b) else -(-a // b)


def smaller(a: int, b: int) -> int:
    """`min`, without an assumption."""
    return a if surely(a <= b) else b if surely(b <= a) else size_of(Derived("min", *sorted((a, b), key=str)))


def larger(a: int, b: int) -> int:
    """`max`, without an assumption."""
    return a if surely(a >= b) else b if surely(b >= a) else size_of(Derived("max", *sorted((a, b), key=str)))


def surely(condition: object) -> bool:
    """Whether a comparison of sizes holds in every run."""
    return type(condition) is not Condition and bool(condition)


def maybe(condition: object) -> bool:
    """Whether a comparison of sizes may hold in some run."""
    return type(condition) is Condition or bool(condition)


def bounds(size: int) -> tuple[int, int]:
    return size.bounds if isinstance(size, Size) else (size, size)


def _factor_bounds(factor: Factor) -> tuple[int, int]:
    if isinstance(factor, Dim):
        return 0, factor.maximum
    a, b = bounds(factor.a), bounds(factor.b)
    if factor.kind != "floor":
        pick = min if factor.kind == "min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    ends = [p // max(q, 1) for p in a for q in b] + [0] * (b[0] < 1)
    return min(ends), max(ends)


@lru_cache(1 << 14)
def _never_negative(size: int, depth: int = 3) -> bool:
    """Tries the ranges, and then puts a bound in place of a derived size, so that its operands may cancel."""
    if bounds(size)[0] >= 0:
        return True
    for monomial, c in terms_of(size).items() if depth else ():
        match monomial:
            case (Derived(kind, a, b) as factor,):
                rest = size - Size({(factor,): c})
                if kind != "floor":
                    cases = (_never_negative(rest + c * operand, depth - 1) for operand in (a, b))
                    if any(cases) if (kind == "max") == (c > 0) else all(cases):
                        return True
                elif not is_open(b) and _never_negative(rest * b + c * (a - (b - 1) * (c > 0)) + b - 1, depth - 1):
                    return True
    return False


@lru_cache(1 << 14)
def _at_least_zero(margin: int) -> bool:
    if _never_negative(margin):
        return True
    if not isinstance(margin, Size) or _never_negative(-margin - 1):
        return False
    return cast(bool, Condition(margin))


def dims_of(*sizes: object) -> list[Dim]:
    found: dict[Dim, None] = {}
    for factor in (f for size in sizes if isinstance(size, Size) for monomial in size.terms for f in monomial):
        found.update(dict.fromkeys([factor] if isinstance(factor, Dim) else dims_of(factor.a, factor.b)))
    return list(found)


def evaluated(size: int, values: Sizes) -> int:
    if not isinstance(size, Size):
        return size
    total = 0
    for monomial, product in size.terms.items():
        for factor in monomial:
            if isinstance(factor, Dim):
                product *= values[factor]
            else:
                a, b = evaluated(factor.a, values), evaluated(factor.b, values)
                product *= min(a, b) if factor.kind == "min" else max(a, b) if factor.kind == "max" else b and a // b
        total += product
    return total


@lru_cache(1 << 12)
def typical(size: int) -> int:
    """A value to choose schedules by. Nothing that a result depends on may use it."""
    return max(evaluated(size, {dim: dim.typical for dim in dims_of(size)}), 1) if is_open(size) else size


def substituted(size: int) -> int:
    """The size, spelt as the present assumptions spell it."""

    def rebuilt(factor: Factor) -> int:
        if isinstance(factor, Dim):
            return size_of(factor)
        a, b = substituted(factor.a), substituted(factor.b)
        if factor.kind == "floor":
            return 0 if b == 0 else a // b
        return smaller(a, b) if factor.kind == "min" else larger(a, b)

    return sum(c * math.prod(map(rebuilt, monomial)) for monomial, c in terms_of(size).items())


_MOST_CONDITIONS = 512
"""More than these mean that something is counting up to a size."""


@dataclass
class Assumptions:
    """What a program takes for granted about its sizes. A run that breaks an assumption needs another program.

    `hints` are the values that the dimensions have in the run that is being compiled for. Each key of `equal` is
    replaced by its value. Each of `margins` is at least zero, and comes with the layer that assumed so.
    """

    hints: dict[Dim, int]
    equal: dict[Factor, int] = field(default_factory=dict)
    margins: dict[Size, str] = field(default_factory=dict)
    layer: str = ""
    final: bool = False
    """Once they are final, whatever would need a further assumption raises Specialise."""

    def decide(self, margin: Size) -> bool:
        holds = evaluated(margin, self.hints) >= 0
        kept = margin if holds else -margin - 1
        assert isinstance(kept, Size)
        if kept not in self.margins and self._follows(kept):
            return holds
        if kept not in self.margins and (self.final or len(self.margins) == _MOST_CONDITIONS):
            raise Specialise(dims_of(margin))
        self.margins.setdefault(kept, self.layer)
        return holds

    def _follows(self, margin: Size) -> bool:
        """Whether a margin holds, given which dimensions have been assumed not to be empty."""
        filled = {dim for dim in dims_of(margin) if Size({(dim,): 1, (): -1}) in self.margins}
        if not filled or not all(isinstance(factor, Dim) for monomial in margin.terms for factor in monomial):
            return False
        terms = (c * math.prod(Size({(dim,): 1}) + (dim in filled) for dim in m) for m, c in margin.terms.items())
        return _never_negative(sum(terms))

    def is_never_negative(self, size: int) -> bool:
        """Whether it is a product of sizes that are not negative, or have been assumed not to be, such as a stride."""
        if not isinstance(size, Size) or _never_negative(size):
            return _never_negative(size)
        quotients = (exact_quotient(size, margin) for margin in self.margins)
        return self._follows(size) or any(rest is not None and self.is_never_negative(rest) for rest in quotients)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def current_assumptions() -> Assumptions | None:
    return _current.get()


def assumptions_about(*sizes: int) -> Assumptions:
    if (assumed := _current.get()) is None or not assumed.hints.keys() >= {*dims_of(*sizes)}:
        raise Specialise(dims_of(*sizes))
    return assumed
