"""Writes the driver: the native functions that run a partition's instructions and share its phases among threads.

For each phase the caller publishes a ticket, which is a new even number times 2**16 plus the number of parts.
A thread claims a part by raising that part's claim to the ticket's number, and adds one when it is done. Each thread
takes its own parts first, so that it finds their rows in its own cache. The caller then takes every part that is still
unclaimed, so a worker that is asleep or off its core delays nothing. `artifact/native.py` has the layouts.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from strop.artifact.native import (
    INSTRUCTION_WORDS,
    LINE,
    PARTS_PER_THREAD,
    Job,
    Opcode,
    Pool,
    Register,
    Status,
    Thread,
    Work,
)
from strop.backends.cpu.codegen.function import Function, Pointer
from strop.backends.cpu.codegen.vector import Vec, element_type
from strop.backends.cpu.target import Target
from strop.ir.index import Index
from strop.ir.types import BOOL, I32, I64, U8

_SPINS_PER_YIELD = 64
_IDLE_YIELDS = 300
"""After a run, a worker waits about a millisecond for the next before it sleeps."""
_WORTH_A_FURTHER_PART = 512
"""A thread's share is cut into parts, for others to help with, when it is this many times what a thread is worth."""
_MOST_PARTS = 4
_ADDRESSES = ("job", "pool", "task", "context")
_CLOCK_MONOTONIC = 1


class _Writer(Function):
    """A function that works on int64s. Parameters named in `_ADDRESSES` arrive as pointers, which may be narrower."""

    def __init__(self, target: Target, *parameters: str) -> None:
        super().__init__(target)
        self._declared = ", ".join(f"{'ptr' if name in _ADDRESSES else 'i64'} %{name}" for name in parameters)
        self.parameters = [
            self.address_of(Pointer(self, f"%{name}", I64)) if name in _ADDRESSES else Vec(self, f"%{name}", I64)
            for name in parameters
        ]

    def source(self) -> str:
        return self.text(self._declared)

    def at(self, address: Vec) -> Pointer:
        return Pointer(self, self.compute(f"inttoptr {address} to ptr"), I64)

    def address_of(self, pointer: Pointer) -> Vec:
        return Vec(self, self.compute(f"ptrtoint {pointer} to i64"), I64)

    def load(self, pointer: Pointer, order: str = "acquire") -> Vec:
        return Vec(self, self.perform(f"load atomic i64, {pointer} {order}, align 8"), I64)

    def release(self, pointer: Pointer, value: Vec | int) -> None:
        self.write(f"store atomic {self.index(value)}, {pointer} release, align 8")

    def exchange(self, pointer: Pointer, value: Vec | int, how: str = "xchg") -> Vec:
        """Store or combine atomically, and give the value from before."""
        return Vec(self, self.perform(f"atomicrmw {how} {pointer}, {self.index(value)} seq_cst"), I64)

    def call(self, function: Vec, *arguments: Pointer | Vec | Index | int) -> None:
        listed = ", ".join(str(each if isinstance(each, Pointer) else self.index(each)) for each in arguments)
        self.write(f"call {self.target.calling_convention} void {self.at(function).base}({listed})")

    def clock(self, job: Pointer) -> Vec:
        if self.target.architecture == "arm":  # a program may not read its counters
            time = self.local(I32, 2)
            self.call((job + Job.CLOCK).load(), self.constant(_CLOCK_MONOTONIC, I32), time)
            return time.load().cast(I64) * 10**9 + (time + 1).load().cast(I64)
        self.declare("declare i64 @llvm.readcyclecounter()")
        return Vec(self, self.perform("call i64 @llvm.readcyclecounter()"), I64)

    def data_of(self, array: Vec) -> Vec:
        """The address of a NumPy array's data, which is its first field after the two words of Python's header."""
        return self.address_of((self.at(array).pinned(self.target.word) + 2).load_pointer(U8))

    def pause(self, pool: Pointer, spins: Vec) -> None:
        if self.target.architecture == "x86_64":
            self.declare("declare void @llvm.x86.sse2.pause()")
            self.write("call void @llvm.x86.sse2.pause()")
        with self.when((spins & (_SPINS_PER_YIELD - 1)).equals(_SPINS_PER_YIELD - 1)):
            self.call((pool + Pool.YIELD).load())

    @contextmanager
    def flushing_subnormals(self) -> Iterator[None]:
        """Treat subnormal floats as zero in the body, since Intel's cores take up to 22 times as long over them."""
        if self.target.architecture == "x86_64":
            flush_and_read_as_zero, before, during = 0x8040, self.local(I32), self.local(I32)
            self.declare("declare void @llvm.x86.sse.stmxcsr(ptr)")
            self.declare("declare void @llvm.x86.sse.ldmxcsr(ptr)")
            self.write(f"call void @llvm.x86.sse.stmxcsr({before})")
            during.store(before.load() | flush_and_read_as_zero)
            self.write(f"call void @llvm.x86.sse.ldmxcsr({during})")
            yield
            self.write(f"call void @llvm.x86.sse.ldmxcsr({before})")
        else:
            control = "arm.{}.fpscr" if self.target.architecture == "arm" else "aarch64.{}.fpcr"
            read, write, word = control.format("get"), control.format("set"), element_type(self.target.word)
            self.declare(f"declare {word} @llvm.{read}()")
            self.declare(f"declare void @llvm.{write}({word})")
            flush, mode = 1 << 24, Vec(self, self.perform(f"call {word} @llvm.{read}()"), self.target.word)
            self.write(f"call void @llvm.{write}({mode | flush})")
            yield
            self.write(f"call void @llvm.{write}({mode})")


