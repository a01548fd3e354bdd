"""Helpers for permutations of axes, and for matching axes across a reshape."""

from collections.abc import Sequence
from typing import TypeAlias

from strop.ir.size import exact_quotient
from strop.ir.types import Shape

Order: TypeAlias = tuple[int, ...]
"""A permutation of axes, as Transpose takes it."""


def permuted(items: Sequence[int], order: Sequence[int]) -> Order:
    return tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def same_memory(shape: Shape, first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two transposes of a tensor of `shape` hold its elements in the same sequence."""
    return [axis for axis in first if shape[axis] != 1] == [axis for axis in second if shape[axis] != 1]


def refinement(first: Shape, second: Shape) -> tuple[Shape, list[list[int]], list[list[int]]] | None:
    """The coarsest shape that both shapes are groupings of, and the fine axes in each of their axes.

    Axes of size 1 have no fine axes. None where there is no such shape, as for (2, 3) and (3, 2).
    """
    if 0 in first:
        return None
    fine: list[int] = []
    groups: tuple[list[list[int]], list[list[int]]] = ([[] for _ in first], [[] for _ in second])
    left, right = ([[axis, size] for axis, size in enumerate(shape) if size != 1] for shape in (first, second))
    while left and right:
        a, b = left[0][1], right[0][1]
        if (size := a if exact_quotient(b, a) is not None else b if exact_quotient(a, b) is not None else None) is None:
            return None
        for remaining, grouping in zip((left, right), groups, strict=True):
            axis, whole = remaining[0]
            grouping[axis].append(len(fine))
            remaining[0:1] = [[axis, whole // size]] if whole != size else []
        fine.append(size)
    if left or right:
        return None
    return tuple(fine), *groups
