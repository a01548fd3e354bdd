"""Typed scalar expressions: the one description of arithmetic that NumPy, LLVM, OpenCL C and CUDA C all follow.

An expression's `kind` is a key of `primitives.MEANINGS`, or one of:

    const     `attribute` is a NumPy scalar
    argument  a value supplied from outside; `attribute` names it
    cast      C's conversion; a float that does not fit an integer type gives an unspecified value
    bitcast   the same bits in another type of that width
    rescale   `primitives.rescale`; `attribute` is the Rounding
    lookup    `attribute.values[args[0]]`, where `attribute` is a Table and the int32 index is clamped to it
    load      an element of a tensor; `attribute` is an Access
    position  an Index (the `attribute`) as an int32
    size      an open size (the `attribute`) as an int64
    holds     whether all the Guards (the `attribute`) hold
    checked   args[0] as an int32 in [0, attribute); a value outside is clamped and fails the run
    reduce    args[0] combined over loop variables; `attribute` is a Fold

Equal expressions are one object, so identity serves as equality and shared terms are computed once.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from strop.errors import InvalidModel, require
from strop.ir import primitives
from strop.ir.graph import Value
from strop.ir.index import Computed, Guards, Index, Var
from strop.ir.primitives import Rounding
from strop.ir.size import Size, bounds, maybe, surely
from strop.ir.types import BOOL, I32, I64, Array, DType

Operand: TypeAlias = "Expr | float"


@dataclass(frozen=True, eq=False)
class Table:
    """The constant, one-dimensional values of a lookup."""

    values: Array

    def __repr__(self) -> str:
        return f"Table({self.values.dtype}[{self.values.size}])"


@dataclass(frozen=True)
class Access:
    """A load.

    The element of `tensor` at row-major position `index`. Unless all `guards` hold, nothing is read: it is zero.

    If `opaque`, the tensor is a constant on whose values the code must not depend.
    """

    tensor: Value
    index: Index
    guards: Guards = ()
    opaque: bool = False

    @property
    def data(self) -> Array | None:
        """The tensor's values, if the code may depend on them."""
        return None if self.opaque else self.tensor.data


@dataclass(frozen=True)
class Fold:
    """A reduction. Combine with the primitive `combine` (add, mul, min or max) over `variables`, in any order."""

    combine: str
    variables: tuple[Var, ...]


@dataclass(frozen=True)
class Ranged:
    """The name of an integer argument that is known to lie in [low, high]."""

    name: Hashable
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Expr:
    """A node of a scalar expression.

    Build these with the functions below. `bounds` is an integer expression's inclusive range.
    """

    kind: str
    dtype: DType
    args: tuple["Expr", ...]
    attribute: Any
    bounds: tuple[float, float]

    def __add__(self, other: Operand) -> "Expr":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Expr":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> "Expr":
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> "Expr":
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> "Expr":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return apply("div", other, self)

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __invert__(self) -> "Expr":
        return apply("not", self)

    def __and__(self, other: Operand) -> "Expr":
        return apply("and", self, other)

    def __or__(self, other: Operand) -> "Expr":
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> "Expr":
        return apply("xor", self, other)

    def __lshift__(self, other: Operand) -> "Expr":
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> "Expr":
        return apply("shr", self, other)

    def __lt__(self, other: Operand) -> "Expr":
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> "Expr":
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> "Expr":
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> "Expr":
        return apply("le", other, self)

    def equals(self, other: Operand) -> "Expr":
        return apply("eq", self, other)

    def differs(self, other: Operand) -> "Expr":
        return apply("ne", self, other)

    def cast(self, dtype: DType) -> "Expr":
        if dtype == self.dtype:
            return self
        if self.kind == "cast" and _is_integer(self.dtype) and _fits(self.args[0], self.dtype):
            return self.args[0].cast(dtype)
        return _make("cast", dtype, (self,))

    def bitcast(self, dtype: DType) -> "Expr":
        return _make("bitcast", dtype, (self,))

    def indices(self) -> tuple[Index, ...]:
        """The index expressions that this node itself holds."""
        if self.kind == "load":
            return (self.attribute.index, *self.attribute.guards)
        return (self.attribute,) if self.kind == "position" else self.attribute if self.kind == "holds" else ()

    def walk(self) -> Iterator["Expr"]:
        """Every sub-expression once, those inside indices too, each after all that it uses."""
        seen: dict[Expr, None] = {}

        def visit(node: Expr) -> None:
            inner = [a.value for index in node.indices() for a in index.atoms() if isinstance(a, Computed)]
            for child in (*inner, *node.args):
                if child not in seen:
                    visit(child)
            seen[node] = None

        visit(self)
        return iter(seen)


