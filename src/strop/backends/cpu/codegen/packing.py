"""Lays constant weights out in the order in which a kernel reads them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.backends.cpu.codegen.paired import in_paired_order
from strop.backends.cpu.codegen.transforms import TRANSFORMS
from strop.ir.types import F32, U16, U32, Array, DType

BF16 = U16
"""NumPy has no bfloat16, so its bits are held in this type."""


@dataclass(frozen=True)
class Packing:
    """A layout of convolution weights.

    From [outputs, height, width, inputs] to [group][panel][run][step][column][depth].

    A panel is `columns` output channels; a group's last one is only as wide as it needs, in whole vectors of `lanes`.
    A run is a stretch of taps and inputs that is contiguous in the activations, and a step takes `depth` of them.
    `centre` is subtracted from every weight.
    If `paired`, the weights of each run are then put in the order of `paired.py`.
    With `winograd`, the 3x3 weights are first transformed for tiles of that size, and a panel is
    [position][step][column][depth], each position counting as a group.
    """

    dtype: DType
    groups: int
    runs: int
    depth: int
    lanes: int
    columns: int
    centre: int = 0
    winograd: int = 0
    paired: bool = False

    def pack(self, weights: Array) -> Array:
        return pack(weights, self)


@dataclass(frozen=True)
class BiasPacking:
    """A layout of a bias.

    A float for each output, and then `spare` zeros, so that a vector may be read past the last.
    """

    outputs: int
    spare: int
    dtype: DType = F32

    def pack(self, bias: Array) -> Array:
        return np.pad(np.broadcast_to(bias.ravel(), self.outputs), (0, self.spare))


def pack(weights: Array, packing: Packing) -> Array:
    """The packed weights, flat."""
    if packing.winograd:
        weights = TRANSFORMS[packing.winograd].of_weights(weights)
    if packing.centre:
        weights = (weights.astype(np.int16) - packing.centre).astype(packing.dtype)
    if packing.dtype == BF16:
        bits = weights.astype(F32, copy=False).view(U32)
        weights = bits >> 16 if fits_bfloat16(weights) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    runs = weights.reshape(packing.groups, len(weights) // packing.groups, packing.runs, -1)
    groups, outputs, _, length = runs.shape
    whole = outputs - outputs % packing.columns
    blocks = [runs[:, :whole].reshape(groups, -1, packing.columns, packing.runs, length)] if whole else []
    blocks += [runs[:, None, whole:]] if whole < outputs else []
    blocks = [_padded(block, packing) for block in blocks]
    packed = aligned_empty(sum(block.size for block in blocks) * packing.dtype.itemsize).view(packing.dtype)
    by_group, start = packed.reshape(1 if packing.winograd else groups, -1), 0
    for block in blocks:
        steps = block.reshape(*block.shape[:3], -1, packing.depth)
        steps = steps.transpose(*((1, 0) if packing.winograd else (0, 1)), 3, 2, 4)
        if packing.paired:
            steps = in_paired_order(steps.reshape(*steps.shape[:2], packing.runs, -1, *steps.shape[3:])).reshape(
                steps.shape
            )
        into = by_group[:, start : start + block.size // len(by_group)].reshape(steps.shape)
        if packing.depth > 1 and steps.dtype == into.dtype and steps.strides[-1] == steps.itemsize:
            step = f"V{packing.depth * steps.itemsize}"  # NumPy moves these whole several times faster
            steps, into = steps.view(step), into.view(step)
        np.copyto(into, steps, "unsafe")
        start += block.size // len(by_group)
    return packed


def _padded(block: Array, packing: Packing) -> Array:
    padding = (-block.shape[2] % packing.lanes, -block.shape[4] % packing.depth)
    return np.pad(block, ((0, 0), (0, 0), (0, padding[0]), (0, 0), (0, padding[1]))) if any(padding) else block


def fits_bfloat16(floats: Array) -> bool:
    """Whether float32 numbers lose nothing in bfloat16. Most models that were trained in it are exported so."""
    return _all_of(floats, lambda part: (part.view(U32) & 0xFFFF) == 0)


def fits_float16(floats: Array) -> bool:
    """Whether they lose nothing in float16. NumPy's own conversion is many times slower than this."""

    def fits(part: Array) -> Array:
        steps = part * np.float32(2**24)  # of the smallest subnormal
        return ((part.view(U32) & 0x1FFF) == 0) & (np.rint(steps) == steps) & (np.abs(part) <= 65504)  # type: ignore[no-any-return]

    with np.errstate(all="ignore"):
        return _all_of(floats, fits)


def _all_of(floats: Array, test: Callable[[Array], Array]) -> bool:
    """Taken in parts, so that the usual answer, no, costs next to nothing."""
    parts = np.nditer(floats, ["external_loop", "buffered", "zerosize_ok"], order="K", buffersize=1 << 16)
    return all(test(np.ascontiguousarray(part)).all() for part in parts)
