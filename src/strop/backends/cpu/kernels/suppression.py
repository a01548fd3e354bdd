"""Non-maximum suppression of boxes that are given by their corners: within each class, or with scores that fade."""

import math
from collections.abc import Sequence

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lines import applied, clear, loop_where, value_at
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.ranking import Ranking, sort_key
from strop.backends.cpu.codegen.suppression import Suppression
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.types import F32, I32
from strop.ops.detection import SoftSuppression, overlap_of
from strop.ops.regions import BoxesByClass


def _corners(phase: Phase, given: Sequence[Expr]) -> list[Vec]:
    """Top, left, bottom and right, from two opposite corners."""
    lowering = Lowering(phase)
    return [lowering.value(expr.apply(end, given[i], given[i + 2])) for end in ("min", "max") for i in (0, 1)]


class BoxesByClassFamily(StandaloneFamily[BoxesByClass]):
    name = "boxes_by_class"
    operators = (BoxesByClass,)

    @property
    def cycles(self) -> int:
        return self.anchor.inputs[1].type.size

    def phases(self) -> list[Phase]:
        phase = Phase(self.machine)
        with phase.loop_shared(1, phase.share):
            phase.pointer(self.anchor.outputs[0]).store(phase.constant(0))
            with phase.loops(self.anchor.inputs[1].shape[:2]) as (image, label):
                self._suppress(phase, image, label)
        return [phase]

    def _suppress(self, phase: Phase, image: Index, label: Index) -> None:
        boxes, (total, rows) = self.anchor.inputs[1].shape[2], map(phase.pointer, self.anchor.outputs)
        limit, threshold = (Lowering(phase).value(self.read(number, 0)) for number in (2, 3))
        ranking = Ranking(phase, F32, boxes)
        count = ranking.collect(
            boxes,
            lambda box: sort_key(self.read(1, image, label, box), True),
            lambda box: self.read(1, image, label, box) > self.read(4, 0),
        )
        suppression = Suppression(
            phase, boxes, self.op.most, lambda box: _corners(phase, [self.read(0, image, box, i) for i in range(4)])
        )
        order, limit = ranking.sorted(count), limit.min(phase.index(self.op.most))
        with suppression.loop_kept(order, count, lambda overlap: threshold < overlap, limit) as box:
            used = total.load()
            for column, number in enumerate((image, label, box)):
                (rows.at(used * 3) + column).store(phase.index(number).cast(I32))
            total.store(used + 1)


class SoftSuppressionFamily(StandaloneFamily[SoftSuppression]):
    name = "soft_suppression"
    operators = (SoftSuppression,)

    @property
    def cycles(self) -> int:
        return self.anchor.inputs[1].type.size * self.op.limit

    def phases(self) -> list[Phase]:
        phase = Phase(self.machine)
        with phase.loop_shared(1, phase.share):
            for output in self.anchor.outputs[:2]:
                clear(phase, phase.pointer(output), output.type.size)
            sigma = self.anchor.inputs[4].data
            (self._emit_rounds if sigma is None or sigma > 0 else self._emit_sorted)(phase)
        return [phase]

    def _emit_sorted(self, phase: Phase) -> None:
        """Scores that never fade need be sorted only once."""
        boxes, (indices, chosen, total) = self.anchor.inputs[1].shape[0], map(phase.pointer, self.anchor.outputs)
        ranking, threshold = Ranking(phase, F32, boxes), Lowering(phase).value(self.read(2))
        count = ranking.collect(
            boxes, lambda i: sort_key(self.read(1, i), True), lambda i: self.read(1, i) > self.read(3)
        )
        suppression = Suppression(
            phase, boxes, self.op.limit, lambda box: _corners(phase, [self.read(0, box, i) for i in range(4)])
        )
        total.store(phase.constant(0, I32))
        order, limit = ranking.sorted(count), phase.index(self.op.limit)
        with suppression.loop_kept(order, count, lambda overlap: (overlap < threshold) ^ True, limit) as box:
            kept = total.load()
            indices.at(kept).store(phase.index(box).cast(I32))
            chosen.at(kept).store(Lowering(phase).value(self.read(1, box)))
            total.store(kept + 1)

    def _emit_rounds(self, phase: Phase) -> None:
        """Each round takes the best box, and lowers the others' scores: to minus infinity for a box that is out."""
        boxes, lanes = self.anchor.inputs[1].shape[0], phase.target.lanes
        numbers, (scores, *sides) = phase.scratch(I32, boxes), (phase.scratch(F32, boxes + lanes) for _ in range(5))
        indices, chosen, total = map(phase.pointer, self.anchor.outputs)
        found = [phase.constant(0), phase.constant(-math.inf, F32)]  # how many boxes pass, and the best score
        with loop_where(phase, boxes, lambda box: self.read(1, box) > self.read(3), found) as box:
            count, score = found[0], value_at(phase, lambda i: self.read(1, i), box)
            fields = phase.index(box).cast(I32), score, *_corners(phase, [self.read(0, box, i) for i in range(4)])
            for array, field in zip((numbers, scores, *sides), fields, strict=True):
                array.at(count).store(field)
            found[:] = count + 1, _greater(found[1], score)
        count = found[0]
        scores.at(count).store(phase.constant(-math.inf, F32, lanes))
        state = [phase.constant(0), found[1]]
        with phase.loop_while(lambda: (state[0] < self.op.limit) & state[1].binary("ne", -math.inf), state):
            kept, top = state
            winner = _first_equal(phase, scores, top)
            indices.at(kept).store(numbers.at(winner).load())
            chosen.at(kept).store(top)
            scores.at(winner).store(phase.constant(-math.inf, F32))
            corners, best = [side.at(winner).load() for side in sides], [phase.constant(-math.inf, F32, lanes)]
            with phase.loop_between(0, (count + (lanes - 1)) // lanes, boxes + 1, best) as vector:
                rivals = [(array + vector * lanes).load(lanes) for array in (scores, *sides)]
                lowered = applied(phase, self._lowered, *rivals, *corners)
                (scores + vector * lanes).store(lowered)
                best[0] = _greater(best[0], lowered)
            state[:] = kept + 1, best[0].across(_greater)
        total.store(state[0].cast(I32))

    def _lowered(self, score: Expr, *sides: Expr) -> Expr:
        overlap, (threshold, least, sigma) = overlap_of(*sides), map(self.read, (2, 3, 4))
        score = expr.where(sigma > 0, score * expr.apply("exp", -0.5 / sigma * overlap * overlap), score)
        return expr.where((overlap < threshold) & (score > least), score, -math.inf)


def _greater(a: Vec, b: Vec) -> Vec:
    return (a < b).select(b, a)


def _first_equal(phase: Phase, array: Pointer, wanted: Vec) -> Vec:
    """The position of a number that the array does hold."""
    position = [phase.constant(0)]
    for width in (phase.target.lanes, 1):
        with phase.loop_while(lambda: array.at(position[0]).load(width).equals(wanted).any() ^ True, position):  # noqa: B023
            position[0] += width
    return position[0]