class _Queue:
    """The parts of the phase that `ticket` announces. Thread t owns `each` of them, from `t * each`."""

    def __init__(self, f: _Writer, pool: Pointer, ticket: Vec) -> None:
        self._f, self._pool, self.number, self._parts = f, pool, ticket >> 16, ticket & 0xFFFF
        threads = (pool + Pool.THREADS).load()
        self._each = ((self._parts + threads - 1).cast(I32) // threads.cast(I32)).cast(I64)

    def count(self, owner: Vec) -> Vec:
        return (self._parts - owner * self._each).min(self._each)

    def claim(self, owner: Vec, position: Vec) -> Pointer:
        return self._pool + self._f.bounded(owner * LINE + position, 2**31) + Thread.CLAIMS

    def take(self, owner: Vec, thread: Vec, backwards: bool) -> None:
        """Have `thread` run those of the owner's parts that nobody has claimed. A helper starts from the far end."""
        f, count = self._f, self.count(owner)
        with f.loop_between(0, count, PARTS_PER_THREAD) as i:
            position = count - 1 - f.index(i) if backwards else f.index(i)
            claim = self.claim(owner, position)
            with f.when(f.load(claim) < self.number), f.when(f.exchange(claim, self.number, "max") < self.number):
                task, context = ((self._pool + field).load() for field in (Work.TASK, Work.CONTEXT))
                f.call(task, f.at(context), owner * self._each + position, thread)
                f.release(claim, self.number + 1)


def _share_source(target: Target) -> str:
    f = _Writer(target, "pool", "task", "context", "parts")
    address, task, context, parts = f.parameters
    pool, caller = f.at(address), f.constant(0)
    threads, ticket = (pool + Pool.THREADS).load(), (((pool + Work.TICKET).load() >> 16) + 2 << 16) + parts
    (pool + Work.TASK).store(task)
    (pool + Work.CONTEXT).store(context)
    f.release(pool + Work.TICKET, ticket)
    queue = _Queue(f, pool, ticket)
    queue.take(caller, caller, backwards=False)
    with f.loop_between(1, threads, 2**16) as owner:
        queue.take(f.index(owner), caller, backwards=True)
    with f.loop_between(0, threads, 2**16) as owner, f.loop_between(0, queue.count(f.index(owner)), 2**16) as position:
        claim, spins = queue.claim(f.index(owner), f.index(position)), [f.constant(0)]
        with f.when(f.load(claim) <= queue.number), f.repeat(spins) as again:
            f.pause(pool, spins[0])
            spins[0] += 1
            again.append(f.load(claim) <= queue.number)
    return f.source()


def _work_source(target: Target) -> str:
    """A worker's whole life. It spins while runs keep coming, and otherwise sleeps."""
    f = _Writer(target, "pool", "thread")
    address, thread = f.parameters
    pool, zero = f.at(address), f.constant(0)
    own = pool + f.bounded(thread, 2**16) * LINE
    with f.repeat([]) as forever:
        carried = [zero, zero, zero]
        with f.repeat(carried) as again:
            seen, spins, idle = carried
            ticket = f.load(pool + Work.TICKET)
            is_new = ticket.binary("ne", seen)
            with f.when(is_new):
                queue = _Queue(f, pool, ticket)
                queue.take(thread, thread, backwards=False)
                with f.when(queue.count(thread - 1) >= 2):
                    queue.take(thread - 1, thread, backwards=True)
            f.pause(pool, spins)
            busy = is_new | f.load(pool + Work.BUSY).cast(BOOL)
            carried[:] = [ticket, is_new.select(zero, spins + 1), busy.select(zero, idle + 1)]
            again.append(carried[2] < _IDLE_YIELDS * _SPINS_PER_YIELD)
        f.exchange(own + Thread.ASLEEP, 1)
        with f.when(f.load(pool + Work.BUSY, "seq_cst").cast(BOOL)):  # a run began just as this worker gave up
            _wake(f, pool, own)
        f.call((pool + Pool.SLEEP).load(), (own + Thread.ALARM).load_pointer(U8), f.constant(1, I32))
        forever.append(f.constant(True, BOOL))
    return f.source()


def _wake(f: _Writer, pool: Pointer, own: Pointer) -> None:
    """Whoever clears a worker's flag rings its alarm, so that the alarm rings once for each sleep."""
    with f.when(f.load(own + Thread.ASLEEP, "seq_cst").cast(BOOL)), f.when(f.exchange(own + Thread.ASLEEP, 0) >= 1):
        f.call((pool + Pool.WAKE).load(), (own + Thread.ALARM).load_pointer(U8))


def _task_source(target: Target) -> str:
    f = _Writer(target, "context", "part", "thread")
    context, part, thread = f.parameters
    function, arguments, registers, parts, scratch, stride = ((f.at(context) + i).load() for i in range(6))
    with f.flushing_subnormals():
        f.call(function, f.at(registers), f.at(arguments), part, parts, f.at(scratch + stride * thread))
    return f.source()


@contextmanager
def _borrowed_pool(f: _Writer, first: Vec) -> Iterator[Vec]:
    """The first free pool of a list, or zero. It is taken and given back here, where no exception can come between."""
    taken = f.local(I64)
    taken.store(f.constant(0))
    candidate = [first]
    with f.when(first.cast(BOOL)), f.repeat(candidate) as again:
        pool = f.at(candidate[0])
        busy = f.exchange(pool + Work.BUSY, 1).cast(BOOL)
        with f.when(busy ^ True):
            taken.store(candidate[0])
            with f.loop_between(1, (pool + Pool.THREADS).load(), 2**16) as thread:
                _wake(f, pool, pool + thread * LINE)
        candidate[0] = f.load(pool + Pool.NEXT)
        again.append(busy & candidate[0].cast(BOOL))
    address = taken.load()
    yield address
    with f.when(address.cast(BOOL)):
        f.release(f.at(address) + Work.BUSY, 0)


class _Interpreter:
    """Writes `run(job)`."""

    def __init__(self, target: Target) -> None:
        self._f = f = _Writer(target, "job")
        self._job = {field: (f.at(*f.parameters) + field).load() for field in Job}
        self._registers = f.at(self._job[Job.REGISTERS])
        self._context, self._last_tick = f.local(I64, 6), f.local(I64)

    def source(self) -> str:
        f, job = self._f, self._job
        (self._registers + Register.STATUS).store(f.constant(0))
        with f.loop_between(0, job[Job.NUMPY_ARRAYS], 2**31) as i:
            array = self._registers + i + Register.ARRAYS
            array.store(f.data_of(array.load()))
        with f.when(job[Job.TIMES].cast(BOOL)):
            self._last_tick.store(now := f.clock(f.at(*f.parameters)))
            f.at(job[Job.TIMES]).store(now)
        with _borrowed_pool(f, job[Job.POOLS]) as borrowed, f.flushing_subnormals():
            (self._registers.pinned(U8) + Status.POOLS_BUSY).store(job[Job.POOLS].cast(BOOL) & borrowed.equals(0))
            position = [job[Job.START]]
            with f.repeat(position) as again:
                instruction = f.at(job[Job.INSTRUCTIONS] + position[0] * 8)
                opcode, a, b, c, d = ((instruction + word).load() for word in range(INSTRUCTION_WORDS))
                with f.when(opcode.equals(Opcode.CALL)):
                    self._call(a, b, self._register(c).load(), d, borrowed | job[Job.CALLERS_POOL])
                with f.when((opcode >= Opcode.ADD) & (opcode <= Opcode.MAX)):
                    self._arithmetic(opcode, self._register(a), self._register(b).load(), self._register(c).load())
                with f.when(opcode.equals(Opcode.COPY)):
                    self._copy(*(self._register(number).load() for number in (a, b, c)))
                with f.when(opcode.equals(Opcode.FAIL)):
                    (self._registers.pinned(U8) + f.bounded(a, 8)).store(f.constant(1, U8))
                branches = opcode.equals(Opcode.JUMP_IF_LESS)
                left, right = (self._register(branches.select(number, 0)).load() for number in (b, c))
                position[0] = (branches & (left < right)).select(a, position[0] + INSTRUCTION_WORDS)
                again.append(opcode.binary("ne", Opcode.RETURN))
        return f.source()

    def _register(self, number: Vec) -> Pointer:
        return self._registers + self._f.bounded(number, 2**31)

    def _arithmetic(self, opcode: Vec, result: Pointer, x: Vec, y: Vec) -> None:
        value = x + y
        for other, outcome in ((Opcode.MULTIPLY, x * y), (Opcode.MIN, x.min(y)), (Opcode.MAX, x.max(y))):
            value = opcode.equals(other).select(outcome, value)
        result.store(value)
        with self._f.when(opcode.equals(Opcode.DIVIDE)):
            divisor = y.max(1)
            result.store((y >= 1).select((x < 0).select(x - divisor + 1, x) // divisor, 0))

    def _copy(self, target: Vec, source: Vec, size: Vec) -> None:
        f = self._f
        into, out_of = (f.at(address).pinned(U8) for address in (target, source))
        with f.loop_between(0, size >> 4, 2**40) as i:
            (into + i * 16).store((out_of + i * 16).load(16))
        with f.loop_between(size & -16, size, 2**44) as i:
            (into + i).store((out_of + i).load())

    def _call(self, offset: Vec, arguments: Vec, worth: Vec, step: Vec, pool: Vec) -> None:
        f, job = self._f, self._job
        function, listed, registers = job[Job.IMAGE] + offset, job[Job.INSTRUCTIONS] + arguments * 8, job[Job.REGISTERS]
        workspace, arena, stride = (
            (self._registers + number).load()
            for number in (Register.WORKSPACE, Register.ARENA_BYTES, Register.SCRATCH_BYTES)
        )
        shared = pool.cast(BOOL) & (worth >= 2)
        with f.when((shared ^ True) & (worth >= 1)):
            f.call(function, f.at(registers), f.at(listed), 0, 1, f.at(workspace + arena))
        with f.when(shared):
            threads = (f.at(pool) + Pool.THREADS).load()
            each = (worth // (threads * _WORTH_A_FURTHER_PART)).max(1).min(_MOST_PARTS)
            parts = worth.min(threads * each)
            for field, value in enumerate((function, listed, registers, parts, workspace + arena, stride)):
                (self._context + field).store(value)
            f.call((f.at(pool) + Pool.SHARE).load(), f.at(pool), f.at(job[Job.TASK]), self._context, parts)
        with f.when(job[Job.TIMES].cast(BOOL)):
            total, now = f.at(job[Job.TIMES] + step * 8) + 1, f.clock(f.at(*f.parameters))
            total.store(total.load() + now - self._last_tick.load())
            self._last_tick.store(now)


def driver_sources(target: Target) -> list[str]:
    """In the order of `DriverCode`."""
    return [_Interpreter(target).source(), _work_source(target), _share_source(target), _task_source(target)]
