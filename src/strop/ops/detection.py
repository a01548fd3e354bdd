"""Choosing boxes: non-maximum suppression, and the whole post-processing of a single-shot detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.expr import Expr, maximum, minimum, where
from strop.ir.op import Op
from strop.ir.types import F32, F64, I32, Array, TensorType
from strop.ops.base import Elementwise

_FIRST_BLOCK, _LARGEST_BLOCK = 48, 384


def overlaps(a: Array, b: Array) -> Array:
    """The intersection over union of each of `a` with each of `b`. Both are [4, n]: top, left, bottom, right."""
    sides = np.maximum(np.minimum(a[2:, :, None], b[2:, None]) - np.maximum(a[:2, :, None], b[:2, None]), 0)
    shared, a_sides, b_sides = sides[0] * sides[1], a[2:] - a[:2], b[2:] - b[:2]
    union = (a_sides[0] * a_sides[1])[:, None] + b_sides[0] * b_sides[1] - shared
    return np.asarray(np.where(shared > 0, shared / union, 0))


def overlap_of(*sides: Expr) -> Expr:
    """As `overlaps`, given the top, left, bottom and right of one box and then of another."""
    a, b = sides[:4], sides[4:]
    height, width = (maximum(minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]), 0) for i in (0, 1))
    shared, areas = height * width, [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)]
    return where(shared > 0, shared / (areas[0] + areas[1] - shared), 0)


def suppress(
    order: Array, corners_of: Callable[[Array], Array], threshold: float, limit: int
) -> tuple[list[int], Array]:
    """Going through `order`, keep up to `limit` boxes that overlap no kept one by more than `threshold`.

    Returns them and their corners. Only a few are ever reached, so they are fetched and compared a block at a time.
    """
    kept: list[int] = []
    corners = np.empty((4, 0), F32)
    start, size = 0, _FIRST_BLOCK
    while len(kept) < limit and start < len(order):
        block, earlier = order[start : start + size], len(kept)
        fresh = corners_of(block)
        rivals = np.concatenate((corners, fresh), axis=1)
        rows = np.packbits(overlaps(fresh, rivals) > threshold, axis=1, bitorder="little")
        packed, width = rows.tobytes(), rows.shape[1]
        winners, mask = list(range(earlier)), (1 << earlier) - 1
        for i, box in enumerate(block.tolist()):
            if not int.from_bytes(packed[i * width : (i + 1) * width], "little") & mask:
                mask |= 1 << earlier + i
                winners.append(earlier + i)
                kept.append(box)
                if len(kept) == limit:
                    break
        corners = rivals.take(winners, axis=1)
        start, size = start + size, min(2 * size, _LARGEST_BLOCK)
    return kept, corners


@dataclass(frozen=True)
class Suppress(Elementwise):
    """A box's score, or minus infinity if it is the winner or overlaps it by more than `threshold`.

    The last inputs are the top, left, bottom and right of the box, and then of the winner.
    """

    threshold: float

    def expression(self, score: Expr, is_winner: Expr, *sides: Expr) -> Expr:
        return where(is_winner | (overlap_of(*sides) > self.threshold), -np.inf, score)


@dataclass(frozen=True)
class SelectDetections(Op):
    """The best boxes of a detector, as corners, classes, scores and a count. Unused places are zero.

    Takes offsets [boxes, 4] and anchors [boxes, 4] as (y, x, height, width), scores [boxes, classes], and each box's
    best score. Scores stand for `(score - zero_point) * scale`; the first `background` classes take no part.
    With a `per_class` limit each class is suppressed apart. Without, boxes compete by their best score and each reports
    its `classes_per_box` best classes.
    """

    boxes: int
    classes_per_box: int
    per_class: int | None
    score_threshold: float
    overlap_threshold: float
    divisors: tuple[float, ...]
    background: int
    scale: float = 1.0
    zero_point: int = 0

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        offsets, anchors, scores, best = inputs
        fits = len(scores.shape) == 2 and best == TensorType(scores.dtype, scores.shape[:1])
        require(fits and offsets == anchors == TensorType(F32, (*best.shape, 4)), f"{offsets} does not fit {scores}")
        require(self.boxes >= 0 and self.classes_per_box > 0, "the numbers of detections must be positive")
        require(scores.shape[1] > self.background, f"{scores} holds no class but the background")
        places = self.boxes * self.classes_per_box
        return [TensorType(F32, shape) for shape in ((1, places, 4), (1, places), (1, places), (1,))]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        offsets, anchors, scores, best = inputs
        scores, divisors = scores[:, self.background :], np.array(self.divisors)[:, None]

        def corners_of(boxes: Array) -> Array:
            steps, anchor = offsets.take(boxes, axis=0).T / divisors, anchors.take(boxes, axis=0).T.astype(F64)
            centre = (steps[:2] * anchor[2:] + anchor[:2]).astype(F32)
            half = (np.exp(steps[2:]) * anchor[2:] * 0.5).astype(F32)
            return np.concatenate((centre - half, centre + half))

        if self.per_class is None:
            kept, corners = suppress(self._ranked(best), corners_of, self.overlap_threshold, self.boxes)
            rows, each = scores[kept], min(self.classes_per_box, scores.shape[1])
            classes = rows.argmax(axis=1) if each == 1 else _descending(rows)[:, :each].ravel()
            boxes, corners, count = np.array(kept, I32).repeat(each), corners.repeat(each, axis=1), len(kept)
        else:
            boxes, classes = self._by_class(scores, corners_of)
            corners, count = corners_of(boxes), len(boxes)
        places, used = self.boxes * self.classes_per_box, len(boxes)
        located, labels, confidence = np.zeros((1, places, 4), F32), *np.zeros((2, 1, places), F32)
        located[0, :used], labels[0, :used] = corners.T, classes
        confidence[0, :used] = self._real(scores[boxes, classes])
        return located, labels, confidence, np.array([count], F32)

    def _real(self, scores: Array) -> Array:
        return scores if scores.dtype == F32 else (scores.astype(F32) - self.zero_point) * self.scale

    def _ranked(self, scores: Array) -> Array:
        """The positions of the scores that reach the threshold, best first."""
        passing = (self._real(scores) >= self.score_threshold).nonzero()[0]
        return passing.take(_descending(scores.take(passing)))

    def _by_class(self, scores: Array, corners_of: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The boxes and classes of the best survivors of every class."""
        found: list[tuple[float, int, int]] = []
        tops, limit = scores.max(axis=0), min(self.per_class or 0, self.boxes)
        for label in self._ranked(tops).tolist():
            if not limit or (len(found) == self.boxes and float(tops[label]) < -found[-1][0]):
                break  # no later class can place a box
            column = np.ascontiguousarray(scores[:, label])
            kept, _ = suppress(self._ranked(column), corners_of, self.overlap_threshold, limit)
            found = sorted(found + [(-float(column[box]), label, box) for box in kept])[: self.boxes]
        return np.array([box for _, _, box in found], I32), np.array([label for _, label, _ in found], I32)


