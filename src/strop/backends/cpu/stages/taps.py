"""How a depthwise stage multiplies: in floats, by dot products over columns of bytes, or by NEON's long products."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from strop.backends.cpu.codegen.dot import DOTS
from strop.backends.cpu.codegen.float16 import on_whole_vectors
from strop.backends.cpu.codegen.function import Function
from strop.backends.cpu.codegen.paired import widening_product
from strop.backends.cpu.codegen.vector import Vec, in_pieces
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.target import Target
from strop.ir import expr
from strop.ir.types import F16, F32, I8, I16, I32, I64, U8, U32, Array, DType


class Taps(ABC):
    """How a depthwise stage multiplies its window.

    The window's rows are taken `depth` at a time, each with `terms` vectors of weights for every column.

    `padding` is the encoded value of an input outside the image.
    """

    encoding: Encoding
    padding: int = 0
    depth: int = 1
    terms: int = 1
    batch: int = 1
    """How many products `accumulate` takes at most."""

    @abstractmethod
    def weights(self) -> Array:
        """[rows / depth][column][term][channel] as [tap][channel]."""

    @abstractmethod
    def start(self) -> Array:
        """What each channel's sum starts from."""

    def joined(self, rows: Sequence[Vec]) -> Vec:
        """One column of up to `depth` rows."""
        return rows[0]

    def outside(self, function: Function, width: int) -> Vec:
        """A joined column of padding."""
        return function.constant(self.padding, self.encoding.dtype, width)

    @abstractmethod
    def accumulate(self, total: Vec, products: Sequence[tuple[Vec, Vec]]) -> Vec:
        """Each product is of a joined column and its weights."""

    def late_bias(self) -> Array | None:
        """The bias, if the sums could not start from it."""
        return None


class FloatTaps(Taps):
    """Products in float32. For integers too, whose sums `Convolution.is_depthwise` has shown to be exact in float32."""

    def __init__(self, conv: Convolution) -> None:
        self._conv, self.encoding = conv, Encoding(F16 if conv.input.dtype == F16 else F32, conv.op.zero_point)

    def weights(self) -> Array:
        return _by_tap(self._conv).astype(self.encoding.dtype)

    def start(self) -> Array:
        return (self._conv.bias * (self.late_bias() is None)).astype(self.encoding.dtype)

    def accumulate(self, total: Vec, products: Sequence[tuple[Vec, Vec]]) -> Vec:
        ((x, weight),) = products
        return on_whole_vectors(Vec.multiply_add, x, weight, total) if x.dtype == F16 else x.multiply_add(weight, total)

    def late_bias(self) -> Array | None:
        return None if self._conv.is_float or self._conv.total.bounds[1] < 2**24 else self._conv.bias


class IntegerTaps(Taps):
    """Products of integers.

    Inputs are multiplied as they are encoded, and the rest of their zero point goes into the bias.
    """

    def __init__(self, conv: Convolution, encoding: Encoding) -> None:
        self._conv, self.encoding, self.padding = conv, encoding, conv.op.zero_point - encoding.shift

    def start(self) -> Array:
        return np.asarray(self._conv.bias - self.padding * self._conv.weight_data.sum((1, 2, 3), I64)).astype(I32)


