"""A kernel's frame: its arguments, its local memory, and its loads and stores."""

import hashlib
import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from strop.artifact.gpu import Fault, GpuTarget
from strop.backends.gpu.render import scalars
from strop.backends.gpu.render.images import CHANNELS, Images
from strop.backends.gpu.render.source import FAULTS, SIZES, KernelSource, constant_offsets, is_constant
from strop.backends.gpu.render.storage import CHUNK, Storage
from strop.backends.gpu.render.writer import Writer, known_factor, same_condition
from strop.ir import expr
from strop.ir.expr import Access, Expr
from strop.ir.graph import Value
from strop.ir.index import Guards, Index
from strop.ir.size import Dim, ceil_div, is_open, typical
from strop.ir.types import BOOL, F16, U32, DType, TensorType

_CARRIERS = {2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}
_PREFETCHED_BYTES = 1 << 16


class Frame(Writer):
    """Writes the arguments and memory accesses of a kernel with a one-dimensional launch.

    Call `await_inputs` before the first access to anything but a constant.
    """

    def __init__(self, target: GpuTarget, storage: Storage, dims: Sequence[Dim], threads: int, blocks: int) -> None:
        super().__init__(dims)
        self.target, self.storage, self.threads, self.blocks = target, storage, threads, blocks
        self.thread, self.block = self.named("thread", threads), self.named("block", blocks)
        self.images = Images(target)
        self._arguments: dict[Value, str] = {}
        self._written: set[Value] = set()
        self._aliases: dict[Value, Value] = {}
        self._locals: dict[Value, int] = {}
        self._local_used = self._local_bytes = 0
        self._awaited = self._narrows = False

    @abstractmethod
    def values(self, roots: Sequence[Expr]) -> list[str]:
        """A name or literal for each of `roots`."""

    def local(self, dtype: DType, count: int) -> Value:
        """Memory that the block shares. It is accessed by `read` and `write`, never through an expression."""
        tensor = Value(TensorType(dtype, (count,)))
        self._locals[tensor] = self._local_used
        self._local_used += ceil_div(tensor.type.nbytes, CHUNK)
        self._local_bytes = max(self._local_bytes, self._local_used * CHUNK)
        return tensor

    def barrier(self, everything: bool = False) -> None:
        """Wait for the block's accesses to local memory, or to global memory too."""
        self.line("GLOBAL_BARRIER();" if everything else "LOCAL_BARRIER();")

    def reuse_local(self) -> None:
        """After a barrier: later calls of `local` may overlap earlier ones."""
        self._local_used = 0

    def words(self, tensor: Value) -> Value:
        """The memory of `tensor`, to be read as 32-bit words."""
        alias = Value(TensorType(U32, (self.storage.nbytes(tensor) // 4,)))
        self._aliases[alias] = tensor
        return alias

    def address(self, tensor: Value, index: Index, condition: str | None = None) -> str:
        """A pointer to an element; to the first one unless `condition` holds, so that it can always be read."""
        c_type, first = scalars.stored_type(self.storage.dtype(tensor)), 0
        if tensor in self._locals:
            base = f"(LOCAL {c_type}*)(shared + {self._locals[tensor]})"
        else:
            owner = self._aliases.get(tensor, tensor)
            assert self._awaited or is_constant(owner)
            base = self._arguments.setdefault(owner, f"p{len(self._arguments)}")
            base = base if owner is tensor else f"(GLOBAL const {c_type}*){base}"
            for run, stride, offset in self._layouts(tensor):
                index = index + index // run * (stride - run) + offset
                first = first + first // run * (stride - run) + offset
        position = f"({condition} ? {self.index(index)} : {first})" if condition else self.index(index)
        return f"({base} + {position})"

    def _layouts(self, tensor: Value) -> list[tuple[int, ...]]:
        """Where it lies in a concatenation, counted in its own elements, which may be words."""
        owner = self._aliases.get(tensor, tensor)
        stored, seen = self.storage.dtype(owner).itemsize, self.storage.dtype(tensor).itemsize
        return [tuple(count * stored // seen for count in layout) for layout in self.storage.layouts(owner)]

    def await_inputs(self, release_next: bool = False) -> None:
        """`release_next` lets the next kernel take up room on the device at once, not as this one's blocks end."""
        if self.target.overlaps_launches and not self._awaited:
            self.line("AWAIT_PREVIOUS();" + " RELEASE_NEXT();" * release_next)
        self._awaited = True

    def prefetch(self, weights: Value) -> None:
        """Start large constants on their way to the cache while the kernel before this one runs."""
        chunks = weights.type.nbytes // CHUNK
        if self.target.overlaps_launches and weights.type.nbytes >= _PREFETCHED_BYTES:
            share = max(ceil_div(chunks, typical(self.blocks)), 256)
            with self.when((self.thread * -1, chunks - 1 - self.block * share)):
                start = self.address(weights, self.block * (share * CHUNK // weights.dtype.itemsize))
                self.line(f"PREFETCH({start}, min({share}, {chunks} - block * {share}) * {CHUNK});")

    def copy_chunk(self, local: Value, place: Index, tensor: Value, index: Index, guards: Guards = ()) -> None:
        """Start an asynchronous copy of a chunk to local memory, or of zeros unless `guards` hold."""
        inside = self.condition(guards)
        self.line(
            f"COPY_CHUNK({self.address(local, place)}, {self.address(tensor, index, inside)}, {inside or 'true'});"
        )

    def as_stored_halves(self, values: Sequence[Expr]) -> Access | None:
        """Where `values` lie, if they are an aligned run of elements that are stored as float16."""
        if any(value.kind != "load" for value in values):
            return None
        first: Access = values[0].attribute
        for lane, access in enumerate(value.attribute for value in values):
            alike = access.tensor is first.tensor and same_condition(access.guards) == same_condition(first.guards)
            if not alike or access.index != first.index + lane:
                return None
        whole = self._width(first.tensor, first.index, len(values)) == len(values)
        return first if whole and self.storage.dtype(first.tensor) == F16 else None

    def read(self, tensor: Value, index: Index, count: int = 1) -> list[Expr]:
        """Consecutive elements of local memory, as they are now."""
        width = self._width(tensor, index, count)
        codes = [code for at in range(0, count, width) for code in self._fetch(tensor, index + at, width, None)]
        return [expr.argument(code, tensor.dtype) for code in codes]

    def write(self, tensor: Value, index: Index, values: Sequence[Expr], guards: Guards = ()) -> None:
        """Store consecutive elements if `guards` hold."""
        codes, dtype = self.values(values), self.storage.dtype(tensor)
        width, space = self._width(tensor, index, len(codes)), "LOCAL" if tensor in self._locals else "GLOBAL"
        self._written.add(tensor)
        with self.when(guards):
            for code in codes if dtype != tensor.dtype else ():
                self._watch_range(code)
            for code in codes if tensor in self.storage.watched else ():
                self._narrows = True
                self.line(f"if (!isfinite({code})) peak = 1e9f;")
            for at in range(0, len(codes), width):
                address = self.address(tensor, index + at)
                if width == 1:
                    self.line(f"*{address} = {f'to_half({codes[at]})' if dtype == F16 else codes[at]};")
                else:
                    carrier = _CARRIERS[width * dtype.itemsize]
                    self.line(f"*({space} {carrier}*){address} = {_packed(codes[at : at + width], dtype)};")

    def to_halves(self, low: Expr, high: Expr) -> Expr:
        """Two floats as one word of float16 values."""
        codes = self.values([low, high])
        for code in codes:
            self._watch_range(code)
        return expr.argument(self.let("u32", _packed(codes, F16)), U32)

    def _watch_range(self, code: str) -> None:
        self._narrows = True
        self.line(f"peak = fmax(peak, fabs({code}));")

    def _fail(self, fault: Fault, condition: str) -> None:
        self._written.add(FAULTS)
        self.line(f"if ({condition}) *{self.address(FAULTS, Index((), int(fault)))} = 1;")

    def _width(self, tensor: Value, index: Index, count: int) -> int:
        """The most elements that one aligned access takes from a run of `count` at `index`."""
        itemsize = self.storage.dtype(tensor).itemsize
        width = math.gcd(CHUNK // itemsize if itemsize <= 4 else 1, *itertools.chain(*self._layouts(tensor)))
        return math.gcd(width, count, *map(known_factor, (index.offset, *(factor for _, factor in index.terms))))

    def _fetch(self, tensor: Value, index: Index, width: int, condition: str | None) -> list[str]:
        dtype = self.storage.dtype(tensor)
        if width == 1:
            c_type, address = scalars.c_type(dtype), self.address(tensor, index, condition)
            code = scalars.from_bits(f"*{address}", dtype) if dtype in (BOOL, F16) else f"*{address}"
            name = self.declare(c_type, code)
            return [self.declare(c_type, f"{condition} ? {name} : 0") if condition else name]
        size = width * dtype.itemsize
        words = self._pixel(tensor, index, width, condition) or self._vector(tensor, index, size, condition)
        words = [self.declare("u32", f"{condition} ? {word} : 0") for word in words] if condition else words
        shifts = range(0, size // len(words) * 8, dtype.itemsize * 8)
        return [scalars.from_bits(f"{word} >> {shift}" if shift else word, dtype) for word in words for shift in shifts]

    def _vector(self, tensor: Value, index: Index, size: int, condition: str | None) -> list[str]:
        """The words of one load of `size` bytes."""
        space, address = "LOCAL" if tensor in self._locals else "GLOBAL", self.address(tensor, index, condition)
        name = self.declare(_CARRIERS[size], f"*({space} const {_CARRIERS[size]}*){address}")
        return [f"{name}.{part}" for part in "xyzw"[: size // 4]] if size > 4 else [name]

    def _pixel(self, tensor: Value, index: Index, width: int, condition: str | None) -> list[str] | None:
        """The channels of the pixel that holds these elements, if the tensor is read through an image."""
        owner, size = self._aliases.get(tensor, tensor), width * self.storage.dtype(tensor).itemsize
        if width < CHANNELS or owner in self.storage.parts:
            return None
        if not (found := self.images.find(owner, self.storage.nbytes(owner), size)):
            return None
        self._arguments.setdefault(owner, f"p{len(self._arguments)}")
        image, pixel = found[0], self.index(index // width + found[1])
        name = self.declare("uint4", f"read_imageui({image}, {f'{condition} ? {pixel} : 0' if condition else pixel})")
        return [f"{name}.{part}" for part in "xyzw"]

    def source(self, label: str) -> KernelSource:
        """The finished kernel."""
        if self._narrows:
            self._fail(Fault.HALF_RANGE, f"peak > {np.finfo(F16).max:.1f}f")
        if is_open(self.blocks) and not self.target.is_gpu:
            # PoCL 7 otherwise lets all threads follow the first one's branches, in a kernel that can return early.
            self.barrier()
        tensors = [tensor for tensor in self._arguments if not is_constant(tensor)]
        parameters = [self._parameter(tensor) for tensor in tensors]
        head = ["  const i32 thread = THREAD, block = BLOCK;"]
        blocks = self.size(self.blocks)
        head += self.size_lines
        if self.size_lines:
            tensors.append(SIZES)
            parameters.append("GLOBAL const i32* sizes")
        head += [f"  LOCAL_MEMORY(shared, {self._local_bytes // CHUNK});"] * bool(self._local_bytes)
        if is_open(self.blocks):  # a launch may have spare blocks. They too must not end before the kernel ahead does.
            head.append(f"  if (block >= {blocks}) {{ {'AWAIT_PREVIOUS(); ' * self.target.overlaps_launches}return; }}")
        head += ["  float peak = 0;"] * self._narrows
        constants = sorted(filter(is_constant, self._arguments), key=lambda t: t.type.nbytes)
        constants = list(dict.fromkeys([*self.images.constants, *constants]))
        for tensor, offset in zip(constants, constant_offsets(constants), strict=True):
            pointer = f"GLOBAL const {scalars.stored_type(tensor.dtype)}*"
            head.append(f"  {pointer} {self._arguments[tensor]} = ({pointer})(constants + {offset});")
        if constants:
            # The compiler may move a load through a restricted pointer down, past the wait that it should overlap.
            parameters.append(f"GLOBAL const u8* {'' if self.target.overlaps_launches else 'RESTRICT '}constants")
        body = "\n".join([f"({', '.join(parameters + self.images.parameters)}) {{", *head, *self.lines, "}"])
        name = f"{label}_{hashlib.sha256(f'{self._launch_bounds()}{body}'.encode()).hexdigest()[:16]}"
        text = f"KERNEL({self._launch_bounds()}) {name}{body}\n"
        passed = tuple(tensors), tuple(constants), self.images.described(tensors)
        return KernelSource(name, text, self.threads, self.blocks, self._local_bytes, *passed)

    def _launch_bounds(self) -> str:
        """A block that has a compute unit to itself may take all its registers, and so start its loads together."""
        alone = self.target.language == "cuda" and typical(self.blocks) <= self.target.compute_units
        return f"{self.threads}, 1" if alone else str(self.threads)

    def _parameter(self, tensor: Value) -> str:
        name, written = self._arguments[tensor], tensor in self._written
        # A read-only, restricted pointer is taken as constant for the whole launch, which an overlapped input is not.
        overlapped = self.target.overlaps_launches and not written
        shared = written and len(self._written - {FAULTS, *self._locals}) > 1
        c_type = scalars.stored_type(self.storage.dtype(tensor))
        return f"GLOBAL {'' if written else 'const '}{c_type}* {'' if overlapped or shared else 'RESTRICT '}{name}"


def _packed(codes: Sequence[str], dtype: DType) -> str:
    """Consecutive elements as one value of a carrier type."""
    per_word = 4 // dtype.itemsize
    words = []
    for at in range(0, len(codes), per_word):
        part = codes[at : at + per_word]
        if dtype == F16:
            words.append(f"to_halves({', '.join(part)})")
        else:
            lanes = (f"(u32){scalars.to_bits(code, dtype)} << {8 * dtype.itemsize * i}" for i, code in enumerate(part))
            words.append(" | ".join(lanes))
    return f"make_uint{len(words)}({', '.join(words)})" if len(words) > 1 else words[0]
