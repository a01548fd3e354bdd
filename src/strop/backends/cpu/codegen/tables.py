"""Table lookups. A table of 256 bytes is held in registers where the processor can index them."""

import functools

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.lanes import gather
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, concatenate, in_pieces
from strop.ir.expr import Table
from strop.ir.types import BOOL, I8, I32, U8, Array


def looked_up(phase: Phase, table: Table, index: Vec) -> Vec:
    """`table.values[index]`, for int32 indices that lie within it."""
    values, features = table.values, phase.target.features
    holds_table = "avx512vbmi" in features or ("neon" in features and phase.target.architecture == "aarch64")
    if values.itemsize == 1 and values.size <= 256 and index.width >= 8 and holds_table:
        entries = phase.pointer(phase.table(table, lambda: np.resize(values.view(U8), 256)))
        width, function = (16, _neon) if "neon" in features else (64, _vbmi)
        registers = [(entries + start).load(width) for start in range(0, 256, width)]
        return in_pieces(width, lambda at: function(registers, at), index.cast(U8)).cast(values.dtype)
    if values.itemsize == 1 and values.size <= 256 and index.width >= 8 and "avx2" in features:
        blocks = phase.pointer(phase.table((table, "blocks"), lambda: _block_differences(values)))
        return in_pieces(16, lambda at: _avx2(blocks, at), index.cast(U8)).cast(values.dtype)
    # Gather instructions fetch at least 32 bits.
    wide = phase.table((table, "wide"), lambda: values.astype(I32) if values.itemsize < 4 else values)
    return gather(phase.pointer(wide), index, phase.constant(True, BOOL)).cast(values.dtype)


def _vbmi(registers: list[Vec], at: Vec) -> Vec:
    low, high = (at.call("x86.avx512.vpermi2var.qi.512", a, at, b) for a, b in (registers[:2], registers[2:]))
    return (at.cast(I8) < 0).select(high, low)


def _block_differences(values: Array) -> Array:
    """[8, 2, 16]: each half of the table in blocks of 16, each block xor the one before it."""
    blocks = np.resize(values.view(U8), (2, 8, 16))
    blocks[:, 1:] ^= blocks[:, :-1].copy()
    return np.ascontiguousarray(blocks.swapaxes(0, 1))


def _avx2(blocks: Pointer, at: Vec) -> Vec:
    """Each half of a register serves one half of the table.

    A byte shuffle gives zero for a negative index, so an index meets the blocks up to its own, whose xor is its entry.
    """
    left, found = concatenate([at, at ^ 128]).cast(I8), []
    for block in range(8):
        found.append(left.call("x86.avx2.pshuf.b", (blocks + 32 * block).load(32), left))
        left = left.function("ssub.sat", 16)
    both = functools.reduce(Vec.__xor__, found)
    return (both.lanes(0, 16) ^ both.lanes(16, 16)).cast(U8)


def _neon(registers: list[Vec], at: Vec) -> Vec:
    result = at.call("aarch64.neon.tbl4.v16i8", *registers[:4], at)
    for quarter in (1, 2, 3):
        part = registers[4 * quarter : 4 * quarter + 4]
        result = at.call("aarch64.neon.tbx4.v16i8", result, *part, at - 64 * quarter)
    return result
