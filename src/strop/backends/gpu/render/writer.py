"""Writes C statements in nested scopes, naming each distinct value once."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from strop.ir.expr import Expr
from strop.ir.index import Atom, Computed, Guards, Index, Quotient, Var


class Writer(ABC):
    """Statements, loops and index arithmetic."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._known: ChainMap[Hashable, str] = ChainMap()
        self._numbers = itertools.count()

    @abstractmethod
    def value(self, node: Expr) -> str:
        """A name or literal for `node`."""

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self._known.maps) + text)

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
            self.line("#pragma unroll" if unroll >= count else f"#pragma unroll {unroll}")
        with self.scope(f"for (i32 {name} = {start}; {name} < {stop or count}; {name} += {step})"):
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
        """`index`, which is not negative, or else `extent - 1`: threads past the end repeat the last one's work."""
        if index.low == index.high or index.low >= extent - 1:
            return Index((), min(index.low, extent - 1))
        code = self.index(index)
        code = code if index.high < extent else f"{code} < {extent} ? {code} : {extent - 1}"
        return self.named(self.let("i32", code), extent)

    def index(self, index: Index) -> str:
        if not index.terms:
            return str(index.offset)
        if (base := self._known.get(index.terms)) is None:
            terms = [self._atom(atom) + (f" * {factor}" if factor != 1 else "") for atom, factor in index.terms]
            base = self._known[index.terms] = (
                terms[0] if terms[0].isalnum() and len(terms) == 1 else self.let("i32", " + ".join(terms))
            )
        return f"({base} + {index.offset})" if index.offset else base

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Var):
            return self._known[atom]
        if isinstance(atom, Computed):
            return self.value(atom.value)
        lift = max(-(atom.of.low // atom.by), 0)  # C rounds towards zero, so the dividend is made positive
        dividend = f"((u32){self.index(atom.of)} + {lift * atom.by}u)" if lift else f"(u32){self.index(atom.of)}"
        if isinstance(atom, Quotient):
            return self.let("i32", f"(i32)({dividend} / {atom.by}u)" + (f" - {lift}" if lift else ""))
        return self.let("i32", f"(i32)({dividend} % {atom.by}u)")

    def condition(self, guards: Guards) -> str | None:
        """A name for whether all `guards` hold, or None if they always do. Lanes of one vector get the same name."""
        tests = [f"({self.index(_reduced(guard))} >= 0)" for guard in guards if guard.low < 0]
        return self.let("bool", " & ".join(tests)) if tests else None


def _reduced(guard: Index) -> Index:
    common = math.gcd(*(factor for _, factor in guard.terms))
    if common <= 1:
        return guard
    return Index(tuple((atom, factor // common) for atom, factor in guard.terms), guard.offset // common)


def same_condition(guards: Guards) -> Hashable:
    """A key that guards share if they differ only in ways that cannot change the outcome."""
    return tuple(map(_reduced, guards))