@dataclass(frozen=True)
class SoftSuppression(Op):
    """Up to `limit` of boxes [n, 4]: their indices and scores, padded with zeros, and their number.

    Takes the boxes, their scores, and as scalars the overlap threshold, the score threshold and sigma. With a positive
    sigma, an overlap lowers a score by a Gaussian factor.
    """

    limit: int

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        boxes, scores, *settings = inputs
        fits = len(scores.shape) == 1 and scores.dtype == F32 and boxes == TensorType(F32, (*scores.shape, 4))
        require(fits, f"the boxes {boxes} do not fit the scores {scores}")
        require(settings == [TensorType(F32, ())] * 3 and self.limit >= 0, "thresholds must be float32 scalars")
        return TensorType(I32, (self.limit,)), TensorType(F32, (self.limit,)), TensorType(I32, ())

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        boxes, scores, overlap_threshold, score_threshold, sigma = inputs
        corners = np.concatenate((np.minimum(boxes[:, :2], boxes[:, 2:]).T, np.maximum(boxes[:, :2], boxes[:, 2:]).T))
        indices, chosen, count = np.zeros(self.limit, I32), np.zeros(self.limit, F32), 0
        alive = (scores > score_threshold).nonzero()[0]
        scores = scores[alive]
        while count < self.limit and alive.size:
            best = scores.argmax()
            indices[count], chosen[count], count = alive[best], scores[best], count + 1
            overlap = overlaps(corners[:, alive[best], None], corners[:, alive])[0]
            if sigma > 0:
                scores = scores * np.exp(-0.5 / sigma * overlap * overlap)
            stays = (overlap < overlap_threshold) & (scores > score_threshold)
            stays[best] = False
            alive, scores = alive[stays], scores[stays]
        return indices, chosen, np.array(count, I32)


def _descending(scores: Array) -> Array:
    """Along the last axis; equal scores keep their order."""
    return np.argsort(-scores if scores.dtype.kind == "f" else ~scores, kind="stable")
