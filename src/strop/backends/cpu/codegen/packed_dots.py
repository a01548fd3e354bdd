"""Multiplies bytes by weights of 2, 4 or 8 bits with Arm's dot products. `block_packing.py` has the weights' layout.

A *quad* is four neighbouring inputs. A vector of words holds `8 // bits` quads' weights for each of four columns.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from strop.backends.cpu.codegen.dot import DOTS
from strop.backends.cpu.codegen.function import Function, Pointer
from strop.backends.cpu.codegen.vector import Vec
from strop.ir.index import Index
from strop.ir.types import I8, I32, U8

Words: TypeAlias = Callable[[Index], list[Vec]]
"""Loads the word of this number, for each vector of columns."""


def accumulate_block(
    function: Function, sums: list[Vec], rows: Sequence[Pointer], load: Words, words: int, bits: int
) -> None:
    """Add the products of so many `words` to `sums`, which is [row][vector]."""
    takes_pairs = function.target.dot == "smmla" and len(rows) % 2 == words % 2 == 0
    (_by_smmla if takes_pairs else _by_sdot)(function, sums, rows, load, words, bits)


def _field(words: Vec, field: int, bits: int) -> Vec:
    return (words.bitcast(U8) >> bits * field & (1 << bits) - 1).cast(I8)


def _by_sdot(function: Function, sums: list[Vec], rows: Sequence[Pointer], load: Words, words: int, bits: int) -> None:
    """One load of a row gives up to four quads, and each product picks one of them."""
    fields = 8 // bits
    each = math.gcd(words, 4 // fields)
    loads = math.gcd(words // each, 2 if len(sums) <= 4 else 1)
    with function.loop(words // (each * loads), sums) as step:
        for first in ((step * loads + i) * each for i in range(loads)):
            quads = [(row + first * (4 * fields)).pinned(I32).load(each * fields) for row in rows]
            for word in range(each):
                loaded = load(first + word)
                for field in range(fields):
                    columns = [_field(vector, field, bits) for vector in loaded]
                    for i, (x, column) in enumerate(itertools.product(quads, columns)):
                        quad = x.shuffle([word * fields + field] * 4).bitcast(I8)
                        sums[i] = DOTS["sdot"].apply(sums[i], quad, column)
                function.settle(sums)


def _by_smmla(function: Function, sums: list[Vec], rows: Sequence[Pointer], load: Words, words: int, bits: int) -> None:
    """Each product is of two rows and two columns, over a quad from each of two words."""
    fields, vectors = 8 // bits, len(sums) // len(rows)
    pairs = [(top + v, top + vectors + v) for top in range(0, len(sums), 2 * vectors) for v in range(vectors)]
    squares = [half for upper, lower in pairs for half in _traded(sums[upper], sums[lower])]
    with function.loop(words // 2, squares) as step:
        quads = [(row + step * (8 * fields)).pinned(I32).load(2 * fields) for row in rows]
        both = zip(load(step * 2), load(step * 2 + 1), strict=True)
        zipped = [a.shuffle([c, 4 + c, c + 1, 5 + c], b) for a, b in both for c in (0, 2)]
        for field in range(fields):
            columns = [_field(vector, field, bits) for vector in zipped]
            lanes = range(field, 4 * fields, fields)
            inputs = [
                upper.shuffle(lanes, lower).bitcast(I8) for upper, lower in zip(quads[::2], quads[1::2], strict=True)
            ]
            for i, (x, column) in enumerate(itertools.product(inputs, columns)):
                squares[i] = DOTS["smmla"].apply(squares[i], x, column)
            function.settle(squares)
    for (upper, lower), left, right in zip(pairs, squares[::2], squares[1::2], strict=True):
        sums[upper], sums[lower] = _traded(left, right)


def _traded(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """From two rows of four sums to two squares of two by two, or back."""
    return a.shuffle([0, 1, 4, 5], b), a.shuffle([2, 3, 6, 7], b)
