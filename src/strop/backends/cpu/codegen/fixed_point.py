"""Exact fixed-point rescaling in few instructions, by what is known about its constants and its result.

Below, m is the multiplier and s the right shift. Rounding twice is `(x*m + 2**30) >> 31`, then a shift by s with ties
away from zero. For x >= 0 those merge into `(x*m + 2**30 + 2**(30+s)) >> (31+s)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.vector import Vec, in_pieces
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.primitives import Rounding
from strop.ir.types import F32, I32, I64, Array, DType

Lower: TypeAlias = Callable[[Expr], Vec]


@dataclass(frozen=True)
class Scaling:
    """A fixed-point rescaling: `max(rescale + offset, floor)`."""

    rescale: Expr
    offset: int = 0
    floor: int | None = None

    @property
    def needs_sign(self) -> bool:
        """Whether the rounding of negative values can be seen in the result."""
        hidden = self.floor is not None and self.floor >= self.offset
        return self.rescale.attribute is Rounding.TWICE and self.rescale.args[0].bounds[0] < 0 and not hidden


def match_rescale(node: Expr) -> Scaling | None:
    offset, floor = 0, None
    if node.kind == "max" and node.dtype == I32 and node.args[1].kind == "const":
        node, floor = node.args[0], int(node.args[1].attribute)
    if node.kind == "add" and node.dtype == I32 and node.args[1].kind == "const":
        node, offset = node.args[0], int(node.args[1].attribute)
    return Scaling(node, offset, floor) if node.kind == "rescale" else None


def shifted(x: Expr, by: int) -> Expr:
    """`x + by` in int32, with the constant moved inside clamps, where it merges with a zero point."""
    x = x.cast(I32)
    if by and x.kind in ("min", "max", "add") and x.args[1].kind == "const" and _reach(x.args[0]) < 2**31 - 2**20:
        inner, constant = x.args[0], int(x.args[1].attribute)
        if abs(constant) < 2**19 and abs(by) < 2**19:
            return (
                shifted(inner, by + constant)
                if x.kind == "add"
                else expr.apply(x.kind, shifted(inner, by), constant + by)
            )
    return x + by


def _reach(x: Expr) -> float:
    return max(-x.bounds[0], x.bounds[1])


class _Constants:
    """Values derived from a rescaling's constant multipliers and shifts, read at the index where those are."""

    def __init__(self, phase: Phase, lower: Lower, multiplier: Expr, shift: Expr) -> None:
        self._phase, self._lower = phase, lower
        loads = [part.attribute for part in (multiplier, shift) if part.kind == "load"]
        self.access, self._key = next(iter(loads), None), tuple(access.tensor for access in loads)
        arrays = [p.attribute.tensor.data if p.kind == "load" else p.attribute for p in (multiplier, shift)]
        self.known = (
            {multiplier.kind, shift.kind} <= {"const", "load"}
            and len({(access.index, access.guards, access.tensor.type.size) for access in loads}) <= 1
            and all(array is not None for array in arrays)
        )
        if self.known:
            self._key += tuple(int(array) for array in arrays if not array.shape)
            self.m, shifts = np.broadcast_arrays(*(np.ravel(array).astype(I64) for array in arrays))
            self.s = np.where(self.m == 0, 1, -shifts)

    def __call__(self, name: str, values: Array, dtype: DType = I32) -> Vec:
        if self.access is None or (values == values[0]).all():
            return self._phase.constant(values[0], dtype)
        table = self._phase.table((self._key, name), lambda: values.astype(dtype))
        return self._lower(expr.load(table, self.access.index, self.access.guards))


def rescaled_reach(phase: Phase, rescale: Expr, lower: Lower) -> float:
    """A bound on the magnitude of a rescaled value."""
    source, multiplier, shift = rescale.args
    constants = _Constants(phase, lower, multiplier, shift)
    if not constants.known or constants.s.min() < 0:
        return _reach(rescale)
    ratios = constants.m * 2.0 ** (-31 - constants.s)
    for (total, channel), reaches in phase.reaches.items():
        by_channel = constants.access and constants.access.index == channel and ratios.size == reaches.size
        if total is source and (by_channel or ratios.size == 1):
            return float((reaches * ratios).max()) + 2
    return _reach(source) * float(ratios.max()) + 2


def rescaled(phase: Phase, scaling: Scaling, lower: Lower, bare: bool = False) -> Vec:
    """If `bare`, the caller adds the offset and applies the floor."""
    if bare:
        scaling = Scaling(scaling.rescale, 0, None if scaling.floor is None else scaling.floor - scaling.offset)
    source, multiplier, shift = scaling.rescale.args
    x, constants = lower(source), _Constants(phase, lower, multiplier, shift)
    twice = scaling.rescale.attribute is Rounding.TWICE
    if not constants.known:
        result = _in_general(x, lower(multiplier), lower(shift), twice) + scaling.offset
    elif phase.machine.fast_math and phase.target.has_rounding and _reach(scaling.rescale) < 2**30:
        result = _in_floats(phase, x, constants) + scaling.offset
    elif "neon" in phase.target.features and twice and x.width >= 4:
        result = _on_neon(x, constants, scaling) + scaling.offset
    elif not scaling.needs_sign and constants.s.min() >= 1:
        result = _merged(phase, x, constants, scaling)
    elif _reach(source) * 2.0 ** max(-constants.s.min(), 0) < 2**29 - 2**20 and constants.s.max() <= 29:
        result = _from_quadruple(phase, x, constants, scaling)
    else:
        result = _in_general(x, lower(multiplier), lower(shift), twice) + scaling.offset
    return result if bare or scaling.floor is None else result.max(scaling.floor)


