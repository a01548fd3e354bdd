"""The discrete Fourier transform, on real numbers or on pairs of real and imaginary parts, and its frames."""

from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.expr import Expr
from strop.ir.index import Index
from strop.ir.op import Op
from strop.ir.types import Array, TensorType
from strop.ops.base import Movement, Reader


@dataclass(frozen=True)
class Fourier(Op):
    """Along `axis`, cut or padded to `length`. The last axis, of size 1 or 2, holds the parts of each number.

    A `one_sided` transform gives half the spectrum; its inverse takes that, and gives a real signal.
    """

    axis: int
    length: int
    inverse: bool = False
    one_sided: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        fits = 0 <= self.axis < len(x.shape) - 1 and 1 <= x.shape[-1] <= 2 and x.dtype.kind == "f"
        require(fits and self.length > 0, f"{x} has no Fourier transform of length {self.length} along {self.axis}")
        size = self.length // 2 + 1 if self.one_sided and not self.inverse else self.length
        parts = 1 if self.one_sided and self.inverse else 2
        return TensorType(x.dtype, (*x.shape[: self.axis], size, *x.shape[self.axis + 1 : -1], parts))

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
        if self.inverse and self.one_sided:
            return np.fft.irfft(signal, self.length, self.axis)[..., None].astype(x.dtype)
        result = (np.fft.ifft if self.inverse else np.fft.fft)(signal, self.length, self.axis)
        if self.one_sided:
            result = result.take(np.arange(self.length // 2 + 1), self.axis)
        return np.stack((result.real, result.imag), -1).astype(x.dtype)


@dataclass(frozen=True)
class Frames(Movement):
    """Cuts [batch, samples, parts] into [batch, frames, size, parts], with a frame every `hop` samples."""

    size: int
    hop: int

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        fits = len(x.shape) == 3 and 0 < self.size <= x.shape[1] and self.hop > 0
        require(fits, f"frames of {self.size}, every {self.hop}, do not fit {x}")
        return TensorType(x.dtype, (x.shape[0], (x.shape[1] - self.size) // self.hop + 1, self.size, x.shape[2]))

    def evaluate(self, *inputs: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(inputs[0], self.size, 1)[:, :: self.hop].swapaxes(2, 3)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        entry, frame, sample, part = index
        return inputs[0].at((entry, frame * self.hop + sample, part))
