"""Lays constant weights out in the order in which a kernel reads them."""

from dataclasses import dataclass

import numpy as np

from strop.backends.cpu.transforms import TRANSFORMS
from strop.ir.types import Array


@dataclass(frozen=True)
class Packing:
    """From [outputs, height, width, inputs] to [group][panel][run][step][column][depth].

    A panel is `columns` output channels; a group's last one is only as wide as it needs, in whole vectors of `lanes`.
    A run is a stretch of taps and inputs that is contiguous in the activations, and a step takes `depth` of them.
    With `centred`, each output channel's weights are moved into int8's range by `centres`, and every panel has one
    more vector, of ones, whose sums let the kernel undo that.
    With `winograd`, the 3x3 weights are first transformed for tiles of that size, each position making a group.
    """

    dtype: str
    groups: int
    runs: int
    depth: int
    lanes: int
    columns: int
    centred: bool = False
    winograd: int = 0


def centres(weights: Array) -> Array:
    """For each output channel, what to subtract from its weights so that they fit int8, if anything can."""
    flat = weights.reshape(len(weights), -1)
    return np.asarray(np.maximum(flat.max(1).astype(np.int32) - 127, 0) + np.minimum(flat.min(1).astype(np.int32) + 128, 0))


def pack(weights: Array, packing: Packing) -> Array:
    """The packed weights, flat."""
    if packing.winograd:
        weights = TRANSFORMS[packing.winograd].of_weights(weights)
    if packing.centred:
        weights = weights - centres(weights)[:, None, None, None]
    runs = weights.reshape(packing.groups, len(weights) // packing.groups, packing.runs, -1)
    groups, outputs, _, length = runs.shape
    whole = outputs - outputs % packing.columns
    blocks = [runs[:, :whole].reshape(groups, -1, packing.columns, packing.runs, length)] if whole else []
    blocks += [runs[:, None, whole:]] if whole < outputs else []
    packed = []
    for block in blocks:
        panels, used = block.shape[1:3]
        columns = -(-used // packing.lanes) * packing.lanes
        padded_shape = (groups, panels, columns + packing.centred * packing.lanes, packing.runs, length + -length % packing.depth)
        padded = block
        if padded_shape != block.shape:
            padded = np.zeros(padded_shape, packing.dtype)
            padded[:, :, :used, :, :length] = block
            padded[:, :, columns:, :, :length] = 1
        steps = padded.reshape(*padded_shape[:3], -1, packing.depth).transpose(0, 1, 3, 2, 4)
        packed.append(np.ascontiguousarray(steps, packing.dtype).reshape(groups, -1))
    return (np.concatenate(packed, axis=1) if len(packed) > 1 else packed[0]).ravel()
