"""Which values float16 can hold. The CPU and the GPU keep the same layers in float32 by these rules."""

import logging
from collections.abc import Sequence

import numpy as np

from strop.ir.types import F16, Array

HEADROOM = 4
"""A layer that comes this near to overflowing on one input is likely to overflow on another."""
_LARGEST, _SMALLEST = float(np.finfo(F16).max), float(np.finfo(F16).smallest_normal)
_NAMED_LAYERS = 8


def in_range(array: Array, headroom: int = 1) -> bool:
    """Whether the largest finite magnitude is zero, or a normal float16 even when `headroom` times as large."""
    peak = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    if not np.isfinite(peak):
        peak = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    return peak == 0 or _SMALLEST <= peak <= _LARGEST / headroom


def warn_of_kept_layers(logger: logging.Logger, names: Sequence[str]) -> None:
    more = f" and {len(names) - _NAMED_LAYERS} more" * (len(names) > _NAMED_LAYERS)
    logger.warning("fp16 cannot hold these layers, which stay in float32: %s%s", ", ".join(names[:_NAMED_LAYERS]), more)
