"""A classifier's or a detector's outputs in words."""

from collections.abc import Sequence

import numpy as np

from strop.cli.files.labels import Labels
from strop.errors import Error
from strop.ir.spelling import spelt
from strop.ir.types import Array, TensorInfo


def prediction_lines(infos: Sequence[TensorInfo], real: Sequence[Array], labels: Labels, top: int) -> list[str]:
    if detections := _detections(real):
        return _detection_lines(*detections, labels.for_detections(), top)
    lines = []
    for info, array in zip(infos, real, strict=True):
        scores = np.atleast_1d(array.squeeze())
        if scores.ndim <= 2 and scores.size and (names := labels.for_classes(scores.shape[-1])):
            for row, sample in enumerate(np.atleast_2d(scores)):
                lines.append(f"Top classes of {info.name}{f', row {row}' if scores.ndim == 2 else ''}:")
                best = np.argsort(-sample.astype(np.float64), kind="stable")[:top]
                lines += [f"{sample[index]:10.4f} {index:5}  {names.get(index, '')}".rstrip() for index in best]
    if not lines:
        shapes = ", ".join(f"{info.name!r} {spelt(array.shape)}" for info, array in zip(infos, real, strict=True))
        raise Error(f"{labels}, but no output is a detector's or has a score for each: {shapes}; check --labels")
    return lines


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
