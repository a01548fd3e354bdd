"""Recurrences along the first axis."""

from collections.abc import Callable, Sequence

from strop.errors import require
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ir.size import is_open
from strop.ir.types import TensorType
from strop.ops.builder import Builder
from strop.ops.control import Scan
from strop.ops.movement import Concat
from strop.ops.recipes.bodies import keep_their_types, loop_body

MAX_UNROLLED_STEPS = 32
"""A longer sequence has its step compiled once, as the body of a loop."""

Step = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]
"""Given the states and a row of each sequence: the next states, then a row of each further output."""


def stacked(b: Builder, rows: Sequence[Value]) -> Value:
    return b.add(Concat(0), *(b.reshape(row, (1, *row.shape)) for row in rows))


def scan(b: Builder, step: Step, states: Sequence[Value], sequences: Sequence[Value]) -> list[Value]:
    """The last states, then the further outputs, stacked. Short sequences are unrolled, to run on every backend."""
    fits = sequences and all(x.rank and assume_equal(x.shape[0], sequences[0].shape[0]) for x in sequences)
    require(fits, "the sequences must be of one length")
    length, count = sequences[0].shape[0], len(states)
    if is_open(length) or not 0 < length <= MAX_UNROLLED_STEPS:
        return _rolled(b, step, states, sequences)
    rows = []
    for time in range(length):
        results = step(states, [b.reshape(b.slice(x, [slice(time, time + 1)]), x.shape[1:]) for x in sequences])
        states = results[:count]
        rows.append(results[count:])
    return [*states, *(stacked(b, column) for column in zip(*rows, strict=True))]


def _rolled(b: Builder, step: Step, states: Sequence[Value], sequences: Sequence[Value]) -> list[Value]:
    before, rows = [Value(state.type) for state in states], [Value(TensorType(x.dtype, x.shape[1:])) for x in sequences]
    first = len(b.nodes)
    results = list(step(before, rows))
    require(keep_their_types(states, results), "a state changes type or shape")
    body, others = loop_body(b, first, [*before, *rows], results)
    return list(b.add_many(Scan((body,), len(states), len(sequences)), *states, *sequences, *others))
