"""From scalar expressions to vector instructions."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from strop.artifact.native import Status
from strop.backends.cpu.codegen.fixed_point import match_rescale, rescaled
from strop.backends.cpu.codegen.float16 import may_overflow, on_whole_vectors, quietly
from strop.backends.cpu.codegen.lanes import LANE, Lanes, lane
from strop.backends.cpu.codegen.narrowing import narrowed
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.tables import looked_up
from strop.backends.cpu.codegen.vector import INSTRUCTIONS, Vec
from strop.ir import expr
from strop.ir.expr import Expr
from strop.ir.index import Index, Var
from strop.ir.size import is_open, surely
from strop.ir.types import BOOL, F32, I32, I64
from strop.kernel.approximations import APPROXIMATIONS, NEAR, near_sine, rounded, shortened

_UNROLLED_TERMS = 9
_TERMS_PER_SUM = 512
"""Longer float sums are made of partial sums, which bounds their rounding error."""


class Lowering:
    """Evaluates expressions at one place in a phase.

    `bindings` gives the value of each index variable, and `given` that of each argument. A result has as many lanes
    as `lane` in the bindings, or one if it does not depend on it. With `along`, the lanes instead divide the last
    variable of a reduction, that many at a time.
    """

    def __init__(
        self,
        phase: Phase,
        bindings: Mapping[Var, Index] | None = None,
        given: Mapping[Expr, Vec] | None = None,
        along: int = 1,
    ) -> None:
        self.phase, self._bindings, self._along = phase, bindings or {}, along
        self._known = dict(given or {})
        self.lanes = Lanes(phase, self.value, self._bindings)

    def value(self, node: Expr) -> Vec:
        if node not in self._known:
            self._known[node] = self._lower(node)
        return self._known[node]

    def _lower(self, node: Expr) -> Vec:
        if "neon" in self.phase.target.features and (narrow := narrowed(self.phase, node, self.value)):
            return narrow
        if scaling := match_rescale(node):
            return rescaled(self.phase, scaling, self.value)
        if cheaper := (quietly if self.phase.watches_overflow else shortened)(node):
            return self.value(cheaper)
        match node.kind:
            case "const":
                return self.phase.constant(node.attribute, node.dtype)
            case "size":
                return self.phase.index(node.attribute)
            case "load":
                return self.lanes.read(node.attribute)
            case "holds":
                return self.lanes.holds(node.attribute)
            case "position":
                return self.lanes.vector(self.lanes.spread(node.attribute))
            case "reduce":
                return self._reduce(node, node.attribute.variables)
            case "select":
                condition = self.value(node.args[0])
                if condition.name in ("true", "false"):
                    return self.value(node.args[1 if condition.name == "true" else 2])
                return condition.select(self.value(node.args[1]), self.value(node.args[2]))
            case "sin" | "cos" if node.dtype == F32:
                return self._sine(node)
            case kind if (kind, node.dtype) in APPROXIMATIONS:
                return self.value(APPROXIMATIONS[kind, node.dtype](*node.args))
            case "floor" | "ceil" | "trunc" | "rint" if not self.phase.target.has_rounding:
                return self.value(rounded(node.kind, node.args[0]))
        first, *others = map(self.value, node.args)
        if self.phase.watches_overflow and may_overflow(node):
            if node.kind == "cast":
                return on_whole_vectors(lambda x: x.cast(node.dtype), first)
            return on_whole_vectors(functools.partial(self._primitive, node.kind), first, *others)
        match node.kind:
            case "cast":
                return first.cast(node.dtype)
            case "bitcast":
                return first.bitcast(node.dtype)
            case "lookup":
                return looked_up(self.phase, node.attribute, first)
            case "checked":
                return self._checked(first, node.attribute)
        return self._primitive(node.kind, first, *others)

    def _primitive(self, kind: str, a: Vec, *others: Vec) -> Vec:
        is_float = a.dtype.kind == "f"
        match kind:
            case "min" | "max":
                return self._extreme(kind, a, others[0])
            case "div" | "rem" if not is_float:
                return _divide(kind, *a.matched(others[0]))
            case "rem":
                return self._float_remainder(*a.matched(others[0]))
            case "shl" | "shr" if not others[0].is_literal:
                return a.binary(kind, others[0] & (8 * a.dtype.itemsize - 1))
            case "neg":
                return a.derive(f"fneg {a}") if is_float else a.matched(0)[1] - a
            case "abs":
                return a.function("fabs") if is_float else a if a.dtype.kind == "u" else a.max(a.matched(0)[1] - a)
            case "not":
                return a ^ (True if a.dtype == BOOL else -1)
            case "fma":
                return a.multiply_add(*others)
            case _ if kind in INSTRUCTIONS:
                return a.binary(kind, others[0])
        return a.function(kind, *others)

    def _sine(self, node: Expr) -> Vec:
        """Only a vector with a huge angle takes the slow way."""
        (x,) = node.args
        result, is_far = [self.value(near_sine(x, node.kind == "cos"))], self.value(abs(x) >= NEAR)
        with self.phase.when(is_far.any(), result):
            far = Lowering(self.phase, self._bindings, self._known).value(APPROXIMATIONS[node.kind, F32](x))
            result[0] = is_far.select(far, result[0])
        return result[0]

    def _extreme(self, kind: str, a: Vec, b: Vec) -> Vec:
        if a.dtype.kind != "f" or self.phase.target.architecture != "x86_64":
            return a.min(b) if kind == "min" else a.max(b)
        # x86's instructions give their second operand if either is NaN, so only the first needs a test.
        result = (b < a if kind == "min" else a < b).select(b, a)
        return result if b.is_literal and not b.name.startswith(("0x7FF8", "0xFFF8")) else b.equals(b).select(result, b)

    def _float_remainder(self, a: Vec, b: Vec) -> Vec:
        """C's fmod, by long division in binary. Each step takes off the divisor times a power of two, exactly."""
        bits, fraction = (I32, 23) if a.dtype == F32 else (I64, 52)
        size, divisor = a.function("fabs"), b.function("fabs")
        defined = (size < math.inf) & (divisor >= float(np.finfo(a.dtype).smallest_normal))
        rest = [defined.select(size, math.nan)]
        with self.phase.repeat(rest) as again:
            doublings = rest[0].bitcast(bits) - divisor.bitcast(bits) >> fraction
            multiple = (divisor.bitcast(bits) + (doublings << fraction)).bitcast(a.dtype)
            rest[0] = (rest[0] >= divisor).select(rest[0] - multiple, rest[0])
            again.append((defined & (rest[0] >= divisor)).any())
        return rest[0].function("copysign", a)

    def _checked(self, x: Vec, extent: int) -> Vec:
        inside = x.max(0).min(self.phase.index(extent - 1).cast(x.dtype) if is_open(extent) else extent - 1)
        with self.phase.when(inside.binary("ne", x).any()):
            self.phase.report(Status.INDEX_OUT_OF_RANGE)
        return inside.cast(I32)

    def _within(self, variable: Var, index: Index) -> "Lowering":
        return Lowering(self.phase, {**self._bindings, variable: index}, self._known, self._along)

    def _reduce(self, node: Expr, variables: Sequence[Var]) -> Vec:
        if not variables:
            return self.value(node.args[0])
        variable, inner = variables[0], variables[1:]
        if inner or self._along == 1:
            return self._terms(node, variable, Index(), variable.extent, 1, inner)
        if is_open(variable.extent):
            count, combine = variable.extent // self._along, functools.partial(self._primitive, node.attribute.combine)
            vectors = self._terms(node, variable, lane(self._along), count, self._along, ()).splat(self._along)
            if (left := variable.extent % self._along) == 0:
                return vectors.across(combine)
            rest = self._terms(node, variable, Index((), count * self._along), left, 1, ())
            return combine(vectors.across(combine), rest)
        width = min(self._along, 1 << variable.extent.bit_length() - 1)
        start, total = 0, None
        while start < variable.extent:  # whole vectors, then one of each narrower power of two
            if count := (variable.extent - start) // width:
                part = self._terms(node, variable, lane(width) + start, count, width, ()).splat(width)
                total = part if total is None else self._primitive(node.attribute.combine, total, part)
                start += count * width
            assert total is not None
            if width > 1 and start < variable.extent:
                width //= 2
                total = self._primitive(node.attribute.combine, total.lanes(0, width), total.lanes(width, width))
        assert total is not None
        return total.across(functools.partial(self._primitive, node.attribute.combine))

    def _terms(self, node: Expr, variable: Var, start: Index, count: int, step: int, inner: Sequence[Var]) -> Vec:
        """Combine the terms at `start + i * step` for each i below `count`."""
        combine = functools.partial(self._primitive, node.attribute.combine)

        def term(i: Index | int) -> Vec:
            return self._within(variable, start + i * step)._reduce(node, inner)

        if is_open(count):
            return self._open_terms(node, term, count, step, self.phase.constant(0), 2 * (node.dtype.kind == "f"))
        if surely(count * math.prod(v.extent for v in inner) <= _UNROLLED_TERMS):
            return functools.reduce(combine, map(term, range(count)))
        size = 1
        while node.dtype.kind == "f" and count >= 2 * size * _TERMS_PER_SUM:
            size *= _TERMS_PER_SUM

        def block(i: Index | int, terms: int) -> Vec:
            return self._terms(node, variable, start + i * (size * step), terms, step, inner)

        blocks, rest = divmod(count, size)
        width = step * self._output_lanes()
        total = [self.value(expr.identity(node.attribute.combine, node.dtype)).splat(width)]
        with self.phase.loop(blocks, total) as i:
            total[0] = combine(total[0], block(i, size) if size > 1 else term(i))
        return combine(total[0], block(blocks, rest)) if rest else total[0]

    def _open_terms(
        self, node: Expr, term: Callable[[Index], Vec], count: int, step: int, first: Vec, level: int
    ) -> Vec:
        """Combine the terms from `first` that make one block of this level, which holds blocks of the level below."""
        phase, size = self.phase, _TERMS_PER_SUM**level
        stop = (
            phase.index(count)
            if level == 2 or node.dtype.kind != "f"
            else (first + size * _TERMS_PER_SUM).min(phase.index(count))
        )
        total = [self.value(expr.identity(node.attribute.combine, node.dtype)).splat(step * self._output_lanes())]
        with phase.loop_between(first // size, (stop + (size - 1)) // size, count, total) as i:
            part = self._open_terms(node, term, count, step, phase.index(i * size), level - 1) if level else term(i)
            total[0] = self._primitive(node.attribute.combine, total[0], part)
        return total[0]

    def _output_lanes(self) -> int:
        atoms = itertools.chain.from_iterable(index.atoms() for index in self._bindings.values())
        return max((atom.extent for atom in atoms if isinstance(atom, Var) and atom.name == LANE), default=1)


def _divide(kind: str, a: Vec, b: Vec) -> Vec:
    """Integer division that never traps: by zero it gives zero, and by -1 it wraps."""
    zero, one = a.matched(0, 1)[1:]
    if b.is_literal and b.name.rstrip(")").split()[-1] not in ("0", "-1"):
        return a.binary(kind, b)
    by_zero = b.equals(0)
    by_minus_one = b.equals(-1) if a.dtype.kind == "i" else by_zero
    result = a.binary(kind, (by_zero | by_minus_one).select(one, b))
    return result if kind == "rem" else by_zero.select(zero, by_minus_one.select(zero - a, result))
