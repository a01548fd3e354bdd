"""Writes the functions that C calls, as LLVM IR: the entry, and those that give sizes and shapes."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from strop.artifact.alignment import ALIGNMENT
from strop.artifact.native import INSTRUCTION_WORDS, Job, NativeCode, Opcode, Pool, Register, Status
from strop.backends.cpu.c.exported import Exported, Result
from strop.ir.size import Dim, Factor, terms_of
from strop.ir.types import Array, TensorType

Number: TypeAlias = int | str
"""An int64: a constant, or an operand in IR."""

DECLARATIONS = """
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""

_ON_CONSTANTS: dict[int, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.MULTIPLY: operator.mul,
    Opcode.DIVIDE: lambda a, b: a // b if b > 0 else 0,
    Opcode.MIN: min,
    Opcode.MAX: max,
}
_DERIVED = {"floor": Opcode.DIVIDE, "min": Opcode.MIN, "max": Opcode.MAX}
_FAILURES = {
    Status.FLOAT16_OVERFLOW: Result.FLOAT16_OVERFLOW,
    Status.INDEX_OUT_OF_RANGE: Result.INDEX_OUT_OF_RANGE,
    Status.ENDLESS_LOOP: Result.ENDLESS_LOOP,
    Status.BOX_TOO_LARGE: Result.BOX_TOO_LARGE,
}


