"""Random numbers. The operators here are never computed ahead nor merged, and draw afresh at every run."""

import math
import secrets
import threading
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.op import Op
from strop.ir.size import ceil_div
from strop.ir.types import F32, F64, I64, U32, Array, TensorType

_advancing = threading.Lock()


@dataclass(eq=False)
class Stream:
    """A place in the sequence of random blocks that a 128-bit `seed` defines. With no seed, no draw ever repeats.

    The generator is Philox 4x32-10, as in LiteRT. A model keeps one stream for each random layer, so that the layer
    goes on where it stopped when it is bound again, as in a loop or for other shapes.
    """

    seed: int | None = None
    position: int = 0

    def words(self, count: int, reserved: int = 0) -> Array:
        """The next uint32 words, four from each block. The stream moves on by at least `reserved` blocks."""
        blocks = ceil_div(count, 4)
        with _advancing:
            first, self.position = self.position, self.position + max(blocks, reserved)
        seed = secrets.randbits(128) if self.seed is None else self.seed
        return _philox(seed, np.arange(first, first + blocks, dtype=np.uint64)).ravel()[:count]


@dataclass(frozen=True)
class Noise(Op):
    """float32 or float64 numbers: standard normal, or uniform in [0, 1)."""

    pure = False

    type: TensorType
    normal: bool
    stream: Stream

    def infer(self, *inputs: TensorType) -> TensorType:
        require(self.type.dtype in (F32, F64), f"random numbers are float32 or float64, not {self.type.dtype}")
        return self.type

    def evaluate(self, *inputs: Array) -> Array:
        dtype, size = self.type.dtype, self.type.size
        words = self.stream.words((size + size % 2) * dtype.itemsize // 4)
        numbers = _uniform_float32(words) if dtype == F32 else _uniform_float64(words)
        return (_box_muller(numbers) if self.normal else numbers)[:size].reshape(self.type.shape)


@dataclass(frozen=True)
class Multinomial(Op):
    """For each row of logits, `samples` int64 classes drawn by their softmax. A logit that is not finite never wins."""

    pure = False

    samples: int
    stream: Stream

    def infer(self, *inputs: TensorType) -> TensorType:
        (logits,) = inputs
        fits = logits.dtype.kind == "f" and len(logits.shape) == 2 and logits.shape[1] > 0
        require(fits, f"it takes a float matrix with a column for each class, not {logits}")
        require(self.samples >= 0, f"it cannot draw {self.samples} samples")
        return TensorType(I64, (logits.shape[0], self.samples))

    def evaluate(self, *inputs: Array) -> Array:
        logits, batch = inputs[0].astype(F64), len(inputs[0])
        finite = np.isfinite(logits)
        greatest = logits.max(axis=1, keepdims=True, initial=-math.inf, where=finite)
        bounds = np.cumsum(np.where(finite, np.exp(logits - greatest), 0), axis=1)
        reserved = batch * ceil_div(self.samples, 4) * 2048  # LiteRT skips as many, so later runs agree with it too
        shares = _uniform_float64(self.stream.words(2 * batch * self.samples, reserved)).reshape(batch, self.samples)
        found = [np.searchsorted(row, drawn * row[-1], "right") for row, drawn in zip(bounds, shares, strict=True)]
        return np.array(found, I64).reshape(shares.shape)


def _philox(seed: int, blocks: Array) -> Array:
    """A row of four words for each block number. The seed's low half is the key, and its high half ends the counter."""
    mask = 2**32 - 1
    key0, key1, high0, high1 = (seed >> bits & mask for bits in (0, 32, 64, 96))
    counter = [blocks & mask, blocks >> 32, np.full_like(blocks, high0), np.full_like(blocks, high1)]
    for _ in range(10):
        left, right = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [right >> 32 ^ counter[1] ^ key0, right & mask, left >> 32 ^ counter[3] ^ key1, left & mask]
        key0, key1 = key0 + 0x9E3779B9 & mask, key1 + 0xBB67AE85 & mask
    return np.stack(counter, axis=1).astype(U32)


def _uniform_float32(words: Array) -> Array:
    return np.asarray((words & 2**23 - 1).astype(F32) / 2**23)


def _uniform_float64(words: Array) -> Array:
    return np.asarray(((words[::2] & 2**20 - 1) * 2.0**32 + words[1::2]) / 2**52)


def _box_muller(uniform: Array) -> Array:
    """Each pair of uniform numbers as a pair of normal ones."""
    radius, angle = np.sqrt(-2 * np.log(np.maximum(uniform[::2], 1e-7))), 2 * math.pi * uniform[1::2]
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).ravel()