_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_FLOAT_ONLY = {"floor", "ceil", "trunc", "rint", "sqrt", "fma", *primitives.TRANSCENDENTAL}
_BITWISE = {"and", "or", "xor", "not"}
_FOLDABLE = {*primitives.MEANINGS, "cast", "bitcast", "rescale", "lookup"}


def _make(kind: str, dtype: DType, args: tuple[Expr, ...] = (), attribute: Any = None) -> Expr:
    if kind in _FOLDABLE and all(arg.kind == "const" for arg in args):
        return const(_compute(kind, dtype, attribute, [np.asarray(arg.attribute) for arg in args]), dtype)
    key = (kind, dtype, args, attribute.tobytes() if kind == "const" else attribute)
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Expr(kind, dtype, args, attribute, _bounds(kind, dtype, args, attribute))
    return found


def _is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def limits(dtype: DType) -> tuple[float, float]:
    """The least and greatest values of a type."""
    if _is_integer(dtype):
        bits = 8 * dtype.itemsize
        return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return (0, 1) if dtype == BOOL else (-math.inf, math.inf)


def _fits(x: Expr, dtype: DType) -> bool:
    low, high = limits(dtype)
    return _is_integer(x.dtype) and low <= x.bounds[0] and x.bounds[1] <= high


def _bounds(kind: str, dtype: DType, args: tuple[Expr, ...], attribute: Any) -> tuple[float, float]:
    whole = limits(dtype)
    if not _is_integer(dtype):
        return whole
    ends: list[float]
    match kind, [arg.bounds for arg in args]:
        case "const", _:
            ends = [int(attribute)]
        case "cast", [a] if args[0].dtype.kind in "iub":
            ends = [*a]
        case "add", [a, b]:
            ends = [a[0] + b[0], a[1] + b[1]]
        case "sub", [a, b]:
            ends = [a[0] - b[1], a[1] - b[0]]
        case "mul", [a, b]:
            ends = [p * q for p in a for q in b]
        case "shl", [a, b] if 0 <= b[0] == b[1] < 64:
            ends = [p * 2 ** b[0] for p in a]
        case "min", [a, b]:
            ends = [*map(min, a, b)]
        case "max", [a, b]:
            ends = [*map(max, a, b)]
        case "select", [_, a, b]:
            ends = [*a, *b]
        case "lookup", _:
            ends = [int(attribute.values.min()), int(attribute.values.max())]
        case "argument", _ if isinstance(attribute, Ranged):
            ends = [attribute.low, attribute.high]
        case "load", _ if dtype == I32 and (data := attribute.data) is not None and data.size <= 2**16:
            ends = [int(data.min()), int(data.max()), *([0] if attribute.guards else [])]
        case "rescale", [x, multiplier, shift] if multiplier[0] >= 0 and shift[1] <= 30:
            reach = max(-x[0], x[1]) * 2.0 ** shift[1]
            ends = [-math.ceil(reach) - 1, math.ceil(reach) + 1]
        case "position", _:
            ends = [bounds(attribute.low)[0], bounds(attribute.high)[1]]
        case "size", _:
            ends = [*attribute.bounds]
        case _:
            return whole
    return (min(ends), max(ends)) if whole[0] <= min(ends) and max(ends) <= whole[1] else whole


def const(value: Any, dtype: DType) -> Expr:
    if isinstance(value, Size):
        return _make("size", I64, (), value).cast(dtype)
    try:
        with np.errstate(all="ignore"):
            return _make("const", dtype, (), dtype.type(value))
    except (OverflowError, ValueError):
        raise InvalidModel(f"the constant {value} does not fit {dtype}") from None


def argument(name: Hashable, dtype: DType) -> Expr:
    return _make("argument", dtype, (), name)


def _matched(kind: str, operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    dtypes = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Expr)))
    if len(dtypes) != 1:
        raise InvalidModel(f"'{kind}' needs operands of one type, not {' and '.join(map(str, dtypes))}")
    return tuple(x if isinstance(x, Expr) else const(x, dtypes[0]) for x in operands)


def apply(kind: str, *operands: Operand) -> Expr:
    """A primitive of `primitives.MEANINGS` on operands of one type; a Python number takes that type."""
    args = _matched(kind, operands)
    first, last, dtype = args[0], args[-1], args[0].dtype
    if kind in _FLOAT_ONLY:
        kinds = "f"
    elif kind in _BITWISE or kind in ("shl", "shr"):
        kinds = "iub" if kind in _BITWISE else "iu"
    else:
        kinds = "iufb" if kind in ("min", "max", *primitives.COMPARISONS) else "iufc"
    if dtype.kind not in kinds:
        raise InvalidModel(f"'{kind}' is not defined on {dtype}")
    if last.kind == "const":
        neutral = {"mul": 1, "div": 1, "sub": 0, "shl": 0, "shr": 0, "add": 0 if _is_integer(dtype) else None}
        if last.attribute == neutral.get(kind):
            return first
    if kind in ("min", "max") and (_is_integer(dtype) or last.kind == "const"):
        if first.bounds[1] <= (last.attribute if last.kind == "const" else last.bounds[0]) and kind == "min":
            return first
        if first.bounds[0] >= (last.attribute if last.kind == "const" else last.bounds[1]) and kind == "max":
            return first
    return _make(kind, BOOL if kind in primitives.COMPARISONS else dtype, args)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    require(condition.dtype == BOOL, f"a condition must be bool, not {condition.dtype}")
    a, b = _matched("select", (then, otherwise))
    if condition.kind == "const":
        return a if condition.attribute else b
    return _make("select", a.dtype, (condition, a, b))


