"""How far one tensor is from another."""

import math
from dataclasses import dataclass

import numpy as np

from strop.ir.spelling import spelt
from strop.ir.types import Array


@dataclass(frozen=True)
class Difference:
    """The largest difference between two tensors.

    `size` counts steps for integers. For floats it is a part of the expected tensor's largest finite magnitude.
    """

    size: float
    integer: bool
    text: str

    @staticmethod
    def between(actual: Array, expected: Array) -> "Difference":
        integer = expected.dtype.kind not in "fc"
        if actual.shape != expected.shape:
            return Difference(math.inf, integer, f"the shape is {spelt(actual.shape)}, not {spelt(expected.shape)}")
        differing = (actual != expected) & ~((actual != actual) & (expected != expected))
        if not differing.any():
            return Difference(0, integer, "identical")
        counted = f"{np.count_nonzero(differing)} of {expected.size} values differ"
        wide = object if integer else np.complex128  # Python's integers neither wrap nor round
        largest = float(np.abs(actual[differing].astype(wide) - expected[differing].astype(wide)).max())
        if integer:
            return Difference(largest, True, f"{counted}, by up to {largest:g} step{'s' * (largest > 1)}")
        if not math.isfinite(largest):
            return Difference(math.inf, False, f"{counted}, some by a NaN or an infinity")
        magnitude = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        part = largest / magnitude if magnitude else math.inf
        return Difference(part, False, f"{counted}, by up to {largest:.3g} ({part:.2g} of the largest magnitude)")

    def __str__(self) -> str:
        return self.text
