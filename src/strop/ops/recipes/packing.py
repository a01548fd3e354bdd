"""Integers that are packed several to a byte, and scaled in blocks."""

import numpy as np

from strop.ir.graph import Value
from strop.ops.arithmetic import Mul, Sub
from strop.ops.builder import Builder, constant
from strop.ops.elementary import Shift


def unpacked(b: Builder, packed: Value, bits: int) -> Value:
    """One byte for each field along the last axis, lowest bits first. The fields of int8 bytes are signed."""
    if bits == 8:
        return packed
    to_top = constant(np.arange(8 - bits, -1, -bits), packed.dtype)
    fields = b.add(Shift(left=False), b.add(Shift(left=True), b.reshape(packed, (*packed.shape, 1)), to_top), 8 - bits)
    return b.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def dequantized(b: Builder, stored: Value, scales: Value, zero_points: Value, block: int) -> Value:
    """`(stored - zero_point) * scale`, where each `block` of the last axis of `stored` shares these two."""
    blocks = b.reshape(b.cast(stored, scales.dtype), (*stored.shape[:-1], stored.shape[-1] // block, block))
    scales, zero_points = (b.reshape(b.cast(x, scales.dtype), (*x.shape, 1)) for x in (scales, zero_points))
    return b.reshape(b.add(Mul(), b.add(Sub(), blocks, zero_points), scales), stored.shape)
