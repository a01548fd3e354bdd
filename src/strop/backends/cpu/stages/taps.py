"""How a depthwise stage multiplies: a tap at a time in float32, or a column of up to four byte taps at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from strop.backends.cpu.codegen.dot import DOTS
from strop.backends.cpu.codegen.vector import Vec, in_pieces
from strop.backends.cpu.stages.convolution import Convolution, Encoding
from strop.backends.cpu.target import Target
from strop.ir import expr
from strop.ir.types import F32, I8, I32, I64, U8, Array


class Taps(ABC):
    """The window's rows are taken `depth` at a time, each with `terms` vectors of weights for every column.

    `padding` is the encoded value of an input outside the image.
    """

    encoding: Encoding
    padding: int = 0
    depth: int = 1
    terms: int = 1

    @abstractmethod
    def weights(self) -> Array:
        """[rows / depth][column][term][channel] as [tap][channel], then a last row that the sums start from."""

    @abstractmethod
    def joined(self, rows: Sequence[Vec]) -> Vec:
        """One column of up to `depth` rows."""

    @abstractmethod
    def accumulate(self, total: Vec, x: Vec, weight: Vec) -> Vec: ...

    def late_bias(self) -> Array | None:
        """The bias, if the sums could not start from it."""
        return None


class FloatTaps(Taps):
    """For integers too, whose sums `Convolution.is_depthwise` has shown to be exact in float32."""

    def __init__(self, conv: Convolution) -> None:
        self._conv, self.encoding = conv, Encoding(F32, conv.op.zero_point)

    def weights(self) -> Array:
        conv = self._conv
        start = conv.bias * (self.late_bias() is None)
        return np.vstack([conv.weight_data.reshape(conv.outputs, -1).T, start]).astype(F32)

    def joined(self, rows: Sequence[Vec]) -> Vec:
        return rows[0]

    def accumulate(self, total: Vec, x: Vec, weight: Vec) -> Vec:
        return x.multiply_add(weight, total)

    def late_bias(self) -> Array | None:
        return None if self._conv.is_float or self._conv.total.bounds[1] < 2**24 else self._conv.bias


class ByteTaps(Taps):
    """Each input is one byte in a lane of its own. Weights that do not fit int8 are the sum of two that do."""

    depth = 4

    def __init__(self, conv: Convolution, target: Target) -> None:
        self._conv, self._target = conv, target
        self._dot = DOTS["vpdpbusd" if target.dot == "vpdpbusd" else "sdot"]
        shift = int(expr.limits(conv.input.dtype)[0] - expr.limits(self._dot.activations)[0])
        self.encoding = Encoding(I32, shift, low_byte=self._dot.activations == I8)
        self._offset = conv.op.zero_point - shift
        self.padding = self._offset & 0xFF
        self.terms = 1 if conv.weight_range[0] >= -128 and conv.weight_range[1] <= 127 else 2

    def weights(self) -> Array:
        conv, whole = self._conv, self._conv.weight_data[..., 0].astype(I32)
        terms = np.stack([whole.clip(-128, 127), whole - whole.clip(-128, 127)][: self.terms], -1).astype(I8)
        terms = np.pad(terms, ((0, 0), (0, -whole.shape[1] % self.depth), (0, 0), (0, 0)))
        words = terms.reshape(conv.outputs, -1, self.depth, *terms.shape[2:]).transpose(1, 3, 4, 0, 2)
        start = (conv.bias - self._offset * whole.sum((1, 2), I64)).astype(I32)
        return np.vstack([np.ascontiguousarray(words).view(I32).reshape(-1, conv.outputs), start])

    def joined(self, rows: Sequence[Vec]) -> Vec:
        word = rows[0]
        for place, row in enumerate(rows[1:], 1):
            word = word | row << 8 * place
        return word

    def accumulate(self, total: Vec, x: Vec, weight: Vec) -> Vec:
        width = min(max(1 << (total.width - 1).bit_length(), 4), self._target.lanes)
        return in_pieces(width, lambda t, a, b: self._dot.apply(t, a.bitcast(U8), b.bitcast(I8)), total, x, weight)


def taps_for(conv: Convolution, target: Target) -> Taps:
    has_byte_dot = DOTS[target.dot].activations.itemsize == 1
    if has_byte_dot and conv.input.dtype.itemsize == 1 and 3 <= conv.window.size[0] <= 8:
        low, high = conv.weight_range
        if low >= -256 and high <= 254:
            return ByteTaps(conv, target)
    return FloatTaps(conv)
