"""Operators of two-stage detectors: choosing boxes for each class, and pooling the features inside boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import Error, require
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.size import smaller
from strop.ir.types import DATA_DEPENDENT, F32, I32, I64, Array, TensorType
from strop.ops.builder import Builder
from strop.ops.counted import Counted, leading
from strop.ops.detection import suppress

MAX_SAMPLES = 2**14
"""Along one side of one box."""


class SuppressByClass(Counted):
    """Non-maximum suppression within each class. Gives a row of (image, class, box) for each box that is kept.

    Takes corners [images, boxes, 4], in either order, scores [images, classes, boxes], and as scalars the most boxes
    for each class, the overlap threshold and the score that a box must exceed.
    """

    def infer(self, *inputs: TensorType) -> TensorType:
        boxes, scores, *settings = inputs
        fits = len(scores.shape) == 3 and boxes.dtype == F32
        fits = fits and assume_shapes_equal(boxes.shape, (scores.shape[0], scores.shape[2], 4))
        require(fits, f"the boxes {boxes} do not fit the scores {scores}")
        require(all(setting.size == 1 for setting in settings), "the limit and the thresholds must be single numbers")
        return TensorType(I64, (DATA_DEPENDENT, 3))

    def evaluate(self, *inputs: Array) -> Array:
        boxes, scores, *settings = inputs
        limit, overlap, least = (setting.item() for setting in settings)
        first, second = boxes[..., :2], boxes[..., 2:]
        corners = np.concatenate((np.minimum(first, second), np.maximum(first, second)), -1)
        passing, rows = scores > least, []
        for image, label in np.argwhere(passing.any(-1)).tolist():
            candidates = passing[image, label].nonzero()[0]
            order = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
            kept, _ = suppress(order, lambda block: corners[image, block].T, overlap, limit)  # noqa: B023
            rows += [(image, label, box) for box in kept]
        return np.array(rows, I64).reshape(-1, 3)

    def search(self, b: Builder, *inputs: Value) -> Sequence[Value]:
        boxes, scores, *settings = inputs
        limit, overlap, least = (b.reshape(setting, (1,)) for setting in settings)
        most = scores.shape[2] if limit.data is None else smaller(max(int(limit.data[0]), 1), scores.shape[2])
        return b.add_many(
            BoxesByClass(most), boxes, scores, b.cast(limit, I64), b.cast(overlap, F32), b.cast(least, F32)
        )

    def result(self, b: Builder, count: int, *found: Value) -> Value:
        return b.cast(leading(b, found[0], count), I64)


@dataclass(frozen=True)
class BoxesByClass(Op):
    """`SuppressByClass` with room for `most` boxes of each class: the number of rows, as int64 [1], and int32 rows.

    The rows after those are unspecified. The settings have the shape [1].
    """

    most: int

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        SuppressByClass().infer(*inputs)
        _, scores, *settings = inputs
        fits = scores.dtype == F32 and settings == [TensorType(dtype, (1,)) for dtype in (I64, F32, F32)]
        require(fits, "the scores and thresholds must be float32, and the limit int64")
        return TensorType(I64, (1,)), TensorType(I32, (scores.shape[0] * scores.shape[1] * self.most, 3))

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        boxes, scores, limit, *thresholds = inputs
        found = SuppressByClass().evaluate(boxes, scores, np.minimum(limit, self.most), *thresholds)
        rows = np.zeros((scores.shape[0] * scores.shape[1] * self.most, 3), I32)
        rows[: len(found)] = found
        return np.array([len(found)], I64), rows


@dataclass(frozen=True)
class RoiAlign(Op):
    """Pools bilinear samples of [images, height, width, channels] over a grid of `size` in each box.

    Takes the features, boxes [n, 4] as (left, top, right, bottom) in pixels, and each box's image. A cell has
    `samples` squared samples or, if that is zero, one for each pixel. Boxes grow to at least `least_side`.
    """

    size: tuple[int, int]
    samples: int
    least_side: float
    greatest: bool
    """Take the greatest weighted pixel, not the mean."""

    def infer(self, *inputs: TensorType) -> TensorType:
        x, boxes, images = inputs
        fits = len(x.shape) == 4 and len(images.shape) == 1 and assume_shapes_equal(boxes.shape, (*images.shape, 4))
        require(
            fits and all(size > 0 for size in (*self.size, *x.shape[1:3])),
            f"the boxes {boxes} in {images} do not fit {x}",
        )
        require(x.dtype.kind == boxes.dtype.kind == "f", f"the features {x} and the boxes {boxes} must be floats")
        require(images.dtype.kind == "i", f"the images' numbers {images} must be integers")
        return TensorType(x.dtype, (*images.shape, *self.size, x.shape[3]))

    def evaluate(self, *inputs: Array) -> Array:
        x, boxes, images = inputs
        if images.size and not 0 <= images.min() <= images.max() < len(x):
            raise Error(f"a box names an image outside the batch of {len(x)}; check the model's integer inputs")
        result = np.zeros((len(boxes), *self.size, x.shape[3]), x.dtype)
        for pooled, (left, top, right, bottom), image in zip(result, boxes, images, strict=True):
            rows, down = self._taps(top, bottom, self.size[0], x.shape[1])
            columns, across = self._taps(left, right, self.size[1], x.shape[2])
            if rows.size and columns.size:
                terms = x[image][rows[:, :, None, None], columns] * (down[:, :, None, None] * across)[..., None]
                pooled[:] = terms.max((1, 3)) if self.greatest else terms.mean((1, 3)) * 4
        return result

    def _taps(self, start: float, end: float, cells: int, size: int) -> tuple[Array, Array]:
        """The pixels and weights of each cell along one axis, two for each sample."""
        side = max(end - start, self.least_side) / cells
        if not (abs(side) * cells < MAX_SAMPLES and self.samples * cells < MAX_SAMPLES and math.isfinite(start)):
            raise Error(f"a box from {start} to {end} is too large to pool; check the model's boxes")
        count = self.samples if self.samples > 0 else max(math.ceil(side), 0)
        at = start + (np.arange(cells)[:, None] + (np.arange(count) + 0.5) / max(count, 1)) * side
        inside, at = (at >= -1) & (at <= size), at.clip(0, size - 1)
        low = at.astype(I64)
        weights = np.hstack(((1 - (at - low)) * inside, (at - low) * inside))
        return np.hstack((low, np.minimum(low + 1, size - 1))), weights.astype(F32)
