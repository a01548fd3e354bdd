"""Typed values of LLVM IR, with Python's operators. A width of 1 is a scalar, which broadcasts."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from strop.backends.cpu.target import Target
from strop.ir.types import BOOL, F16, F32, F64, I32, Array, DType


class Writer(Protocol):
    """Where instructions go."""

    target: Target

    def compute(self, instruction: str) -> str:
        """Append an instruction without side effects, unless it is at hand already. Returns its name."""

    def perform(self, instruction: str) -> str:
        """Append an instruction, and return its name."""

    def declare(self, declaration: str) -> None: ...


@functools.cache
def element_type(dtype: DType) -> str:
    return {BOOL: "i1", F16: "half", F32: "float", F64: "double"}.get(dtype) or f"i{8 * dtype.itemsize}"


@functools.cache
def vector_type(dtype: DType, width: int) -> str:
    return element_type(dtype) if width == 1 else f"<{width} x {element_type(dtype)}>"


def literal(value: float, dtype: DType) -> str:
    if dtype.kind == "f":
        return f"0x{int(np.float64(dtype.type(value)).view(np.uint64)):016X}"
    return str(bool(value)).lower() if dtype == BOOL else str(int(value))


Operand: TypeAlias = "Vec | float"

# The instruction for (floats, signed integers, unsigned integers).
_ARITHMETIC = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
}
_COMPARISONS = {
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
INSTRUCTIONS = _ARITHMETIC | _COMPARISONS


@dataclass(slots=True, eq=False)
class Vec:
    """A scalar or a vector in the function that is being written."""

    writer: Writer
    name: str
    dtype: DType
    width: int = 1
    is_literal: bool = False

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.width)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        element = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else element_type(self.dtype)
        return element if self.width == 1 else f"v{self.width}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def derive(self, instruction: str, dtype: DType | None = None, width: int | None = None) -> "Vec":
        """The result of an instruction, by default of this value's type."""
        result = self.dtype if dtype is None else dtype
        return Vec(self.writer, self.writer.compute(instruction), result, width or self.width)

    def call(self, intrinsic: str, *args: "Vec | str") -> "Vec":
        """Call an intrinsic whose result has this value's type."""
        types = ", ".join(arg.type if isinstance(arg, Vec) else arg.rpartition(" ")[0] for arg in args)
        self.writer.declare(f"declare {self.type} @llvm.{intrinsic}({types})")
        return self.derive(f"call {self.type} @llvm.{intrinsic}({', '.join(map(str, args))})")

    def function(self, name: str, *others: Operand) -> "Vec":
        """Call an intrinsic that is overloaded on one type."""
        args = self.matched(*others)
        return args[0].call(f"{name}.{args[0].suffix}", *args)

    def matched(self, *others: Operand) -> list["Vec"]:
        """This value and `others` at one width."""
        values = [self, *(x if isinstance(x, Vec) else constant(self.writer, x, self.dtype) for x in others)]
        width = max(value.width for value in values)
        return [value.splat(width) for value in values]

    def binary(self, kind: str, other: Operand) -> "Vec":
        a, b = (self, other) if isinstance(other, Vec) and other.width == self.width else self.matched(other)
        instruction = INSTRUCTIONS[kind]["fiub".index(a.dtype.kind) - (a.dtype == BOOL)]
        return a.derive(f"{instruction} {a}, {b.name}", BOOL if kind in _COMPARISONS else None)

    def __add__(self, other: Operand) -> "Vec":
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> "Vec":
        return self.binary("sub", other)

    def __mul__(self, other: Operand) -> "Vec":
        return self.binary("mul", other)

    def __floordiv__(self, other: Operand) -> "Vec":
        return self.binary("div", other)

    def __lshift__(self, other: Operand) -> "Vec":
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> "Vec":
        return self.binary("shr", other)

    def __and__(self, other: Operand) -> "Vec":
        return self.binary("and", other)

    def __or__(self, other: Operand) -> "Vec":
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> "Vec":
        return self.binary("xor", other)

    def __lt__(self, other: Operand) -> "Vec":
        return self.binary("lt", other)

    def __le__(self, other: Operand) -> "Vec":
        return self.binary("le", other)

    def __ge__(self, other: Operand) -> "Vec":
        return self.matched(other)[1].binary("le", self)

    def equals(self, other: Operand) -> "Vec":
        return self.binary("eq", other)

    def min(self, other: Operand) -> "Vec":
        if self.dtype == F64:  # LLVM's own aborts on 32-bit Arm
            return ((self < other) | self.binary("ne", self)).select(self, other)
        return self.function({"f": "minimum", "i": "smin"}.get(self.dtype.kind, "umin"), other)

    def max(self, other: Operand) -> "Vec":
        if self.dtype == F64:
            return ((self >= other) | self.binary("ne", self)).select(self, other)
        return self.function({"f": "maximum", "i": "smax"}.get(self.dtype.kind, "umax"), other)

    def multiply_add(self, factor: Operand, addend: Operand) -> "Vec":
        """`self * factor + addend`; for floats, fused where the processor can."""
        return self.function("fmuladd", factor, addend) if self.dtype.kind == "f" else self * factor + addend

    def any(self) -> "Vec":
        """Whether any of these conditions holds."""
        if self.width == 1:
            return self
        bits = self.writer.compute(f"bitcast {self} to i{self.width}")
        return self.derive(f"icmp ne i{self.width} {bits}, 0", width=1)

    def across(self, combine: Callable[["Vec", "Vec"], "Vec"]) -> "Vec":
        """Combine the lanes into one."""
        if self.width == 1:
            return self
        half = self.width // 2
        folded = combine(self.lanes(0, half), self.lanes(half, half)).across(combine)
        return combine(folded, self.lanes(self.width - 1, 1)) if self.width % 2 else folded

    def select(self, then: "Vec", otherwise: Operand) -> "Vec":
        a, b = (value.splat(max(value.width, self.width)) for value in then.matched(otherwise))
        return a.derive(f"select {self}, {a}, {b}")

    def cast(self, dtype: DType) -> "Vec":
        """C's conversion. A float that does not fit an integer type gives an unspecified value."""
        source, signed = self.dtype, self.dtype.kind == "i"
        if dtype == BOOL and source != BOOL:
            return self.binary("ne", 0)
        if element_type(dtype) == element_type(source):
            return Vec(self.writer, self.name, dtype, self.width, self.is_literal)
        if source.kind == dtype.kind == "f":
            return self._convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
        if source.kind == "f":
            wide = dtype if dtype.itemsize >= 4 else I32
            whole = self._convert("fptosi" if wide.kind == "i" else "fptoui", wide)
            return whole.derive(f"freeze {whole}").cast(dtype)
        if dtype.kind == "f":
            return self._convert("sitofp" if signed else "uitofp", dtype)
        narrows = dtype.itemsize < source.itemsize
        return self._convert("trunc" if narrows else "sext" if signed else "zext", dtype)

    def bitcast(self, dtype: DType) -> "Vec":
        """The same bits as elements of another type, and so perhaps another width."""
        if element_type(dtype) == element_type(self.dtype):
            return self.cast(dtype)
        return self._convert("bitcast", dtype, self.width * self.dtype.itemsize // dtype.itemsize)

    def _convert(self, how: str, dtype: DType, width: int | None = None) -> "Vec":
        whole = 1 << (self.width - 1).bit_length()
        if whole > self.width and how.endswith(("tofp", "tosi", "toui")) and self.writer.target.architecture == "arm":
            return self.lanes(0, whole)._convert(how, dtype).lanes(0, self.width)  # LLVM aborts at some other widths
        return self.derive(f"{how} {self} to {vector_type(dtype, width or self.width)}", dtype, width)

    def splat(self, width: int) -> "Vec":
        if width == self.width:
            return self
        assert self.width == 1, "only a scalar can be spread"
        if self.is_literal:
            return Vec(self.writer, f"splat ({self})", self.dtype, width, True)
        return self.shuffle([0] * width)

    def shuffle(self, lanes: Sequence[int], other: "Vec | None" = None) -> "Vec":
        """The given lanes of this value followed by `other`. A lane of -1 is unspecified."""
        if list(lanes) == list(range(self.width)):
            return self
        if self.width == 1:
            wide = vector_type(self.dtype, 2)
            pair = self.derive(f"insertelement {wide} poison, {self}, i32 0", width=2)
            return (pair.derive(f"insertelement {pair}, {other}, i32 1") if other else pair).shuffle(lanes)
        if len(lanes) == 1:
            source = self if other is None or lanes[0] < self.width else other
            return self.derive(f"extractelement {source}, i32 {lanes[0] % self.width}", width=1)
        mask = ", ".join(f"i32 {lane}" if lane >= 0 else "i32 poison" for lane in lanes)
        second = other or f"{self.type} poison"
        return self.derive(f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>", width=len(lanes))

    def lanes(self, start: int, count: int) -> "Vec":
        """`count` lanes from `start`; those past the end are unspecified."""
        return self.shuffle([lane if lane < self.width else -1 for lane in range(start, start + count)])


def constant(writer: Writer, value: float | Array, dtype: DType) -> Vec:
    """A scalar, or a vector with the elements of an array."""
    if isinstance(value, np.ndarray) and value.size > 1:
        elements = ", ".join(f"{element_type(dtype)} {literal(x, dtype)}" for x in value.tolist())
        return Vec(writer, f"<{elements}>", dtype, value.size, True)
    return Vec(writer, literal(value.item() if isinstance(value, np.ndarray) else value, dtype), dtype, 1, True)


def concatenate(parts: Sequence[Vec]) -> Vec:
    if len(parts) == 1:
        return parts[0]
    half = 1 << (len(parts) - 1).bit_length() - 1
    a, b = concatenate(parts[:half]), concatenate(parts[half:])
    width = max(a.width, b.width)
    return a.lanes(0, width).shuffle([*range(a.width), *range(width, width + b.width)], b.lanes(0, width))


def in_pieces(width: int, function: Callable[..., Vec], *args: Vec) -> Vec:
    """Apply `function`, which takes and gives vectors of exactly `width`, to vectors of any width."""
    total = args[0].width
    pieces = [function(*(arg.lanes(start, width) for arg in args)) for start in range(0, total, width)]
    return concatenate(pieces).lanes(0, total)
