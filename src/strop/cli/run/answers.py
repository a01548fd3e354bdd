"""Puts a model's outputs into words: its top classes, its detections, or the classes of a segmentation."""

from collections.abc import Mapping, Sequence

import numpy as np

from strop.cli.files.labels import Labels
from strop.errors import Error
from strop.ir.spelling import spelt
from strop.ir.types import Array, TensorInfo


class Answers:
    """Describes each iteration's outputs under the names of their classes.

    Names come from the user's label file, which must fit an output, or else from the model's metadata.
    """

    def __init__(
        self, infos: Sequence[TensorInfo], given: Labels | None, stated: Mapping[str, Sequence[str]], top: int
    ) -> None:
        self._infos, self._given, self._top = infos, given, top
        self._stated = {
            name: Labels("the model's metadata", list(names)) for name, names in stated.items() if any(names)
        }
        self._detected = dict(enumerate(next(iter(stated.values()), ())))  # metadata numbers them as the model does

    def lines(self, real: Sequence[Array]) -> list[str]:
        """`real` holds the dequantised outputs. There are no lines if the outputs are of no kind that is known."""
        if detections := _detections(real):
            names = self._given.for_detections() if self._given else self._detected
            return _detection_lines(*detections, names, self._top)
        lines = []
        for info, array in zip(self._infos, real, strict=True):
            scores = np.atleast_1d(array.squeeze())
            if labels := self._given or self._stated.get(info.name):
                lines += _class_lines(info.name, scores, labels, self._top)
            elif len(real) == 1 and array.ndim <= 2 and scores.ndim == 1 and scores.size > 1:
                lines += [f"Largest values of {info.name} (--labels names them):", *_ranked(scores, {}, self._top)]
        if self._given and not lines:
            shapes = ", ".join(f"{i.name!r} {spelt(array.shape)}" for i, array in zip(self._infos, real, strict=True))
            raise Error(
                f"{self._given}, but no output is a detector's or has a score for each: {shapes}; check --labels"
            )
        return lines


def _class_lines(output: str, scores: Array, labels: Labels, top: int) -> list[str]:
    if not scores.size or scores.ndim > 3:
        return []
    if scores.ndim == 3:
        for axis in (2, 0):
            if names := labels.for_classes(scores.shape[axis]):
                counts = np.bincount(scores.argmax(axis).ravel())
                shown = min(top, int(np.count_nonzero(counts)))
                return [
                    f"Classes of {output}, by their share of its pixels:",
                    *_ranked(counts / counts.sum(), names, shown),
                ]
        return []
    lines = []
    if names := labels.for_classes(scores.shape[-1]):
        for row, sample in enumerate(np.atleast_2d(scores)):
            lines += [
                f"Top classes of {output}{f', row {row}' if scores.ndim == 2 else ''}:",
                *_ranked(sample, names, top),
            ]
    return lines


def _ranked(scores: Array, names: Mapping[int, str], top: int) -> list[str]:
    best = np.argsort(-scores.astype(np.float64), kind="stable")[:top]
    return [f"{scores[index]:10.4f} {index:5}  {names.get(index, '')}".rstrip() for index in best]


def _detections(outputs: Sequence[Array]) -> tuple[Array, Array, Array] | None:
    """Boxes, classes and scores, if these are the four outputs of TFLite's detection post-processing, in any order."""
    by_rank = sorted(outputs, key=np.ndim)
    if len(outputs) != 4 or by_rank[3].ndim != 3:
        return None
    count, classes, scores, boxes = by_rank
    if not (count.shape == (1,) and classes.shape == scores.shape and boxes.shape == (1, classes.size, 4)):
        return None
    found = int(np.clip(np.nan_to_num(count[0]), 0, classes.size))
    if (classes[0, :found] % 1).any():  # TensorFlow 2 exports the scores first
        classes, scores = scores, classes
    return boxes[0, :found], classes[0, :found], scores[0, :found]


def _detection_lines(boxes: Array, classes: Array, scores: Array, names: dict[int, str], top: int) -> list[str]:
    lines = [f"Detections: the best {min(top, len(boxes))} of {len(boxes)}, with boxes as [top, left, bottom, right]"]
    for index in np.argsort(-scores, kind="stable")[:top]:
        number, box = int(np.nan_to_num(classes[index])), ", ".join(f"{edge:.2f}" for edge in boxes[index])
        lines.append(f"{scores[index]:10.4f} {number:5}  {names.get(number, '(no label)')}  [{box}]")
    return lines
