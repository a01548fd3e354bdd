"""The methods of `Case` for the operators that have no formula, and for chains of formulas."""

import math

from strop.ir.size import smaller
from strop.ir.types import F32, F64, I8, I32, I64, U8, U32, TensorType
from strop.ops import arithmetic as a
from strop.ops.append import Append
from strop.ops.builder import constant
from strop.ops.cumulative import Cumulative
from strop.ops.detection import SelectDetections, SoftSuppression
from strop.ops.fourier import Fourier, Frames
from strop.ops.gather import BlendRows
from strop.ops.movement import Concat
from strop.ops.noise import RandomWords
from strop.ops.recipes import statistics
from strop.ops.regions import BoxesByClass, RoiAlign
from strop.ops.scatter import ScatterNd
from strop.ops.selection import Positions, TopK
from strop.ops.sequence import Iota

STANDALONE = {
    "append": (F32, U8),
    "detections": (F32, U8),
    "top_k": (F32, I8, I64),
    "cumulative": (F32, I64),
    "scatter": (F32, U8),
    "positions": (F32,),
    "boxes_by_class": (F32,),
    "soft_suppression": (F32,),
    "fourier": (F32, F64),
    "roi_align": (F32,),
    "random_words": (U32,),
    "row_chain": (I32, F32),
    "blend": (F32,),
}


