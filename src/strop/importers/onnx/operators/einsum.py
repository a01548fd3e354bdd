"""Einsum, as matrix products from left to right."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators import matrices, reductions
from strop.importers.onnx.operators.reductions import without_axes
from strop.importers.onnx.registry import lowers
from strop.ir.equating import assume_equal
from strop.ir.graph import Value
from strop.ops.arithmetic import Mul
from strop.ops.recipes.resample import take

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@dataclass(frozen=True)
class _Operand:
    """A tensor with a distinct label for each axis. The axes of an ellipsis are numbered from its end."""

    value: Value
    labels: list[str]

    def size(self, labels: Sequence[str]) -> int:
        return math.prod(self.value.shape[self.labels.index(label)] for label in labels if label in self.labels)

    def grouped(self, b: NodeBuilder, *groups: Sequence[str]) -> Value:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        return b.reshape(b.transpose(self.value, order), map(self.size, groups))


def _labels(term: str, rank: int) -> list[str]:
    before, dots, after = term.partition("...")
    hidden = rank - len(before + after)
    require(hidden >= 0 if dots else hidden == 0, f"the term {term!r} does not fit a tensor of rank {rank}")
    return [*before, *map(str, reversed(range(hidden))), *after]


@lowers("Einsum")
def einsum(b: NodeBuilder, *inputs: Value, equation: str) -> Value:
    equation = equation.replace(" ", "")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    valid = len(terms) == len(inputs) and all(re.fullmatch(_TERM, term) for term in (*terms, right))
    require(valid, f"{equation!r} is not an equation for {len(inputs)} tensor(s)")
    labelled = [_labels(term, x.rank) for term, x in zip(terms, inputs, strict=True)]
    counts = Counter(label for labels in labelled for label in labels)
    sizes: dict[str, int] = {}
    for labels, x in zip(labelled, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            fits = size == 1 or assume_equal(known := sizes.setdefault(label, size), size)
            require(fits or assume_equal(size, 1) or assume_equal(known, 1), f"the sizes of {label!r} differ")
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    hidden = sum(map(str.isdigit, counts)) if "..." in right else 0
    result = _labels(right, len(right.replace("...", "")) + hidden)
    require(len(set(result)) == len(result) and set(result) <= set(counts), f"{right!r} repeats or invents a label")
    total, *others = (_distinct(b, x, labels) for x, labels in zip(inputs, labelled, strict=True))
    for position, other in enumerate(others):
        total = _product(b, total, other, {*result, *(n for later in others[position + 1 :] for n in later.labels)})
    return _summed(b, total, result).grouped(b, *([label] for label in result))


def _distinct(b: NodeBuilder, x: Value, labels: list[str]) -> _Operand:
    """Without its axes of size 1, which broadcast, and with the diagonal taken wherever a label repeats."""
    labels = [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
    x = b.reshape(x, [size for size in x.shape if size != 1])
    for label, count in Counter(labels).items():
        if count > 1:
            size, rest = x.shape[labels.index(label)], [axis for axis, n in enumerate(labels) if n != label]
            x = b.transpose(x, [*rest, *(axis for axis in range(x.rank) if axis not in rest)])
            diagonal = np.arange(size) * sum(size**power for power in range(count))
            x = take(b, b.reshape(x, (*x.shape[: len(rest)], size**count)), len(rest), diagonal)
            labels = [*(labels[axis] for axis in rest), label]
    return _Operand(x, labels)


def _summed(b: NodeBuilder, x: _Operand, kept: Collection[str]) -> _Operand:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    return _Operand(without_axes(b, reductions.total(b, x.value, axes), axes), [n for n in x.labels if n in kept])


def _product(b: NodeBuilder, x: _Operand, y: _Operand, kept: set[str]) -> _Operand:
    x, y = _summed(b, x, kept | set(y.labels)), _summed(b, y, kept | set(x.labels))
    batch = [label for label in x.labels if label in y.labels and label in kept]
    inner = [label for label in x.labels if label not in kept]
    rows, columns = [n for n in x.labels if n not in y.labels], [n for n in y.labels if n not in x.labels]
    leading = [batch] if batch else []
    first, second = x.grouped(b, *leading, rows, inner), y.grouped(b, *leading, inner, columns)
    product = matrices.product(b, first, second) if inner else b.add(Mul(), first, second)
    shape = [*(x.size([label]) for label in batch + rows), *(y.size([label]) for label in columns)]
    return _Operand(b.reshape(product, shape), batch + rows + columns)
