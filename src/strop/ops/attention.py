"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from strop.errors import require
from strop.ir.equating import assume_shapes_equal
from strop.ir.graph import Value
from strop.ir.types import BOOL, I32, TensorType
from strop.ops.arithmetic import Add, Div, Equal, GreaterEqual, Less, LessEqual, Maximum, Mul, Select, Sub
from strop.ops.base import broadcast
from strop.ops.builder import Builder, constant
from strop.ops.composite import Composite
from strop.ops.contraction import MatMul
from strop.ops.functions import Exp, Tanh
from strop.ops.reduction import Reduce
from strop.ops.sequence import Iota

Extra: TypeAlias = Literal["bias", "mask", "starts", "lengths", "sinks"]
_Operand = TypeVar("_Operand")


@dataclass(frozen=True)
class Attention(Composite):
    """`softmax(scale * q @ k.T) @ v` for each head.

    The inputs are q [batch, heads, queries, depth], k [batch, groups, keys, depth], v [batch, groups, keys, width], and
    then those named in `extras`. Consecutive heads share a group. Keys and values include any past.

    A score is scaled, capped to `softcap * tanh(score / softcap)` if `softcap` is not zero, and then meets the extras:

    - `bias`, floats of rank 4 that broadcast to [batch, heads, queries, keys], is added.
    - `mask`, booleans of such a shape, replaces the score by `fill` where it is false.
    - `starts`, int32 [batch], is the position of the first query among the keys. Without it, the last query is at the
      last key. A query sees at most `behind` keys before its own position and `ahead` after it, so causal attention
      has `ahead=0`. A key that is not seen scores minus infinity.
    - `lengths`, int32 [batch], is the number of keys that may be seen.
    - `sinks`, floats [heads], is the score of one more key, whose value is zero.

    A query whose scores are all minus infinity gives zeros if the operator is `safe`, and otherwise NaN.
    """

    scale: float
    extras: tuple[Extra, ...] = ()
    behind: int | None = None
    ahead: int | None = None
    softcap: float = 0.0
    fill: float = -math.inf
    safe: bool = True

    def named(self, inputs: Sequence[_Operand]) -> dict[Extra, _Operand]:
        """The inputs after q, k and v, by name."""
        return dict(zip(self.extras, inputs[3:], strict=True))

    def given(self, q: Value, k: Value, v: Value, **extras: Value | None) -> tuple["Attention", tuple[Value, ...]]:
        """The operator for those of `extras` that are not None, and its inputs."""
        names: tuple[Extra, ...] = tuple(n for n in ("bias", "mask", "starts", "lengths", "sinks") if extras.get(n))
        return replace(self, extras=names), (q, k, v, *filter(None, map(extras.get, names)))

    def infer(self, *inputs: TensorType) -> TensorType:
        q, k, v = inputs[:3]
        fits = all(len(x.shape) == 4 and x.dtype == q.dtype for x in (q, k, v)) and q.dtype.kind == "f"
        fits = fits and assume_shapes_equal((*k.shape, k.shape[0]), (*v.shape[:3], q.shape[3], q.shape[0]))
        require(fits and k.shape[1] and not q.shape[1] % k.shape[1], f"queries {q}, keys {k} and values {v} do not fit")
        scores = (*q.shape[:3], k.shape[2])
        for name, x in self.named(inputs).items():
            if name in ("bias", "mask"):
                fits = len(x.shape) == 4 and assume_shapes_equal(broadcast(x.shape, scores), scores)
                fits = fits and x.dtype == (BOOL if name == "mask" else q.dtype)
            else:
                dtype, shape = (q.dtype, q.shape[1:2]) if name == "sinks" else (I32, q.shape[:1])
                fits = x.dtype == dtype and assume_shapes_equal(x.shape, shape)
            require(fits, f"the {name} {x} cannot apply to scores of the shape {list(scores)}")
        return TensorType(q.dtype, (*q.shape[:3], v.shape[3]))

    def macs(self, *inputs: TensorType) -> int:
        q, k, v = inputs[:3]
        return math.prod(q.shape[:3]) * k.shape[2] * (k.shape[3] + v.shape[3])

    def decompose(self, b: Builder, *inputs: Value) -> Value:
        powers, factor = self.weights(b, *inputs)
        return b.add(Mul(), _by_groups(b, powers, inputs[2]), factor)

    def scores(self, b: Builder, *inputs: Value) -> Value:
        """What the softmax is taken of: [batch, heads, queries, keys]."""
        (q, k), extras = inputs[:2], self.named(inputs)
        scores = b.add(Mul(), _by_groups(b, q, b.transpose(k, (0, 1, 3, 2))), self.scale)
        if self.softcap:
            scores = b.add(Mul(), b.add(Tanh(), b.add(Div(), scores, self.softcap)), self.softcap)
        if bias := extras.get("bias"):
            scores = b.add(Add(), scores, bias)
        if mask := extras.get("mask"):
            scores = b.add(Select(), mask, scores, self.fill)
        for seen in self._limits(b, q.shape[2], k.shape[2], extras):
            scores = b.add(Select(), seen, scores, -math.inf)
        return scores

    def weights(self, b: Builder, *inputs: Value) -> tuple[Value, Value]:
        """The softmax of the scores, as exponentials and a factor for each query."""
        scores, sinks = self.scores(b, *inputs), self.named(inputs).get("sinks")
        sinks = sinks and b.reshape(sinks, (sinks.shape[0], 1, 1))
        floor = sinks or constant(np.finfo(scores.dtype).min)
        greatest = b.add(Maximum(), b.add(Reduce("max", (3,)), scores), floor)
        powers = b.add(Exp(), b.add(Sub(), scores, greatest))
        total = b.add(Reduce("add", (3,)), powers)
        if sinks:
            total = b.add(Add(), total, b.add(Exp(), b.add(Sub(), sinks, greatest)))
        factor = b.add(Div(), 1, total)
        return powers, b.add(Select(), b.add(Equal(), total, 0), 0, factor) if self.safe else factor

    def _limits(self, b: Builder, queries: int, keys: int, extras: dict[Extra, Value]) -> list[Value]:
        """Conditions on positions, all of which a key meets if a query sees it."""

        def per_entry(x: Value) -> Value:
            return b.reshape(x, (x.shape[0], 1, 1, 1))

        limits = [b.add(Less(), b.add(Iota(keys)), per_entry(extras["lengths"]))] if "lengths" in extras else []
        if self.behind is None and self.ahead is None:
            return limits
        first = per_entry(extras["starts"]) if "starts" in extras else b.sizes(keys - queries, I32)
        distance = b.add(Sub(), b.add(Iota(keys)), b.add(Add(), b.reshape(b.add(Iota(queries)), (queries, 1)), first))
        if self.behind is not None:
            limits.append(b.add(GreaterEqual(), distance, -self.behind))
        if self.ahead is not None:
            limits.append(b.add(LessEqual(), distance, self.ahead))
        return limits


def _by_groups(b: Builder, x: Value, matrices: Value) -> Value:
    """Each head of `x` times its group's matrix. The heads of a group are stacked, so no matrix is repeated."""
    (batch, heads, rows, depth), groups = x.shape, matrices.shape[1]
    product = b.add(MatMul(), b.reshape(x, (batch, groups, heads // groups * rows, depth)), matrices)
    return b.reshape(product, (batch, heads, rows, matrices.shape[3]))