class ByteTaps(IntegerTaps):
    """A dot product takes a column's bytes from one lane. Weights that do not fit int8 are the sum of two that do.

    On x86 each input has a lane of its own, and shifts join them. On Arm they are bytes, which are interleaved.
    """

    depth = 4

    def __init__(self, conv: Convolution, target: Target) -> None:
        self._target, self._dot = target, DOTS["vpdpbusd" if target.dot == "vpdpbusd" else "sdot"]
        dtype = self._dot.activations
        super().__init__(conv, Encoding(I32 if dtype == U8 else I8, _shift_into(conv, dtype)))
        self.terms = 1 if conv.weight_range[0] >= -128 and conv.weight_range[1] <= 127 else 2

    def weights(self) -> Array:
        conv, whole = self._conv, self._conv.weight_data[..., 0].astype(I32)
        terms = np.stack([whole.clip(-128, 127), whole - whole.clip(-128, 127)][: self.terms], -1).astype(I8)
        terms = np.pad(terms, ((0, 0), (0, -whole.shape[1] % self.depth), (0, 0), (0, 0)))
        words = terms.reshape(conv.outputs, -1, self.depth, *terms.shape[2:]).transpose(1, 3, 4, 0, 2)
        return np.ascontiguousarray(words).view(I32).reshape(-1, conv.outputs)

    def joined(self, rows: Sequence[Vec]) -> Vec:
        if self.encoding.dtype == I8:  # a missing row has weights of zero, so any other stands in for it
            a, b, c, d = (*rows, *[rows[-1]] * (self.depth - len(rows)))
            return _interleaved(_interleaved(a, b, I16), _interleaved(c, d, I16), I32)
        word = rows[0]
        for place, row in enumerate(rows[1:], 1):
            word = word | row << 8 * place
        return word

    def outside(self, function: Function, width: int) -> Vec:
        return function.constant((self.padding & 0xFF) * 0x01010101, U32, width).cast(I32)

    def accumulate(self, total: Vec, products: Sequence[tuple[Vec, Vec]]) -> Vec:
        ((x, weight),), width = products, min(max(1 << (total.width - 1).bit_length(), 4), self._target.lanes)
        return in_pieces(width, lambda t, a, b: self._dot.apply(t, a.bitcast(U8), b.bitcast(I8)), total, x, weight)


class PairedTaps(IntegerTaps):
    """NEON adds two byte products in 16 bits before it widens them, which is exact if no weight is -128."""

    batch = 2

    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv, Encoding(I8, _shift_into(conv, I8)))

    def weights(self) -> Array:
        return _by_tap(self._conv).astype(I8)

    def accumulate(self, total: Vec, products: Sequence[tuple[Vec, Vec]]) -> Vec:
        first, *others = (in_pieces(8, widening_product, x, weight) for x, weight in products)
        return total + sum(others, first).cast(I32)


class WideningTaps(IntegerTaps):
    """NEON multiplies 16-bit integers into 32-bit sums, with no conversion to floats and back."""

    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv, Encoding(I16, conv.op.zero_point))

    def weights(self) -> Array:
        return _by_tap(self._conv).astype(I16)

    def accumulate(self, total: Vec, products: Sequence[tuple[Vec, Vec]]) -> Vec:
        ((x, weight),) = products
        return total + x.cast(I32) * weight.cast(I32)


def _by_tap(conv: Convolution) -> Array:
    return conv.weight_data.reshape(conv.outputs, -1).T


def _shift_into(conv: Convolution, dtype: DType) -> int:
    """What takes the input's bytes into the range of `dtype`."""
    return int(expr.limits(conv.input.dtype)[0] - expr.limits(dtype)[0])


def _interleaved(a: Vec, b: Vec, wide: DType) -> Vec:
    """Elements of twice the size, with those of `a` in their lower halves."""
    return a.shuffle([lane + side for lane in range(a.width) for side in (0, a.width)], b).bitcast(wide)


def taps_for(conv: Convolution, target: Target) -> Taps:
    if conv.is_float:
        return FloatTaps(conv)
    (low, high), of_bytes = conv.weight_range, conv.input.dtype.itemsize == 1
    has_byte_dot = target.dot in ("vpdpbusd", "sdot", "smmla")
    if has_byte_dot and of_bytes and 3 <= conv.window.size[0] <= 8 and low >= -256 and high <= 254:
        return ByteTaps(conv, target)
    if "neon" not in target.features:
        return FloatTaps(conv)
    return PairedTaps(conv) if of_bytes and high <= 127 and conv.weight_data.min() > -128 else WideningTaps(conv)