def round_away(x: Expr) -> Expr:
    """Round a float to the nearest whole number, ties away from zero, as C's `round` does."""
    just_under_half = const(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x.dtype)
    return apply("trunc", x + where(x < 0, -just_under_half, just_under_half))


def rescale(x: Expr, multiplier: Operand, shift: Operand, rounding: Rounding) -> Expr:
    """`x * multiplier * 2**(shift - 31)` in int32; see `primitives.rescale`."""
    require(x.dtype == I32, f"fixed-point rescaling takes int32, not {x.dtype}")
    return _make("rescale", I32, _matched("rescale", (x, multiplier, shift)), rounding)


def lookup(table: Table, index: Expr) -> Expr:
    return _make("lookup", table.values.dtype, (clamp(index.cast(I32), 0, table.values.size - 1),), table)


def _open(guards: Guards) -> Guards | None:
    """The guards that may fail, or None if one always does."""
    if any(surely(guard.high < 0) for guard in guards):
        return None
    return tuple(dict.fromkeys(guard for guard in guards if maybe(guard.low < 0)))


def load(tensor: Value, index: Index, guards: Guards = (), opaque: bool = False) -> Expr:
    if (open_ := _open(guards)) is None or surely(index.high < 0) or surely(index.low >= tensor.type.size):
        return const(0, tensor.dtype)
    if tensor.data is not None and index.is_constant and not opaque:
        return where(holds(open_), const(tensor.data.flat[index.offset], tensor.dtype), 0)
    return _make("load", tensor.dtype, (), Access(tensor, index, open_, opaque))


def holds(guards: Guards) -> Expr:
    open_ = _open(guards)
    return _make("holds", BOOL, (), open_) if open_ else const(open_ is not None, BOOL)


def position(index: Index) -> Expr:
    return _make("position", I32, (), index) if index.terms else const(index.offset, I32)


def checked(x: Expr, extent: int) -> Index:
    """An integer that arrives at run time, as an index into an axis of `extent`."""
    if x.bounds[0] < 0 or maybe(x.bounds[1] >= extent):
        return Index(((Computed(_make("checked", I32, (x,), extent), extent), 1),))
    return trusted(x, extent)


def trusted(x: Expr, extent: int) -> Index:
    """An integer that is known to lie in [0, extent), as an index."""
    return Index((), int(x.attribute)) if x.kind == "const" else Index.of(Computed(x.cast(I32), extent))


def identity(combine: str, dtype: DType) -> Expr:
    """The value that `combine` leaves all others unchanged with."""
    low, high = limits(dtype)
    return const({"add": 0, "mul": 1, "min": high, "max": low}[combine], dtype)


def reduce(combine: str, over: tuple[Index, ...], body: Expr) -> Expr:
    """Combine `body` over the variables in `over`, each made by `index.variable`."""
    variables = tuple(atom for index in over for atom in index.atoms() if isinstance(atom, Var))
    return _make("reduce", body.dtype, (body,), Fold(combine, variables)) if variables else body


def _compute(kind: str, dtype: DType, attribute: Any, args: list[Array]) -> Array:
    with np.errstate(all="ignore"):
        match kind:
            case "const":
                return np.asarray(attribute)
            case "cast":
                return args[0].astype(dtype)
            case "bitcast":
                return args[0].view(dtype)
            case "rescale":
                return primitives.rescale(args[0], args[1], args[2], attribute)
            case "lookup":
                return np.asarray(attribute.values[args[0]])
        return np.asarray(primitives.MEANINGS[kind](*args))


def evaluate_step(node: Expr, operands: list[Array]) -> Array:
    """One arithmetic node, given the values of its operands."""
    return _compute(node.kind, node.dtype, node.attribute, operands)


def evaluate(root: Expr, arguments: dict[Expr, Array]) -> Array:
    """The NumPy value of an expression without loads, given arrays for its arguments; they broadcast."""
    values = dict(arguments)
    for node in root.walk():
        if node not in values:
            values[node] = _compute(node.kind, node.dtype, node.attribute, [values[arg] for arg in node.args])
    return values[root]
