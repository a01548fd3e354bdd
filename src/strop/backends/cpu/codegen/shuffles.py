"""Transposition in registers."""

from collections.abc import Sequence

from strop.backends.cpu.codegen.vector import Vec


def transposed(rows: Sequence[Vec], size: int) -> list[Vec]:
    """The columns of up to `size` rows of up to `size` lanes, where `size` is a power of two.

    Each round swaps the off-diagonal blocks of one size, so most shuffles stay within 128 bits or move whole ones.
    """
    square = [rows[min(i, len(rows) - 1)].lanes(0, size) for i in range(size)]
    for block in (1 << level for level in range(size.bit_length() - 1)):
        upper = [i + size - block if i & block else i for i in range(size)]
        lower = [i + size if i & block else i + block for i in range(size)]
        for row in range(size):
            if not row & block:
                a, b = square[row], square[row + block]
                square[row], square[row + block] = a.shuffle(upper, b), a.shuffle(lower, b)
    return [column.lanes(0, len(rows)) for column in square[: rows[0].width]]