class _Function:
    """A function whose first parameter is `dims`. It returns `refusal` if they break the signature, or overflow."""

    def __init__(self, model: Exported, refusal: str) -> None:
        self._lines: list[str] = []
        self._names = itertools.count()
        self._refusal = refusal
        self._known: dict[tuple[int, Number, Number], Number] = {}
        self._dims: dict[Dim, Number] = {}
        signature = model.signature
        for position, dim in enumerate(signature.dims):
            self._dims[dim] = self.load("%dims", position)
            self.require(f"ule i64 {self._dims[dim]}, {dim.maximum}")
        equal = signature.assumptions.equal
        for factor, size in reversed(equal.items()):  # as `Signature` does
            if isinstance(factor, Dim):
                self._dims.setdefault(factor, self.size(size))
        for factor, size in equal.items():
            self.require(f"eq i64 {self._factor(factor)}, {self.size(size)}")
        for margin in signature.assumptions.margins:
            self.require(f"sge i64 {self.size(margin)}, 0")
        for type_ in (*signature.types, *model.outputs):
            self.require_addressable(self.size(type_.nbytes))

    def text(self, declaration: str) -> str:
        return "\n".join([f"define {declaration} nounwind uwtable {{", *self._lines, "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def name(self) -> str:
        return f"v{next(self._names)}"

    def compute(self, instruction: str) -> str:
        self.write(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def return_if(self, condition: str, result: str) -> None:
        leave, stay = self.name(), self.name()
        self.write(f"br i1 {condition}, label %{leave}, label %{stay}\n{leave}:\nret {result}\n{stay}:")

    def require(self, comparison: str, refusal: str = "") -> None:
        self.return_if(self.compute(f"xor i1 {self.compute(f'icmp {comparison}')}, true"), refusal or self._refusal)

    def require_addressable(self, size: Number) -> None:
        """The caller could not allocate more bytes than half of what an address reaches."""
        word = self.compute(f"ptrtoint ptr {self.pointer(-1)} to i64")
        self.require(f"ule i64 {size}, {self.compute(f'lshr i64 {word}, 1')}")

    def pointer(self, address: Number) -> str:
        return self.compute(f"inttoptr i64 {address} to ptr")

    def load(self, base: str, index: Number, type_: str = "i64") -> str:
        return self.compute(f"load {type_}, ptr {self.compute(f'getelementptr {type_}, ptr {base}, i64 {index}')}")

    def store(self, base: str, index: int, value: Number) -> None:
        self.write(f"store i64 {value}, ptr {self.compute(f'getelementptr i64, ptr {base}, i64 {index:d}')}")

    def copy(self, target: Number, source: Number, size: Number) -> None:
        into, out_of = self.pointer(target), self.pointer(source)
        self.write(f"call void @llvm.memcpy.p0.p0.i64(ptr {into}, ptr {out_of}, i64 {size}, i1 false)")

    def apply(self, opcode: int, a: Number, b: Number) -> Number:
        """What the driver's instruction of this opcode gives."""
        if isinstance(a, int) and isinstance(b, int):
            return _ON_CONSTANTS[opcode](a, b)
        if (opcode, a) in ((Opcode.ADD, 0), (Opcode.MULTIPLY, 1)):
            return b
        if (opcode, a, b) not in self._known:
            self._known[opcode, a, b] = self._applied(opcode, a, b)
        return self._known[opcode, a, b]

    def _applied(self, opcode: int, a: Number, b: Number) -> str:
        if opcode in (Opcode.MIN, Opcode.MAX):
            return self.compute(f"call i64 @llvm.s{Opcode(opcode).name.lower()}.i64(i64 {a}, i64 {b})")
        if opcode == Opcode.DIVIDE:
            divisor = self.apply(Opcode.MAX, b, 1)
            toward_zero, rest = (self.compute(f"{how} i64 {a}, {divisor}") for how in ("sdiv", "srem"))
            floor = self.compute(f"add i64 {toward_zero}, {self.compute(f'ashr i64 {rest}, 63')}")
            return self.compute(f"select i1 {self.compute(f'icmp sgt i64 {b}, 0')}, i64 {floor}, i64 0")
        how = "sadd" if opcode == Opcode.ADD else "smul"
        pair = self.compute(f"call {{i64, i1}} @llvm.{how}.with.overflow.i64(i64 {a}, i64 {b})")
        self.return_if(self.compute(f"extractvalue {{i64, i1}} {pair}, 1"), self._refusal)
        return self.compute(f"extractvalue {{i64, i1}} {pair}, 0")

    def fold(self, opcode: Opcode, *numbers: Number) -> Number:
        return reduce(lambda a, b: self.apply(opcode, a, b), numbers)

    def size(self, size: int) -> Number:
        terms = (self.fold(Opcode.MULTIPLY, c, *map(self._factor, factors)) for factors, c in terms_of(size).items())
        return self.fold(Opcode.ADD, 0, *terms)

    def _factor(self, factor: Factor) -> Number:
        if isinstance(factor, Dim):
            return self._dims[factor]
        return self.apply(_DERIVED[factor.kind], self.size(factor.a), self.size(factor.b))

    def dim(self, dim: Dim) -> Number:
        return self._dims[dim]


def _frame_bytes(code: NativeCode) -> int:
    """The job and the registers, which lie at the start of the workspace."""
    return math.ceil(8 * (len(Job) + code.registers.size) / ALIGNMENT) * ALIGNMENT


def workspace_function(model: Exported, prefix: str) -> str:
    """The sizing instructions are spelt out here, since there is no memory yet for the driver's registers."""
    f = _Function(model, "i64 -1")
    total: Number = ALIGNMENT
    if code := model.code:
        registers: list[Number] = code.registers.tolist()
        for dim, register in code.dims.items():
            registers[register] = f.dim(dim)
        for start in itertools.count(code.sizing, INSTRUCTION_WORDS):
            opcode, result, a, b = code.instructions[start : start + 4].tolist()
            if opcode == Opcode.RETURN:
                break
            registers[result] = f.apply(opcode, registers[a], registers[b])
        scratch = f.apply(Opcode.MULTIPLY, registers[Register.SCRATCH_BYTES], f.apply(Opcode.MAX, "%threads", 1))
        total = f.fold(Opcode.ADD, total, _frame_bytes(code), registers[Register.ARENA_BYTES], scratch)
    f.require_addressable(total)
    f.write(f"ret i64 {total}")
    return f.text(f"i64 @{prefix}_workspace_bytes(ptr %dims, i64 %threads)")


def shape_function(model: Exported, name: str, types: Sequence[TensorType]) -> str:
    """It writes the rank and the sizes where it is given room for them, and returns the bytes."""
    f = _Function(model, "i64 -1")
    sizes = [([*map(f.size, type_.shape)], f.size(type_.nbytes)) for type_ in types]
    for index, (shape, size) in enumerate(sizes):
        this, following = f.name(), f.name()
        f.write(f"br i1 {f.compute(f'icmp eq i32 %index, {index}')}, label %{this}, label %{following}\n{this}:")
        f.return_if(f.compute("icmp eq ptr %shape, null"), f"i64 {size}")
        for position, value in enumerate([len(shape), *shape]):
            f.store("%shape", position, value)
        f.write(f"ret i64 {size}\n{following}:")
    f.write("ret i64 -1")
    return f.text(f"i64 @{name}(ptr %dims, i32 %index, ptr %shape)")


def run_function(model: Exported, prefix: str, address_of: Callable[[Array], str]) -> str:
    """`address_of` gives the operand for the address of a constant."""
    f, types = _Function(model, f"i32 {Result.BAD_DIMS:d}"), [*model.signature.types, *model.outputs]
    pointers = [f.load("%inputs", i, "ptr") for i in range(len(model.signature.types))]
    pointers += [f.load("%outputs", i, "ptr") for i in range(len(model.outputs))]
    arrays = [f.compute(f"ptrtoint ptr {pointer} to i64") for pointer in pointers]
    for position, wanted in model.signature.contents.items():
        _require_values(f, pointers[position], wanted)
    if model.code:
        _run_code(f, model.code, [arrays[number] for number in model.arrays], address_of)
    for number, source in model.copies.items():
        origin = arrays[source] if isinstance(source, int) else address_of(source)
        f.copy(arrays[number], origin, f.size(types[number].nbytes))
    f.write(f"ret i32 {Result.OK:d}")
    return f.text(f"i32 @{prefix}_run(ptr %dims, ptr %inputs, ptr %outputs, ptr %workspace, ptr %pool)")


def _require_values(f: _Function, base: str, wanted: Array) -> None:
    """An input that the graph was built from must have the values that it had then."""
    for index, byte in enumerate(wanted.tobytes()):
        f.require(f"eq i8 {f.load(base, index, 'i8')}, {byte}", f"i32 {Result.BAD_VALUES:d}")


def _run_code(f: _Function, code: NativeCode, arrays: Sequence[str], address_of: Callable[[Array], str]) -> None:
    given = f.compute("ptrtoint ptr %workspace to i64")
    start = f.compute(f"and i64 {f.compute(f'add i64 {given}, {ALIGNMENT - 1}')}, {-ALIGNMENT}")
    own, arena = (f.compute(f"add i64 {start}, {offset}") for offset in (8 * len(Job), _frame_bytes(code)))
    job, registers = f.pointer(start), f.pointer(own)
    f.copy(own, address_of(code.registers), code.registers.nbytes)
    first: dict[int, Number] = {Register.SELF: own, Register.WORKSPACE: arena}
    first |= enumerate(arrays, Register.ARRAYS)
    first |= {register: f.dim(dim) for dim, register in code.dims.items()}
    first |= {register: address_of(constant.array) for register, constant in code.constants.items()}
    for register, value in first.items():
        f.store(registers, register, value)
    fields: dict[Job, Number] = {
        Job.INSTRUCTIONS: address_of(code.instructions),
        Job.IMAGE: "ptrtoint (ptr @image to i64)",
        Job.REGISTERS: own,
        Job.CALLERS_POOL: _helpful_pool(f),
        Job.TASK: "ptrtoint (ptr @task to i64)",
    }
    for field in Job:
        f.store(job, field, fields.get(field, 0))
    for word in (code.sizing, code.running):
        f.store(job, Job.START, word)
        f.write(f"call void @driver(ptr {job})")
    for status, result in _FAILURES.items():
        f.require(f"eq i8 {f.load(registers, 8 * Register.STATUS + status, 'i8')}, 0", f"i32 {result:d}")


def _helpful_pool(f: _Function) -> str:
    """The address of the caller's pool, or zero if there is none or it has fewer than two threads."""
    pool = f.compute(f"select i1 {f.compute('icmp eq ptr %pool, null')}, ptr @no_pool, ptr %pool")
    helps = f.compute(f"icmp sge i64 {f.load(pool, int(Pool.THREADS))}, 2")
    return f.compute(f"select i1 {helps}, i64 {f.compute('ptrtoint ptr %pool to i64')}, i64 0")
