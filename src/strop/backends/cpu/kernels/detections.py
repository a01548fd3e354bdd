"""The post-processing of a single-shot detector. Only the boxes that suppression reaches are decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

from strop.backends.cpu.codegen.lines import Line, clear, value_at
from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.ranking import Ranking, sort_key
from strop.backends.cpu.codegen.suppression import Suppression
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.size import larger, smaller
from strop.ir.types import F32, F64, I32
from strop.ops.detection import SelectDetections


class DetectionsFamily(StandaloneFamily[SelectDetections]):
    name = "detections"
    operators = (SelectDetections,)

    @property
    def cycles(self) -> int:
        return self.anchor.inputs[2].type.size

    def phases(self) -> list[Phase]:
        phase = Phase(self.machine)
        with phase.loop_shared(1, phase.share):
            _Emitter(phase, self).emit()
        return [phase]


class _Emitter:
    def __init__(self, phase: Phase, kernel: DetectionsFamily) -> None:
        op, scores = kernel.op, kernel.anchor.inputs[2]
        self._phase, self._op, self._read, self._outputs = phase, op, kernel.read, kernel.anchor.outputs
        self._dtype, self._boxes, self._classes = scores.dtype, scores.shape[0], scores.shape[1] - op.background

    def emit(self) -> None:
        phase, op = self._phase, self._op
        for output in self._outputs:
            clear(phase, phase.pointer(output), output.type.size)
        count = self._by_best_score() if op.per_class is None else self._by_class(min(op.per_class, op.boxes))
        phase.pointer(self._outputs[3]).store(count.cast(F32))

    def _by_best_score(self) -> Vec:
        phase, op, count = self._phase, self._op, self._phase.variable(0)
        each = smaller(op.classes_per_box, self._classes)
        with self._loop_kept(lambda box: self._read(3, box), op.boxes) as box:
            ranking = Ranking(phase, self._dtype, self._classes)
            labels = ranking.best(self._classes, lambda label: sort_key(self._score(box, label), True), each)
            with phase.loop(each) as rank:
                self._report(count.load() * phase.index(each) + phase.index(rank), box, (labels + rank).load())
            count.store(count.load() + 1)
        return count.load()

    def _by_class(self, limit: int) -> Vec:
        phase, count, most = self._phase, self._phase.variable(0), larger(self._classes * limit, 1)
        survivors, boxes, labels = Ranking(phase, self._dtype, most), phase.scratch(I32, most), phase.scratch(I32, most)
        with phase.loop(self._classes) as label, self._loop_kept(lambda box: self._score(box, label), limit) as box:
            place = count.load()
            survivors.put(place, value_at(phase, lambda i: sort_key(self._score(i, label), True), box), place)
            boxes.at(place).store(phase.index(box).cast(I32))
            labels.at(place).store(phase.index(label).cast(I32))
            count.store(place + 1)
        order, used = survivors.sorted(count.load()), count.load().min(self._op.boxes)
        with phase.loop_between(0, used, self._op.boxes) as rank:
            place = (order + rank).load()
            self._report(phase.index(rank), phase.bounded(boxes.at(place).load(), self._boxes), labels.at(place).load())
        return used

    @contextmanager
    def _loop_kept(self, score: Line, limit: int) -> Iterator[Index]:
        phase, op, ranking = self._phase, self._op, Ranking(self._phase, self._dtype, self._boxes)
        count = ranking.collect(
            self._boxes, lambda i: sort_key(score(i), True), lambda i: self._real(score(i)) >= op.score_threshold
        )
        suppression = Suppression(phase, self._boxes, max(limit, 1), self._corners)
        threshold = phase.constant(op.overlap_threshold, F32)
        with suppression.loop_kept(
            ranking.sorted(count), count, lambda overlap: threshold < overlap, phase.constant(limit)
        ) as box:
            yield box

    def _score(self, box: Index, label: Index) -> Expr:
        return self._read(2, box, label + self._op.background)

    def _real(self, score: Expr) -> Expr:
        return score if score.dtype == F32 else (score.cast(F32) - self._op.zero_point) * self._op.scale

    def _corners(self, box: Index) -> list[Vec]:
        steps = [self._read(0, box, i).cast(F64) / divisor for i, divisor in enumerate(self._op.divisors)]
        anchor = [self._read(1, box, i).cast(F64) for i in range(4)]
        centres = [(steps[i] * anchor[i + 2] + anchor[i]).cast(F32) for i in (0, 1)]
        halves = [(expr.apply("exp", steps[i]) * anchor[i] * 0.5).cast(F32) for i in (2, 3)]
        corners = [expr.apply(sign, centres[i], halves[i]) for sign in ("sub", "add") for i in (0, 1)]
        return [*map(Lowering(self._phase).value, corners)]

    def _report(self, place: Vec, box: Index, label: Vec) -> None:
        phase = self._phase
        located, labels, confidence = map(phase.pointer, self._outputs[:3])
        for side, corner in enumerate(self._corners(box)):
            (located.at(place * 4) + side).store(corner)
        labels.at(place).store(label.cast(F32))
        score = self._score(box, phase.bounded(label, self._classes))
        confidence.at(place).store(Lowering(phase).value(self._real(score)))
