"""Convolutions and matrix products as one problem: batches of [rows, length] times [length, columns].

A convolution's rows are its output pixels, and its batches are its groups. Operands are read as 32-bit words: one
number, two float16 values or four bytes.
"""

import copy
import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strop.backends.gpu.families.depthwise import Taps
from strop.backends.gpu.render.kernel import KernelWriter
from strop.backends.gpu.render.storage import Storage
from strop.backends.gpu.render.writer import known_factor
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.graph import Value
from strop.ir.index import Guards, Index, flatten, unflatten, within
from strop.ir.size import is_open, surely, typical
from strop.ir.types import F16, F32, I8, I32, U8, U32, Array, DType
from strop.kernel.fusion import Group
from strop.ops.builder import constant
from strop.ops.contraction import Conv

ONES = 0x01010101
_SIGN_BITS = 0x80808080


@dataclass(frozen=True)
class Store:
    """Consecutive results, and where they go if `guards` hold."""

    position: Index
    values: list[Expr]
    guards: Guards


class Product:
    """The sizes and types of one group's product.

    With bytes, the sum of `(x - zero_point) * weight` is taken as signed dot products and then corrected.
    Unsigned inputs have their top bit flipped, and weights that do not fit int8 have `centre` taken off.
    """

    def __init__(self, group: Group, storage: Storage, fp16: bool) -> None:
        assert group.anchor is not None
        self.group, self.anchor = group, group.anchor
        self.left, self.right = self.anchor.inputs
        self.conv = self.anchor.op if isinstance(self.anchor.op, Conv) else None
        shape = self.anchor.output.shape
        if self.conv:
            self.batches, self.rows, self.length = (
                self.conv.groups,
                math.prod(shape[:3]),
                math.prod(self.right.shape[1:]),
            )
            self.columns, self.run = shape[3] // self.batches, self.right.shape[3]
        else:
            self.batches, self.rows, self.columns = math.prod(shape[:-2]), shape[-2], shape[-1]
            self.length = self.run = self.left.shape[-1]
        self.open_length = is_open(self.length)
        self.dtype = F32 if self.anchor.output.dtype.kind == "f" else I32
        self.weights = self.right.data if self.conv else None
        self.stored = None if group.computes(self.left) else group.storage.get(self.left, self.left)
        self.stored_dtype = storage.dtype(self.stored) if self.stored else None
        reductions = [node for node in group.nodes if node is not self.anchor and isinstance(node.op, Conv)]
        self.taps = sum(math.prod(node.inputs[1].shape[1:]) for node in reductions)
        """Of a depthwise convolution that computes the left operand; zero without one."""
        self.halves = self.weights is not None and (self.weights.dtype == F16 or (fp16 and self.dtype == F32))
        self.bytes, self.centre = False, 0
        if self.weights is not None and self.left.dtype in (I8, U8):
            low, high = int(self.weights.min()), int(self.weights.max())
            self.bytes, self.centre = high - low <= 255, max(high - 127, 0) + min(low + 128, 0)
            self.centre *= self.bytes

    @functools.cached_property
    def typical(self) -> "Product":
        """The same with a typical value for each open size, to choose schedules by."""
        usual = copy.copy(self)
        sizes = (self.batches, self.rows, self.columns, self.length)
        usual.batches, usual.rows, usual.columns, usual.length = map(typical, sizes)
        return usual

    @property
    def padded(self) -> bool:
        return self.conv is not None and any(amount != 0 for pad in self.conv.window.pads for amount in pad)

    def reads_words(self, per_word: int, words: int = 1) -> bool:
        """Whether each `words` words of the left operand lie in memory, aligned, as they are needed."""
        fits = self.stored_dtype is not None and self.stored_dtype.itemsize * per_word == 4
        return fits and self.conv is not None and known_factor(self.run) % (per_word * words) == 0

    @property
    def packed_dtype(self) -> DType:
        return I8 if self.bytes else F16 if self.halves else self.right.dtype

    def packed_weights(self, columns: int, length: int) -> Array:
        """[batches, columns, length], padded with zeros to those sizes."""
        assert self.weights is not None
        packed = np.zeros((self.batches, columns, length), self.packed_dtype)
        weights = self.weights.reshape(self.batches, self.columns, self.length)
        packed[:, : self.columns, : self.length] = weights.astype(I32) - self.centre if self.centre else weights
        return packed


