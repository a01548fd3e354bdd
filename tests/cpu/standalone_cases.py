"""The methods of `Case` for the operators that have no formula."""

from strop.ir.types import F32, U8, TensorType
from strop.ops import arithmetic as a
from strop.ops.append import Append
from strop.ops.detection import SelectDetections
from strop.ops.movement import Concat
from strop.ops.recipes import statistics

STANDALONE = {
    "append": (F32, U8),
    "detections": (F32, U8),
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