def _in_general(x: Vec, multiplier: Vec, shift: Vec, twice: bool) -> Vec:
    one, zero = x.cast(I64).matched(1, 0)[1:]
    if not twice:
        total = (zero + 31 - shift.cast(I64)) & 63
        return ((x.cast(I64) * multiplier.cast(I64) + ((one << total) >> 1)) >> total).cast(I32)
    high = ((x << (shift.max(0) & 31)).cast(I64) * multiplier.cast(I64) + 2**30) >> 31
    right = (zero - shift.cast(I64)).max(0) & 63
    half = (one << right) >> 1
    return ((high + half - ((high < 0) & (zero < half)).cast(I64)) >> right).cast(I32)


def _in_floats(phase: Phase, x: Vec, constants: _Constants) -> Vec:
    """Within one step of the exact result."""
    product = x.cast(F32) * constants("scale", constants.m * 2.0 ** (-31 - constants.s), F32)
    if phase.target.lanes == 16 and product.width == 16:
        nearest = product.matched(0)[1].bitcast(I32)
        return nearest.call("x86.avx512.mask.cvtps2dq.512", product, nearest, "i16 -1", "i32 4")
    return product.function("rint").cast(I32)


def _on_neon(x: Vec, constants: _Constants, scaling: Scaling) -> Vec:
    s = constants.s
    if s.min() < 0:
        x = x << constants("left", np.maximum(-s, 0))
    high = in_pieces(
        4, lambda a, b: a.call("aarch64.neon.sqrdmulh.v4i32", a, b), *x.matched(constants("m", constants.m))
    )
    if s.max() <= 0:
        return high
    right = constants("minus right", -np.maximum(s, 0))
    if scaling.needs_sign:
        high = high + ((high if s.min() > 0 else high & right) >> 31)
    return in_pieces(4, lambda a, b: a.call("aarch64.neon.srshl.v4i32", a, b), *high.matched(right))


def _merged(phase: Phase, x: Vec, constants: _Constants, scaling: Scaling) -> Vec:
    """One addition and one shift, for s >= 1."""
    s, twice = constants.s, scaling.rescale.attribute is Rounding.TWICE
    folded = scaling.offset if abs(scaling.offset) << int(s.max()) < 2**30 else 0
    addend = twice * 2**30 + (1 << 30 + s) + (folded << 31 + s)
    high = _upper_half(phase, x, constants("m", constants.m), constants(f"addend {twice} {folded}", addend, I64))
    result = high >> constants("s - 1", s - 1)
    return result if folded == scaling.offset else result + scaling.offset


def _from_quadruple(phase: Phase, x: Vec, constants: _Constants, scaling: Scaling) -> Vec:
    """The upper half of `4 * x * m` is `x * m >> 30`, which keeps the one bit that the first rounding needs."""
    left, right = np.maximum(-constants.s, 0), np.maximum(constants.s, 0)
    if (constants.m == 2**30).all():
        doubled = x << constants("left", left) if left.any() else x
    else:
        doubled = _upper_half(phase, x << constants("left + 2", left + 2), constants("m", constants.m))
    second = (right > 0) * (scaling.rescale.attribute is Rounding.TWICE)
    folded = scaling.offset if abs(scaling.offset) << int(right.max()) < 2**27 else 0
    rounding = constants(f"rounding {second.any()} {folded}", second + (1 << right) + (folded << right + 1))
    total = doubled + rounding
    if scaling.needs_sign and second.any():
        total = (x < 0).select(total - constants("sign", 2 * second), total)
    result = total >> constants("right + 1", right + 1)
    return result if folded == scaling.offset else result + scaling.offset


def _upper_half(phase: Phase, x: Vec, m: Vec, addend: Vec | None = None) -> Vec:
    """`(x * m + addend) >> 32`."""
    width = max(x.width, m.width, addend.width if addend else 1)
    x, m = x.splat(width), m.splat(width)
    if phase.target.architecture != "x86_64" or width < 4:
        product = x.cast(I64) * m.cast(I64)
        return ((product + addend if addend else product) >> 32).cast(I32)
    piece = min(phase.target.lanes, 1 << (width - 1).bit_length())

    def product_of(x: Vec, m: Vec, addend: Vec | None = None) -> Vec:
        """x86 multiplies the even lanes, so the odd ones take a second turn."""
        halves = []
        for parity in (0, 1):
            a, b = (_even_lanes(v.shuffle([i | 1 for i in range(piece)]) if parity else v) for v in (x, m))
            total = a * b + addend.shuffle(range(parity, piece, 2)) if addend else a * b
            halves.append(total.bitcast(I32))
        return halves[0].shuffle([(i | 1) + piece * (i & 1) for i in range(piece)], halves[1])

    return in_pieces(piece, product_of, x, m, *([addend.splat(width)] if addend else []))


def _even_lanes(x: Vec) -> Vec:
    return (x.derive(f"freeze {x}").bitcast(I64) << 32) >> 32
