"""Operators that draw random numbers."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from strop.errors import require
from strop.importers.onnx.body import Operation
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.tensors import element_type
from strop.ir.graph import Value
from strop.ir.types import F32, I32, I64, DType, TensorType
from strop.ops.arithmetic import Add, GreaterEqual, Minimum, Mul
from strop.ops.noise import Multinomial, Stream, random_numbers

_streams: WeakKeyDictionary[Operation, Stream] = WeakKeyDictionary()


def _stream(b: NodeBuilder, seed: float | None) -> Stream:
    """The node's own stream, which goes on when the node is lowered again, in a loop or for other shapes."""
    return _streams.setdefault(b.operation, Stream(None if seed is None else int(np.float32(seed).view(np.uint32))))


def _noise(
    b: NodeBuilder, like: Value | None, shape: Sequence[int], code: int, seed: float | None, normal: bool
) -> tuple[Value, DType]:
    dtype = element_type(code) if code else b.plain(like).dtype if like else F32
    require(dtype.kind == "f", f"random numbers are floats, not {dtype}")
    type_ = TensorType(np.promote_types(dtype, F32), like.shape if like else tuple(shape))
    return random_numbers(b, type_, normal, _stream(b, seed)), dtype


@lowers("RandomNormal", "RandomNormalLike", raw=True)
def random_normal(
    b: NodeBuilder,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Value:
    noise, to = _noise(b, like, shape, dtype, seed, normal=True)
    return b.cast(b.add(Add(), b.add(Mul(), noise, scale), mean), to)


@lowers("RandomUniform", "RandomUniformLike", raw=True)
def random_uniform(
    b: NodeBuilder,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Value:
    noise, to = _noise(b, like, shape, dtype, seed, normal=False)
    spread = b.add(Add(), b.add(Mul(), noise, high - low), low)
    if low < high:  # rounding must not reach `high`
        spread = b.add(Minimum(), spread, float(np.nextafter(to.type(high), to.type(low))))
    return b.cast(spread, to)


@lowers("Bernoulli", raw=True)
def bernoulli(b: NodeBuilder, chances: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """The input is the chance of a 0, as in the standard's function and so on ONNX Runtime, though not in its text."""
    to, chances = element_type(dtype) if dtype else b.plain(chances).dtype, b.widened(b.computable(chances))
    drawn = random_numbers(b, chances.type, False, _stream(b, seed))
    return b.cast(b.add(GreaterEqual(), drawn, chances), to)


@lowers("Multinomial")
def multinomial(
    b: NodeBuilder, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    to = b.choose("dtype", dtype, {6: I32, 7: I64})
    return b.cast(b.add(Multinomial(sample_size, _stream(b, seed)), logits), to)
