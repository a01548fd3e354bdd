"""Random numbers. The operators with a stream are never computed ahead nor merged: they draw afresh at every run."""

import math
import secrets
import threading
from dataclasses import dataclass

import numpy as np

from strop.errors import require
from strop.ir.graph import Value
from strop.ir.op import Op
from strop.ir.size import ceil_div
from strop.ir.types import F32, F64, I32, I64, U32, U64, Array, TensorType
from strop.ir.verify import check_type
from strop.ops.arithmetic import Add, And, Mul
from strop.ops.builder import Builder
from strop.ops.counted import leading
from strop.ops.movement import Slice, range_of

ROUNDS, MULTIPLIERS, KEY_STEPS = 10, (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
"""Those of Philox."""
_advancing = threading.Lock()


@dataclass(eq=False)
class Stream:
    """A place in the sequence of random blocks that a 128-bit `seed` defines. With no seed, no draw ever repeats.

    The generator is Philox 4x32-10, as in LiteRT. A model keeps one stream for each random layer, so that the layer
    goes on where it stopped when it is bound again, as in a loop or for other shapes.
    """

    seed: int | None = None
    position: int = 0

    def reserve(self, blocks: int) -> Array:
        """Moves on by some blocks. Returns the first one's counter and then the key, as six uint32 words."""
        with _advancing:
            first, self.position = self.position, self.position + blocks
        seed = secrets.randbits(128) if self.seed is None else self.seed
        numbers = first, seed >> 64, seed
        return np.array([number >> bits & 2**32 - 1 for number in numbers for bits in (0, 32)], U32)

    def words(self, count: int, reserved: int = 0) -> Array:
        """The next uint32 words, four from each block. The stream moves on by at least `reserved` blocks."""
        blocks = ceil_div(count, 4)
        return RandomWords(blocks).evaluate(self.reserve(max(blocks, reserved)))[:count]


@dataclass(frozen=True)
class Reserve(Op):
    """`Stream.reserve`."""

    pure = False

    blocks: int
    stream: Stream

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(U32, (6,))

    def evaluate(self, *inputs: Array) -> Array:
        return self.stream.reserve(self.blocks)


@dataclass(frozen=True)
class RandomWords(Op):
    """Four uint32 words for each of some blocks, from the place that `Reserve` gives."""

    blocks: int

    def infer(self, *inputs: TensorType) -> TensorType:
        require(inputs == (TensorType(U32, (6,)),), "it takes a counter and a key")
        return TensorType(U32, (4 * self.blocks,))

    def evaluate(self, *inputs: Array) -> Array:
        low, high, high0, high1, key0, key1 = inputs[0].tolist()
        blocks, mask = np.arange(self.blocks, dtype=U64) + (high << 32 | low), 2**32 - 1
        counter = [blocks & mask, blocks >> 32, np.full_like(blocks, high0), np.full_like(blocks, high1)]
        for _ in range(ROUNDS):
            left, right = counter[0] * MULTIPLIERS[0], counter[2] * MULTIPLIERS[1]
            counter = [right >> 32 ^ counter[1] ^ key0, right & mask, left >> 32 ^ counter[3] ^ key1, left & mask]
            key0, key1 = key0 + KEY_STEPS[0] & mask, key1 + KEY_STEPS[1] & mask
        return np.stack(counter, axis=1).astype(U32).ravel()


class BoxMuller(Op):
    """Each pair of uniform numbers as a pair of standard normal ones.

    It has no formula, so that a seed gives the same bytes whatever the backends.
    """

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        (uniform,) = inputs
        radius, angle = np.sqrt(-2 * np.log(np.maximum(uniform[::2], 1e-7))), 2 * math.pi * uniform[1::2]
        return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).ravel()


def random_numbers(b: Builder, type_: TensorType, normal: bool, stream: Stream) -> Value:
    """float32 or float64 numbers: standard normal, or uniform in [0, 1)."""
    dtype = type_.dtype
    require(dtype in (F32, F64), f"random numbers are float32 or float64, not {dtype}")
    check_type(type_)
    blocks = ceil_div(type_.size, 16 // dtype.itemsize)
    words = b.add(RandomWords(blocks), b.add(Reserve(blocks, stream)))
    if dtype == F32:
        numbers = b.add(Mul(), b.cast(b.cast(b.add(And(), words, 2**23 - 1), I32), F32), 2.0**-23)
    else:
        high, low = (b.add(Slice((range_of(first, 2 * blocks, 2),)), words) for first in (0, 1))
        high = b.add(Mul(), b.cast(b.add(And(), high, 2**20 - 1), F64), 2.0**32)
        numbers = b.add(Mul(), b.add(Add(), high, b.cast(low, F64)), 2.0**-52)
    return b.reshape(leading(b, b.add(BoxMuller(), numbers) if normal else numbers, type_.size), type_.shape)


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
        logits[~np.isfinite(inputs[0])] = -math.inf
        logits -= logits.max(axis=1, keepdims=True, initial=np.finfo(F64).min)
        bounds = np.cumsum(np.exp(logits, out=logits), axis=1, out=logits)
        reserved = batch * ceil_div(self.samples, 4) * 2048  # LiteRT skips as many, so later runs agree with it too
        shares = _uniform_float64(self.stream.words(2 * batch * self.samples, reserved)).reshape(batch, self.samples)
        found = [np.searchsorted(row, drawn * row[-1], "right") for row, drawn in zip(bounds, shares, strict=True)]
        return np.array(found, I64).reshape(shares.shape)


def _uniform_float64(words: Array) -> Array:
    return np.asarray(((words[::2] & 2**20 - 1) * 2.0**32 + words[1::2]) / 2**52)
