"""Reductions over whole axes and over sliding windows. Each keeps its input's type: widen integers before a sum."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from strop.errors import require
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, unflatten, variable
from strop.ir.types import Array, TensorType
from strop.ops.base import Reader, Reduction
from strop.ops.window import Window

Combine: TypeAlias = Literal["add", "mul", "min", "max"]
UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _check_type(combine: Combine, x: TensorType) -> None:
    require(x.dtype.kind in ("iufb" if combine in ("min", "max") else "iuf"), f"cannot {combine} elements of {x}")


@dataclass(frozen=True)
class Reduce(Reduction):
    """Combines the elements along `axes` (ascending), which keep a size of 1."""

    combine: Combine
    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        _check_type(self.combine, x)
        kept = tuple(axis for axis in range(len(x.shape)) if axis in self.axes)
        require(kept == self.axes, f"{list(self.axes)} are not distinct, ascending axes of {x}")
        return TensorType(x.dtype, tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)))

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        start = expr.identity(self.combine, x.dtype).attribute
        working = np.float64 if x.dtype.kind == "f" else x.dtype
        combined = UFUNCS[self.combine].reduce(x, self.axes, working, keepdims=True, initial=start)
        return np.asarray(combined, x.dtype)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        (x,) = inputs
        source, over = list(index), []
        for _, run in itertools.groupby(enumerate(self.axes), lambda pair: pair[1] - pair[0]):
            adjacent = [axis for _, axis in run]
            span = slice(adjacent[0], adjacent[-1] + 1)
            over.append(variable(f"along{span.start}", math.prod(x.shape[span])))
            source[span] = unflatten(over[-1], x.shape[span])
        return expr.reduce(self.combine, tuple(over), x.at(source))


@dataclass(frozen=True)
class Pool(Reduction):
    """Combines each channel of [batch, *spatial, channels] over a sliding window. Padding takes no part."""

    combine: Combine
    window: Window

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        _check_type(self.combine, x)
        spatial = self.window.output_shape(x)
        return TensorType(x.dtype, (x.shape[0], *spatial, x.shape[-1]))

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        window, neutral = self.window.trimmed(TensorType.of(x)), expr.identity(self.combine, x.dtype).attribute
        total = x.astype(np.float64) if x.dtype.kind == "f" and self.combine == "add" else x
        for axis in range(len(window.size)):
            taps = window.along(axis).taps(total, neutral)
            total = functools.reduce(UFUNCS[self.combine], (seen for _, seen in taps))
        return total.astype(x.dtype, copy=False)

    def element(self, index: tuple[Index, ...], *inputs: Reader) -> Expr:
        (x,) = inputs
        taps, source, guards = self.window.trimmed(x.type).reach(index[1:-1], x.shape[1:-1])
        seen = x.at((index[0], *source, index[-1]), guards)
        neutral = expr.identity(self.combine, x.type.dtype)
        return expr.reduce(self.combine, taps, expr.where(expr.holds(guards), seen, neutral))
