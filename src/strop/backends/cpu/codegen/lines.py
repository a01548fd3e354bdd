"""Loops along a line of elements that visit each just once, for work that may not be repeated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import lane
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.size import ceil_div, is_open, maybe
from strop.ir.types import U32

Line: TypeAlias = Callable[[Index], Expr]
"""An element of a line, given its position."""
_MASK = 32
"""How many conditions are tested at once."""


def value_at(phase: Phase, line: Line, first: Index, width: int = 1) -> Vec:
    """`width` elements of a line from `first`."""
    return Lowering(phase).value(line(first + lane(width))).splat(width)


def applied(phase: Phase, function: Callable[..., Expr], *values: Vec) -> Vec:
    """A function of expressions, applied to values that the phase has computed."""
    arguments = [expr.argument(number, value.dtype) for number, value in enumerate(values)]
    return Lowering(phase, given=dict(zip(arguments, values, strict=True))).value(function(*arguments))


@dataclass(frozen=True)
class Run:
    """`count` vectors of `width` elements, side by side from `start`."""

    start: int
    count: int
    width: int

    @contextmanager
    def loop(self, phase: Phase, carried: list[Vec] | None = None) -> Iterator[Index]:
        """Gives the first element of each vector."""
        with phase.loop(self.count, carried) as number:
            yield number * self.width + self.start


def runs(size: int, *widths: int) -> list[Run]:
    """Cover `size` elements with as many vectors of each width as fit, and then with one more, or with scalars."""
    found, start = [], 0
    for width in widths:
        found.append(Run(start, (size - start) // width, width))
        start += found[-1].count * width
    rest = size - start
    found.append(Run(start, rest, 1) if is_open(rest) else Run(start, min(rest, 1), rest))
    return [run for run in found if run.count != 0]


def clear(phase: Phase, start: Pointer, size: int) -> None:
    for run in runs(size, phase.target.lanes):
        with run.loop(phase) as first:
            (start + first).store(phase.constant(0, start.dtype, run.width))


@contextmanager
def loop_where(phase: Phase, size: int, condition: Line, carried: list[Vec]) -> Iterator[Index]:
    """Loop, in order, over the positions at which a condition holds. The body updates `carried` in place."""
    with phase.loop(ceil_div(size, _MASK), carried) as tile:
        first, end, bits = phase.index(tile * _MASK), phase.index(size), [phase.constant(0, U32)]
        is_whole = first + _MASK <= end
        if maybe(size >= _MASK):
            with phase.when(is_whole, bits):
                mask = value_at(phase, condition, phase.bounded(first, size - _MASK + 1), _MASK)
                bits[0] = mask.derive(f"bitcast {mask} to i{_MASK}", U32, 1)
        with phase.loop_between(is_whole.select(end, first), end, size, bits) as position:
            bits[0] |= value_at(phase, condition, position).cast(U32) << (phase.index(position) - first).cast(U32)
        state = [*bits, *carried]
        with phase.loop_while(lambda: state[0].binary("ne", 0), state):
            left, carried[:] = state[0], state[1:]
            yield phase.bounded(first + left.call("cttz.i32", left, "i1 true").cast(first.dtype), size)
            state[:] = [left & left - 1, *carried]
        carried[:] = state[1:]
