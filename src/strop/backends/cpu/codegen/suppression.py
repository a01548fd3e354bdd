"""Greedy non-maximum suppression."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lines import applied
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, constant
from strop.ir.index import Index
from strop.ir.types import BOOL, F32, I32
from strop.ops.detection import overlap_of


class Suppression:
    """Keeps up to `capacity` of `boxes` boxes. Their corners wait in scratch, where a vector spans several boxes."""

    def __init__(self, phase: Phase, boxes: int, capacity: int, corners_of: Callable[[Index], Sequence[Vec]]) -> None:
        self._phase, self._boxes, self._corners_of = phase, boxes, corners_of
        self._sides = [phase.scratch(F32, capacity) for _ in range(4)]

    @contextmanager
    def loop_kept(self, order: Pointer, count: Vec, is_too_much: Callable[[Vec], Vec], limit: Vec) -> Iterator[Index]:
        """Going through `count` boxes in `order`, loop over those whose overlap with no kept one `is_too_much`."""
        phase = self._phase
        state = [phase.constant(0), phase.constant(0)]
        with phase.loop_while(lambda: (state[0] < count) & (state[1] < limit), state):
            seen, kept = state
            box = phase.bounded(order.at(seen).load(), self._boxes)
            corners = self._corners_of(box)
            stays = self._is_clear(corners, kept, is_too_much)
            with phase.when(stays):
                for side, corner in zip(self._sides, corners, strict=True):
                    side.at(kept).store(corner)
                yield box
            state[:] = seen + 1, kept + stays.cast(kept.dtype)

    def _is_clear(self, corners: Sequence[Vec], kept: Vec, is_too_much: Callable[[Vec], Vec]) -> Vec:
        phase, lanes = self._phase, self._phase.target.lanes
        state = [phase.constant(0), phase.constant(True, BOOL)]
        with phase.loop_while(lambda: (state[0] < kept) & state[1], state):
            first = state[0]
            rivals = [side.at(first).load(lanes) for side in self._sides]
            overlap = applied(phase, overlap_of, *corners, *rivals)
            exists = constant(phase, np.arange(lanes), I32) < (kept - first).cast(I32)
            state[:] = first + lanes, (is_too_much(overlap) & exists).any() ^ True
        return state[1]