class Operands:
    """A product's operands and results inside one kernel, which sums over `words` words of `per_word` elements."""

    def __init__(self, product: Product, kernel: KernelWriter, batch: Index, per_word: int, words: int) -> None:
        self.product, self.kernel, self.batch, self.per_word = product, kernel, batch, per_word
        direct = per_word > 1 and product.stored is not None and product.reads_words(per_word)
        self.words = kernel.words(product.stored) if direct and product.stored else None
        self._zero_point = product.conv.zero_point if product.conv else 0
        self._pixels: dict[Index, tuple[Index, ...]] = {}
        self._offsets: Value | None = None
        self.depthwise: Taps | None = None
        """Computes the left operand, if that is a depthwise convolution in the same kernel."""
        if product.bytes and (zero_point := self._zero_point - 128 * (product.left.dtype == U8)):
            assert product.weights is not None
            sums = product.weights.reshape(-1, product.length).sum(1, dtype=np.int64)
            sums += product.centre * (words * per_word - product.length)
            self._offsets = constant((sums * -zero_point).astype(I32))

    def row(self, row: Index) -> Index:
        """A row that may lie past the end, as one to read from."""
        product, inside = self.product, self.kernel.clamped(row, self.product.rows)
        if product.conv and not self._pointwise():
            self._pixels[inside] = tuple(map(self.kernel.opaque, unflatten(inside, product.anchor.output.shape[:3])))
        return inside

    def _pointwise(self) -> bool:
        product = self.product
        same = product.left.shape[:3] == product.anchor.output.shape[:3] and not product.padded
        return same and product.run == product.length and product.stored is not None

    def _locate(self, row: Index, at: Index, per_word: int) -> tuple[tuple[Index, ...], Guards]:
        """Where word `at` of a row lies in the convolution's input, whose last axis is counted in words."""
        product = self.product
        assert product.conv is not None
        window, run = product.conv.window, product.run // per_word
        image, *pixel = self._pixels[row]
        *taps, channel = unflatten(at, (*window.size, run))
        axes = zip(pixel, taps, window.strides, window.dilations, window.pads, strict=True)
        y, x = (i * stride + tap * dilation - pad[0] for i, tap, stride, dilation, pad in axes)
        guards = (*within(y, product.left.shape[1]), *within(x, product.left.shape[2]))
        return (image, y, x, self.batch * run + channel), guards

    def position(self, row: Index, at: Index, per_word: int) -> tuple[Index, Guards]:
        """The same as a position in the stored input, with the guards for its lying there."""
        product = self.product
        tail, depth = within(at, product.length // per_word), product.left.shape[3] // per_word
        if self._pointwise():
            return row * depth + self.batch * (product.run // per_word) + at, tail
        index, guards = self._locate(row, at, per_word)
        return flatten(index, (*product.left.shape[:3], depth)), (*tail, *guards)

    def _element(self, row: Index, at: Index) -> Expr:
        """An element of the left operand, or the zero point where there is none."""
        product, guards = self.product, within(at, self.product.length)
        if product.conv is None:
            value = product.group.read(product.left, self._broadcast(product.left, row, at), guards)
        elif product.stored is not None:
            position, guards = self.position(row, at, 1)
            value = expr.load(product.stored, position, guards)
        elif self.depthwise:
            pixel, channel = self._pixels[row], self.kernel.clamped(at // 8, product.length // 8) * 8 + at % 8
            value = self.depthwise.result(pixel, pixel[1:], at if not guards else channel)
        else:
            index, inside = self._locate(row, at, 1)
            guards += inside
            value = product.group.read(product.left, index, guards)
        already_zero = product.stored is not None and not self._zero_point
        return value if already_zero else expr.where(expr.holds(guards), value, self._zero_point)

    def _broadcast(self, operand: Value, *last: Index) -> list[Index]:
        outer = unflatten(self.batch, self.product.anchor.output.shape[:-2])
        index = (*outer[len(outer) + 2 - operand.rank :], *last)
        return [i if size != 1 else Index() for i, size in zip(index, operand.shape, strict=True)]

    def left_words(self, wanted: Sequence[tuple[Index, Index]]) -> list[Expr]:
        """The left operand's word at each (row, word)."""
        if self.per_word == 1:
            return [self._element(row, at).cast(self.product.dtype) - self._zero_point for row, at in wanted]
        if self.words is not None:
            padding = (self._zero_point & 0xFF) * ONES
            places = (self.position(row, at, self.per_word) for row, at in wanted)
            loads = ((expr.load(self.words, *place), expr.holds(place[1])) for place in places)
            return [self.signed(expr.where(inside, word, padding) if padding else word) for word, inside in loads]
        lanes = [[self._element(row, at * self.per_word + i) for i in range(self.per_word)] for row, at in wanted]
        if self.per_word == 2:
            self.kernel.preload(element for pair in lanes for element in pair)
            return [self.kernel.to_halves(low.cast(F32), high.cast(F32)) for low, high in lanes]
        shifted = ([byte.cast(U8).cast(U32) << 8 * i for i, byte in enumerate(word)] for word in lanes)
        return [self.signed(functools.reduce(operator.or_, parts)) for parts in shifted]

    def signed(self, word: Expr) -> Expr:
        return word ^ _SIGN_BITS if self.product.left.dtype == U8 else word

    def right_element(self, at: Index, column: Index) -> Expr:
        """An element of a right operand that is not constant, or zero past its ends."""
        product = self.product
        guards = (*within(at, product.length), *within(column, product.columns))
        if product.conv:
            index = [self.batch * product.columns + column, *unflatten(at, product.right.shape[1:])]
        else:
            index = self._broadcast(product.right, at, column)
        value = product.group.read(product.right, index, guards)
        return expr.where(expr.holds(guards), value, 0).cast(product.dtype)

    def centred(self, total: Expr, row_sum: Expr | None) -> Expr:
        """A sum of products, with what taking `centre` off the weights left out of it."""
        return total if row_sum is None else total + row_sum * self.product.centre

    def stores(self, row: Index, column: Index, sums: Sequence[Expr], guards: Guards = ()) -> list[Store]:
        """The group's outputs from the sums of consecutive columns; `column` is a multiple of their number."""
        product, kernel = self.product, self.kernel
        shape, width = product.anchor.output.shape, math.gcd(len(sums), known_factor(product.columns))
        inside, stores = kernel.clamped(row, product.rows), []
        for at in range(0, len(sums), width):
            if surely((column + at).low >= product.columns):
                break
            first = kernel.clamped((column + at) // width, product.columns // width) * width
            channel = self.batch * product.columns + first
            if product.conv:
                position = inside * shape[3] + channel
            else:
                position = (self.batch * product.rows + inside) * product.columns + first
            values, (*outer, last) = [], unflatten(position, shape)
            for lane, total in enumerate(sums[at : at + width]):
                whole = total + expr.load(self._offsets, channel + lane) if self._offsets else total
                values.append(product.group.epilogue((*outer, last + lane), whole.cast(product.anchor.output.dtype)))
            stores.append(
                Store(position, values, (*guards, *within(row, product.rows), *within(column + at, product.columns)))
            )
        return stores
