"""Stockham's fast Fourier transform, of as many signals at once as a vector has lanes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strop.backends.cpu.codegen.function import Pointer
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec
from strop.ir.index import Index
from strop.ir.types import Array, DType

_LARGEST_UNROLLED = 13


def radices(length: int) -> list[int]:
    """The factors of a length, a stage for each. With the even ones last, a real signal's last bin is exactly real."""
    primes, rest, factor = [], length, 2
    while factor * factor <= rest:
        if rest % factor:
            factor += 1
        else:
            primes.append(factor)
            rest //= factor
    primes += [rest] * (rest > 1)
    twos = primes.count(2)
    return primes[twos:] + [2] * (twos % 2) + [4] * (twos // 2)


@dataclass(frozen=True)
class _Complex:
    """A vector of complex numbers."""

    real: Vec
    imag: Vec

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "_Complex") -> "_Complex":
        minus_imag = other.imag.derive(f"fneg {other.imag}")
        real = self.real.multiply_add(other.real, self.imag * minus_imag)
        return _Complex(real, self.real.multiply_add(other.imag, self.imag * other.real))

    def scaled(self, factor: float) -> "_Complex":
        return _Complex(self.real * factor, self.imag * factor)

    def plus_and_minus_i_times(self, other: "_Complex") -> list["_Complex"]:
        plus = _Complex(self.real - other.imag, self.imag + other.real)
        return [plus, _Complex(self.real + other.imag, self.imag - other.real)]


class Transform:
    """The FFT of one length.

    Works on buffers of shape [length, 2, width]: the real and imaginary parts of `width` signals.
    """

    def __init__(self, phase: Phase, dtype: DType, length: int, width: int, inverse: bool) -> None:
        self._phase, self._length, self._width, self._sign = phase, length, width, 1 if inverse else -1
        self._roots = phase.pointer(phase.table("roots", lambda: _roots(length, self._sign).astype(dtype)))

    def emit(self, buffers: Sequence[Pointer]) -> int:
        """Transform the first of two buffers, without scaling. Returns the number of the one that has the result."""
        stride, stages = 1, radices(self._length)
        for number, radix in enumerate(stages):
            self._stage(buffers[number % 2], buffers[1 - number % 2], radix, stride)
            stride *= radix
        return len(stages) % 2

    def _stage(self, source: Pointer, target: Pointer, radix: int, stride: int) -> None:
        """Each of `stride` interleaved transforms becomes `radix` shorter ones."""
        phase, apart = self._phase, self._length // radix
        with phase.loop(apart // stride) as p, phase.loop(stride) as q:
            first, place = p * stride + q, p * stride * radix + q
            if radix <= _LARGEST_UNROLLED:
                points = [self._load(source, first + j * apart) for j in range(radix)]
                for k, value in enumerate(self._butterfly(points)):
                    is_turned = k and p.terms
                    self._store(
                        target, place + k * stride, value * self._root(p * (k * stride)) if is_turned else value
                    )
            else:
                with phase.loop(radix) as number:
                    twiddle = self._root(phase.bounded(phase.index(p * stride) * phase.index(number), self._length))
                    self._store(target, place + number * stride, self._bin(source, first, radix, number) * twiddle)

    def _bin(self, source: Pointer, first: Index, radix: int, number: Index) -> _Complex:
        """One output of a butterfly that is too large to unroll, by its definition."""
        phase, apart = self._phase, self._length // radix
        total = [phase.constant(0, source.dtype, self._width)] * 2
        with phase.loop(radix, total) as j:
            turn = phase.bounded(phase.index(j) * phase.index(number), radix * radix) % radix
            value = _Complex(*total) + self._load(source, first + j * apart) * self._root(turn * apart)
            total[:] = value.real, value.imag
        return _Complex(*total)

    def _butterfly(self, x: list[_Complex]) -> list[_Complex]:
        """The transform of 2, 4 or an odd number of points."""
        radix = len(x)
        if radix == 2:
            return [x[0] + x[1], x[0] - x[1]]
        if radix == 4:
            even, odd = x[0] + x[2], x[1] + x[3]
            first, third = (x[0] - x[2]).plus_and_minus_i_times(x[1] - x[3])[:: self._sign]
            return [even + odd, first, even - odd, third]
        half = range(1, radix // 2 + 1)
        sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
        results = [sum(sums, x[0])] * radix
        for k in half:
            angles = [self._sign * 2 * math.pi * j * k / radix for j in half]
            cosines = sum(map(_Complex.scaled, sums, map(math.cos, angles)), x[0])
            sines = functools.reduce(_Complex.__add__, map(_Complex.scaled, differences, map(math.sin, angles)))
            results[k], results[-k] = cosines.plus_and_minus_i_times(sines)
        return results

    def _root(self, power: Index) -> _Complex:
        return _Complex(*((self._roots + power * 2 + part).load() for part in (0, 1)))

    def _load(self, buffer: Pointer, point: Index) -> _Complex:
        return _Complex(*((buffer + (point * 2 + part) * self._width).load(self._width) for part in (0, 1)))

    def _store(self, buffer: Pointer, point: Index, value: _Complex) -> None:
        (buffer + point * 2 * self._width).store(value.real)
        (buffer + (point * 2 + 1) * self._width).store(value.imag)


def _roots(length: int, sign: int) -> Array:
    angles = sign * 2 * np.pi * np.arange(length) / length
    return np.stack((np.cos(angles), np.sin(angles)), 1)