class StandaloneCases:
    def tensor(self, dtype, *shape):
        return self.b.input(TensorType(dtype, shape))

    def append(self, dtype):
        shape, axis = [self.pick(1, 2, 3), self.pick(1, 5, 8), self.pick(1, 16, 37)], self.pick(0, 1, 2)
        start, rows = self.free(self.pick(1, 6)), self.tensor(dtype, *shape)
        self.tensor(dtype, start)
        shape[axis] += start + self.pick(0, 3)
        return self.b.add(Append(Concat(axis), start), self.tensor(dtype, *shape), rows)

    def detections(self, dtype):
        b, pick = self.b, self.pick
        boxes, classes, background = self.free(pick(1, 31, 70, 500)), pick(1, 3, 20, 90), pick(0, 1)
        scores = self.tensor(dtype, boxes, classes + background)
        best = statistics.reduce(b, "max", b.slice(scores, [slice(None), slice(background, None)]), [1])
        limits = pick(1, 10, 100), pick(1, 1, 3), pick(None, None, 2, 100)
        thresholds = pick(-9.0, 0.5, 1.5), pick(0.1, 0.6)
        op = SelectDetections(*limits, *thresholds, (10.0, 10.0, 5.0, 5.0), background, 1 / 64, 100)
        anchors = b.add(a.Abs(), self.tensor(F32, boxes, 4))
        return b.add_many(op, self.tensor(F32, boxes, 4), anchors, scores, b.reshape(best, (boxes,)))

    def top_k(self, dtype):
        pick = self.pick
        size = self.free(pick(1, 8, 33, 81, 1000, 5000))
        x = self.tensor(dtype, self.free(pick(1, 3)), size, self.free(pick(1, 1, 2)))
        return self.b.add_many(TopK(pick(size, smaller(pick(1, 2, 5, 30, 200), size)), 1, pick(False, True)), x)

    def cumulative(self, dtype):
        pick = self.pick
        x = self.tensor(dtype, *(self.free(pick(*sizes)) for sizes in ((1, 3), (1, 7, 20), (1, 1, 5, 32, 70))))
        op = Cumulative(pick("add", "mul"), pick(0, 1, 2), pick(False, True), pick(False, True))
        return self.b.add(op, pick(x, self.b.transpose(x, (1, 0, 2))))

    def scatter(self, dtype):
        b, pick = self.b, self.pick
        x, depth = self.tensor(dtype, 9, 4, self.free(pick(1, 5, 16, 75))), pick(1, 2)
        places = self.free(pick(1, 3)), self.free(pick(1, 20))
        indices = b.add(a.Remainder(floored=False), self.tensor(pick(I32, I64), *places, depth), 4)
        updates = self.tensor(dtype, *places, *x.shape[depth:])
        return b.add(ScatterNd(pick(None, None, "add", "mul", "min", "max")), x, indices, updates)

    def counted(self, count, buffer):
        """The count, and the rows of a matrix with zeros in place of the unspecified ones."""
        b = self.b
        rows = b.reshape(b.cast(b.add(Iota(buffer.shape[0])), I64), (buffer.shape[0], 1))
        return count, b.add(a.Select(), b.add(a.Less(), rows, count), buffer, 0)

    def positions(self, dtype):
        x = self.tensor(dtype, self.free(self.pick(1, 2)), self.free(self.pick(1, 16, 31, 100)))
        count, positions = self.b.add_many(Positions(), self.b.add(a.Less(), x, self.pick(-9, -1, 0, 9)))
        return self.counted(count, self.b.reshape(positions, (x.type.size, 1)))

    def boxes_by_class(self, dtype):
        pick = self.pick
        images, classes, boxes = self.free(pick(1, 2)), self.free(pick(1, 3)), self.free(pick(1, 20, 300))
        settings = constant([pick(1, 9, 999)], I64), constant([pick(0.1, 0.5)], F32), constant([pick(-9, 0.5)], F32)
        tensors = self.tensor(dtype, images, boxes, 4), self.tensor(dtype, images, classes, boxes)
        return self.counted(*self.b.add_many(BoxesByClass(pick(boxes, smaller(9, boxes))), *tensors, *settings))

    def soft_suppression(self, dtype):
        pick, boxes = self.pick, self.free(self.pick(1, 8, 50, 300))
        settings = (constant(value, F32) for value in (pick(0.2, 0.6), pick(-9, 0.2), pick(0, 0.5)))
        return self.b.add_many(
            SoftSuppression(pick(1, 20)), self.tensor(dtype, boxes, 4), self.tensor(dtype, boxes), *settings
        )

    def fourier(self, dtype):
        pick = self.pick
        length, parts = pick(1, 2, 6, 17, 34, 64, 77, 400, 512), pick(1, 2)
        op = Fourier(pick(1, 2), length, pick(False, True), pick(False, True))
        if op.axis == 2:
            signal = self.tensor(dtype, self.free(pick(1, 2)), self.free(length + pick(1, 30, 60)), parts)
            return self.b.add(op, self.b.add(Frames(length, 3), signal))
        size = self.free(pick(length, length + 3, length // 2 + 1))
        return self.b.add(op, self.tensor(dtype, self.free(pick(1, 5)), size, self.free(pick(1, 3, 20)), parts))

    def roi_align(self, dtype):
        b, pick, boxes = self.b, self.pick, self.free(self.pick(1, 5))
        x = self.tensor(dtype, 2, self.free(pick(1, 7)), self.free(pick(2, 9)), pick(1, 8, 21, 140))
        op = RoiAlign(pick((1, 1), (2, 3)), pick(0, 2), pick(1, -math.inf), pick(False, True))
        images = b.add(a.Remainder(floored=True), self.tensor(I64, boxes), 2)
        return b.add(op, x, b.add(a.Mul(), self.tensor(dtype, boxes, 4), 5), images)

    def random_words(self, dtype):
        blocks = self.free(self.pick(1, 7, 16, 50))
        self.tensor(dtype, blocks)  # only an input can give an open size its value
        return self.b.add(RandomWords(blocks), self.b.add(a.Sub(), self.tensor(dtype, 6), 9))

    def row_chain(self, dtype):
        b, pick = self.b, self.pick
        x = self.tensor(dtype, self.free(pick(1, 3)), self.free(pick(1, 5, 37)), self.free(pick(2, 3, 21, 64, 1500)))
        below = b.add(a.Abs(), b.add(a.Sub(), statistics.reduce(b, "max", x, [2]), x))
        squares = b.add(a.Mul(), below, below)
        return b.add(a.Sub(), squares, b.add(a.Div(), statistics.reduce(b, "add", squares, [2]), 7))

    def blend(self, dtype):
        rows = self.tensor(dtype, self.free(self.pick(1, 100)), self.free(self.pick(1, 3, 40)))
        count, points = self.pick(1, 4), self.free(self.pick(1, 19))
        terms = (self.tensor(kind, points) for kind in (I32, dtype) for _ in range(count))
        return self.b.add(BlendRows(), rows, *terms)
