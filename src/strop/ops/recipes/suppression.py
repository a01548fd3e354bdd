"""A detector's choice of a few boxes, as one round of generated kernels for each."""

import math
from collections.abc import Sequence

import numpy as np

from strop.ir.graph import Value
from strop.ir.types import F32, I32
from strop.ops.arithmetic import Add, Div, Equal, Greater, GreaterEqual, Mul, Select, Sub
from strop.ops.builder import Builder, constant
from strop.ops.detection import SelectDetections, Suppress
from strop.ops.functions import Exp
from strop.ops.gather import Gather
from strop.ops.movement import Concat
from strop.ops.recipes.statistics import arg_extreme, reduce

MAX_ROUNDS = 32
MAX_COMPARISONS = 500_000
"""Every round looks at every box. Past these limits, sorting once on a CPU is faster."""


def fits_in_rounds(op: SelectDetections, candidates: int) -> bool:
    few = 0 < op.boxes <= MAX_ROUNDS and op.boxes * candidates <= MAX_COMPARISONS
    return few and op.per_class is None and op.classes_per_box == 1


def select_detections(
    b: Builder, op: SelectDetections, offsets: Value, anchors: Value, scores: Value, best: Value
) -> Sequence[Value]:
    """The outputs of an `op` that `fits_in_rounds`, for a backend that has no kernel for it."""
    corners = _corners(b, b.transpose(offsets, (1, 0)), b.transpose(anchors, (1, 0)), op.divisors)
    real = best if best.dtype == F32 else b.add(Mul(), b.add(Sub(), b.cast(best, F32), op.zero_point), op.scale)
    standing = b.add(Select(), b.add(GreaterEqual(), real, op.score_threshold), real, -math.inf)
    tops, winners = (b.add(Concat(0), *column) for column in zip(*_rounds(b, op, standing, corners), strict=True))
    rows = b.slice(b.add(Gather(0), scores, winners), [slice(None), slice(op.background, None)])
    classes = b.cast(b.reshape(arg_extreme(b, "max", rows, 1), (1, -1)), F32)
    located = b.reshape(b.transpose(b.add(Gather(1), corners, winners), (1, 0)), (1, -1, 4))
    found = b.add(Greater(), tops, -math.inf)
    return (
        b.add(Select(), b.reshape(found, (-1, 1)), located, 0),
        b.add(Select(), found, classes, 0),
        b.add(Select(), found, b.reshape(tops, (1, -1)), 0),
        reduce(b, "add", b.cast(found, F32), [0]),
    )


def _corners(b: Builder, offsets: Value, anchors: Value, divisors: Sequence[float]) -> Value:
    """All three are [4, boxes]."""
    steps = b.add(Div(), offsets, constant(np.reshape(divisors, (4, 1)), F32))
    (moves, growth), (centres, sizes) = ([b.slice(x, [slice(i, i + 2)]) for i in (0, 2)] for x in (steps, anchors))
    centre = b.add(Add(), b.add(Mul(), moves, sizes), centres)
    half = b.add(Mul(), b.add(Exp(), growth), b.add(Mul(), sizes, 0.5))
    return b.add(Concat(0), b.add(Sub(), centre, half), b.add(Add(), centre, half))


def _rounds(b: Builder, op: SelectDetections, standing: Value, corners: Value) -> list[tuple[Value, Value]]:
    """The score and the position of each round's winner. A box that is out has a score of minus infinity."""

    def sides(x: Value) -> list[Value]:
        return [b.reshape(b.slice(x, [slice(side, side + 1)]), (-1,)) for side in range(4)]

    positions, rounds = constant(np.arange(standing.type.size), I32), []
    for _ in range(op.boxes):
        top = reduce(b, "max", standing, [0])
        winner = reduce(
            b, "min", b.add(Select(), b.add(Equal(), standing, top), positions, standing.type.size - 1), [0]
        )
        rounds.append((top, winner))
        rivals = *sides(corners), *sides(b.add(Gather(1), corners, winner))
        standing = b.add(Suppress(op.overlap_threshold), standing, b.add(Equal(), positions, winner), *rivals)
    return rounds
