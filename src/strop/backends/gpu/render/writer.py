"""Writes C statements in nested scopes, naming each distinct value once."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from strop.ir.expr import Expr
from strop.ir.index import Atom, Computed, Guards, Index, Quotient, Var
from strop.ir.size import Dim, Factor, Size, is_open, maybe, smaller, surely, terms_of


class Writer(ABC):
    """Statements, loops and index arithmetic. `dims` are the open dimensions, in the order of their buffer."""

    def __init__(self, dims: Sequence[Dim]) -> None:
        self._dims, self._sizes = dims, dict[int, str]()
        self.size_lines: list[str] = []
        """Work out the open sizes that the kernel uses, ahead of all else."""
        self.lines: list[str] = []
        self._known: ChainMap[Hashable, str] = ChainMap()
        self._numbers = itertools.count()

    @abstractmethod
    def value(self, node: Expr) -> str:
        """A name or literal for `node`."""

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self._known.maps) + text)

    def size(self, size: int) -> str:
        """A literal for a number, or a name for an open size."""
        if not isinstance(size, Size):
            return str(size)
        if size not in self._sizes:
            terms = ([*map(self._factor, monomial), str(number)] for monomial, number in size.terms.items())
            code = " + ".join(" * ".join(term) for term in terms)
            self._sizes[size] = f"size{len(self._sizes)}"
            self.size_lines.append(f"  const i32 {self._sizes[size]} = {code};")
        return self._sizes[size]

    def _factor(self, factor: Factor) -> str:
        if isinstance(factor, Dim):
            return f"sizes[{self._dims.index(factor)}]"
        function = "floor_divide" if factor.kind == "floor" else factor.kind
        return f"{function}({self.size(factor.a)}, {self.size(factor.b)})"

    def declare(self, c_type: str, code: str) -> str:
        """A new variable, which may be assigned to."""
        name = f"v{next(self._numbers)}"
        self.line(f"{c_type} {name} = {code};")
        return name

    def let(self, c_type: str, code: str) -> str:
        """A name for `code`, whose value must not change while the scope lasts."""
        key = (c_type, code)
        if (name := self._known.get(key)) is None:
            name = self._known[key] = self.declare(c_type, code)
        return name

    @contextmanager
    def scope(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.line("}")

    @contextmanager
    def loop(
        self, count: int, unroll: int | None = None, start: str = "0", stop: str | None = None, step: int = 1
    ) -> Iterator[Index]:
        """A loop over [0, count), or over the part of it from `start` to `stop`, which are C expressions.

        `unroll` is how many turns the compiler writes out; None leaves that to it.
        """
        if count == 1:
            yield Index()
            return
        name = f"turn{next(self._numbers)}"
        if unroll is not None:
            self.line("#pragma unroll" if surely(unroll >= count) else f"#pragma unroll {unroll}")
        stop = stop or self.size(count)
        with self.scope(f"for (i32 {name} = {start}; {name} < {stop}; {name} += {self.size(step)})"):
            yield self.named(name, count)

    @contextmanager
    def when(self, guards: Guards) -> Iterator[None]:
        """Statements that run only if `guards` hold. There must be no barrier among them unless all threads agree."""
        if (condition := self.condition(guards)) is None:
            yield
        else:
            with self.scope(f"if ({condition})"):
                yield

    def named(self, name: str, extent: int) -> Index:
        """A C variable that lies in [0, extent), as an index."""
        variable = Var(name, extent)
        self._known[variable] = name
        return Index.of(variable)

    def bind(self, variable: Var, index: Index) -> None:
        """Give a formula's own loop variable a value, until the scope ends."""
        self._known[variable] = self.let("i32", self.index(index))

    def opaque(self, index: Index) -> Index:
        """`index` as one variable, which keeps the algebra that is built on it small."""
        return self.clamped(index, index.high + 1)

    def clamped(self, index: Index, extent: int) -> Index:
        """The nearest to `index` in [0, extent): threads past the end repeat the last one's work."""
        is_before = surely(index.low < 0)
        if index.low == index.high or (not is_open(extent) and surely(index.low >= extent - 1)):
            return Index((), 0 if is_before else smaller(index.low, extent - 1))
        code = f"max({self.index(index)}, 0)" if is_before else self.index(index)
        code = code if surely(index.high < extent) else f"min({code}, {self.size(extent - 1)})"
        return self.named(self.let("i32", code), extent)

    def index(self, index: Index) -> str:
        if not index.terms:
            return self.size(index.offset)
        if (base := self._known.get(index.terms)) is None:
            terms = [self._atom(atom) + (f" * {self.size(f)}" if f != 1 else "") for atom, f in index.terms]
            is_one_name = len(terms) == 1 and index.terms[0][1] == 1
            base = self._known[index.terms] = terms[0] if is_one_name else self.let("i32", " + ".join(terms))
        return f"({base} + {self.size(index.offset)})" if index.offset != 0 else base

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Var):
            return self._known[atom]
        if isinstance(atom, Computed):
            return self.value(atom.value)
        dividend, by = self.index(atom.of), self.size(atom.by)
        if surely(atom.of.low >= 0):  # unsigned division is cheaper. A divisor of zero would stop a CPU device.
            divisor = f"(u32)max({by}, 1)" if is_open(atom.by) else f"{by}u"
            return self.let("i32", f"(i32)((u32){dividend} {'/' if isinstance(atom, Quotient) else '%'} {divisor})")
        quotient = self.let("i32", f"floor_divide({dividend}, {by})")
        return quotient if isinstance(atom, Quotient) else self.let("i32", f"{dividend} - {quotient} * {by}")

    def condition(self, guards: Guards) -> str | None:
        """A name for whether all `guards` hold, or None if they always do. Lanes of one vector get the same name."""
        tests = [f"({self.index(_reduced(guard))} >= 0)" for guard in guards if maybe(guard.low < 0)]
        return self.let("bool", " & ".join(tests)) if tests else None


def known_factor(size: int) -> int:
    """The greatest number that divides the size in every run."""
    return math.gcd(*terms_of(size).values())


def _reduced(guard: Index) -> Index:
    common = math.gcd(*(known_factor(factor) for _, factor in guard.terms))
    if common <= 1:
        return guard
    return Index(tuple((atom, factor // common) for atom, factor in guard.terms), guard.offset // common)


def same_condition(guards: Guards) -> Hashable:
    """A key that guards share if they differ only in ways that cannot change the outcome."""
    return tuple(map(_reduced, guards))
