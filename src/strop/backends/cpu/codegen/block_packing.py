"""Lays out weights of a few bits, and the scales of their blocks, in the order in which a kernel reads them."""

from dataclasses import dataclass

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.ir.types import F32, I8, U8, U16, U32, Array, DType


@dataclass(frozen=True)
class FieldPacking:
    """A layout of few-bit weights. From rows of bytes to [panel][word][column]. A column's word is 32 bits of its row.

    Byte j of a word holds its weights j, j + 4 and so on, from the low bits up. A shift and a mask so give four
    neighbouring weights, a byte each. Signed weights are raised by half their range. With `signed`, bytes are lowered
    so.
    """

    bits: int
    columns: int
    signed: bool = False
    dtype: DType = U32

    def pack(self, weights: Array) -> Array:
        bits, fields = self.bits, 8 // self.bits
        top_bits = sum(1 << bit for bit in range(bits - 1, 8, bits)) * ((weights.dtype == I8) != self.signed)
        words = (np.ascontiguousarray(weights).view(U8) ^ np.uint8(top_bits)).view(U32)
        if fields > 1:
            woven = np.zeros_like(words)
            for number in range(4 * fields):
                field = (words >> np.uint32(bits * number)) & np.uint32((1 << bits) - 1)
                woven |= field << np.uint32(8 * (number % 4) + bits * (number // 4))
            words = woven
        return _in_panels(words, self.columns)


@dataclass(frozen=True)
class BlockPacking:
    """A layout of scales or zero points.

    From numbers that broadcast to `shape`, [outputs, blocks], to float32 as [panel][block][column].

    With a `dtype` of uint16 only their upper halves are kept, for numbers whose lower halves are zero.
    """

    shape: tuple[int, int]
    columns: int
    dtype: DType = F32

    def pack(self, numbers: Array) -> Array:
        floats = np.broadcast_to(numbers.astype(F32), self.shape)
        return _in_panels((floats.view(U32) >> 16).astype(U16) if self.dtype == U16 else floats, self.columns)


def _in_panels(rows: Array, columns: int) -> Array:
    if spare := -len(rows) % columns:
        rows = np.pad(rows, ((0, spare), (0, 0)))
    panels = rows.reshape(-1, columns, rows.shape[1]).transpose(0, 2, 1)
    packed = aligned_empty(panels.nbytes).view(panels.dtype)
    np.copyto(packed.reshape(panels.shape), panels)
    return packed
