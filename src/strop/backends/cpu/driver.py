"""The native functions that run a partition's phases and share them among threads.

A job is an array of int64: the fields of `Job`. Its `PHASES` field points to (function, arguments, parts) triples.

A pool is an array of cache lines: the fields of `Pool`, the fields of `Work`, then the fields of `Thread` for each
thread. For each phase the caller publishes a ticket, which is a new even number times 2**16 plus the number of parts.
A thread claims a part by raising that part's claim to the ticket's number, and adds one when it is done. Each thread
takes its own parts first, so that it finds their rows in its own cache. The caller then takes every part that is still
unclaimed, so a worker that is asleep or off its core delays nothing.
"""

import ctypes
import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from strop.backends.cpu.codegen.function import Function, Pointer
from strop.backends.cpu.codegen.jit import compile_function
from strop.backends.cpu.codegen.phase import STATUS_SLOT, Status
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.target import Target, runnable_targets
from strop.ir.index import Index
from strop.ir.types import BOOL, I32, I64, U8
from strop.runtime.cpu.library import Library

LINE = 16
"""The int64s from one line of a pool to the next: two cache lines, since processors fetch them in pairs."""
PARTS_PER_THREAD = 8
_SPINS_PER_YIELD = 64
_IDLE_YIELDS = 300
"""After a run, a worker waits about a millisecond for the next before it sleeps."""


class Job(IntEnum):
    PHASES = 0
    PHASE_COUNT = 1
    TABLE = 2
    ARRAYS = 3
    """How many entries of the table, after the status, hold a NumPy array's id, to be replaced by its data's."""
    SCRATCH = 4
    SCRATCH_STRIDE = 5
    TIMES = 6
    """Zero, or where to write the clock before the first phase and after each."""
    POOLS = 7
    """Zero, or the first of a list of pools. The first one that is free helps."""
    TASK = 8
    """The address of the function that runs one part of a phase."""


class Pool(IntEnum):
    SHARE = 0
    """The address of `share(pool, task, context, parts)`, which calls `task(context, part, thread)` for each part."""
    THREADS = 1
    NEXT = 2
    YIELD = 3
    """The address of the system's function that offers the core to another thread."""
    SLEEP = 4
    """The address of `sleep(alarm, 1)`, which returns after a call of `wake(alarm)`."""
    WAKE = 5


class Work(IntEnum):
    TICKET = LINE
    TASK = LINE + 1
    CONTEXT = LINE + 2
    BUSY = LINE + 3
    """Whether a run has the pool."""


class Thread(IntEnum):
    """Those of the first thread, which is the caller. Each further thread's lie a line later."""

    CLAIMS = 2 * LINE
    ALARM = CLAIMS + PARTS_PER_THREAD
    ASLEEP = ALARM + 1


class _Writer(Function):
    """A function whose parameters are all int64."""

    def __init__(self, target: Target, *parameters: str) -> None:
        super().__init__(target)
        self._parameters = parameters

    @property
    def parameters(self) -> list[Vec]:
        return [Vec(self, f"%{name}", I64) for name in self._parameters]

    def source(self) -> str:
        return self.text(", ".join(map(str, self.parameters)))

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

    def call(self, function: Vec, *arguments: Vec | Index | int) -> None:
        listed = ", ".join(str(self.index(argument)) for argument in arguments)
        self.write(f"call {self.target.calling_convention} void {self.at(function).base}({listed})")

    def record_time(self, times: Vec, number: Vec) -> None:
        with self.when(times.binary("ne", 0)):
            self.declare("declare i64 @llvm.readcyclecounter()")
            self.at(times + number * 8).store(Vec(self, self.perform("call i64 @llvm.readcyclecounter()"), I64))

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
            self.declare("declare i64 @llvm.aarch64.get.fpcr()")
            self.declare("declare void @llvm.aarch64.set.fpcr(i64)")
            flush, mode = 1 << 24, Vec(self, self.perform("call i64 @llvm.aarch64.get.fpcr()"), I64)
            self.write(f"call void @llvm.aarch64.set.fpcr({mode | flush})")
            yield
            self.write(f"call void @llvm.aarch64.set.fpcr({mode})")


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
                f.call(task, context, owner * self._each + position, thread)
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
        f.call((pool + Pool.SLEEP).load(), (own + Thread.ALARM).load(), 1)
        forever.append(f.constant(True, BOOL))
    return f.source()


def _wake(f: _Writer, pool: Pointer, own: Pointer) -> None:
    """Whoever clears a worker's flag rings its alarm, so that the alarm rings once for each sleep."""
    with f.when(f.load(own + Thread.ASLEEP, "seq_cst").cast(BOOL)), f.when(f.exchange(own + Thread.ASLEEP, 0) >= 1):
        f.call((pool + Pool.WAKE).load(), (own + Thread.ALARM).load())


def _task_source(target: Target) -> str:
    f = _Writer(target, "context", "part", "thread")
    context, part, thread = f.parameters
    function, arguments, table, scratch, stride = ((f.at(context) + i).load() for i in range(5))
    with f.flushing_subnormals():
        f.call(function, table, arguments, part, scratch + stride * thread)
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


def _run_source(target: Target) -> str:
    f = _Writer(target, "job")
    job, context = f.at(*f.parameters), f.local(I64, 5)
    phases, count, table, arrays, scratch, stride, times, pools, task = ((job + field).load() for field in Job)
    status = f.at(table) + STATUS_SLOT
    status.store(f.constant(0))
    with f.loop_between(0, arrays, 2**31) as i:
        entry = f.at(table) + i + (STATUS_SLOT + 1)
        entry.store(f.at(entry.load() + object.__basicsize__).load())  # an array's first field is its data's address
    f.record_time(times, f.constant(0))
    with _borrowed_pool(f, pools) as pool, f.flushing_subnormals():
        (status.pinned(U8) + Status.POOLS_BUSY).store(pools.cast(BOOL) & pool.equals(0))
        with f.loop_between(0, count, 2**31) as i:
            function, arguments, parts = ((f.at(phases) + i * 3 + field).load() for field in range(3))
            shared = pool.binary("ne", 0) & parts.binary("ne", 1)
            with f.when(shared ^ True), f.loop_between(0, parts, 2**16) as part:
                f.call(function, table, arguments, part, scratch)
            with f.when(shared):
                for field, value in enumerate((function, arguments, table, scratch, stride)):
                    (context + field).store(value)
                f.call((f.at(pool) + Pool.SHARE).load(), pool, task, f.address_of(context), parts)
            f.record_time(times, f.index(i + 1))
    return f.source()


SOURCES = (_run_source, _work_source, _share_source, _task_source)


class Driver:
    """`run(job)` and `work(pool, thread)` release the GIL. `share` and `task` are addresses."""

    def __init__(self) -> None:
        target = runnable_targets()["portable"]
        functions = [compile_function(source(target), target) for source in SOURCES]
        library = Library(functions)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers may still be in this code while Python exits
        run, work, self.share, self.task = map(library.address, functions)
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(run)
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(work)
        self._origin = self._clocks()

    def _clocks(self) -> tuple[int, int]:
        """The processor's counter and the nanosecond clock, read together as closely as a few tries allow."""
        job, cells = (ctypes.c_int64 * len(Job))(), (ctypes.c_int64 * 2)()
        job[Job.TABLE], job[Job.TIMES] = ctypes.addressof(cells), ctypes.addressof(cells) + 8
        readings = []
        for _ in range(5):
            before = time.perf_counter_ns()
            self.run(job)
            readings.append((time.perf_counter_ns() - before, cells[1], before))
        return min(readings)[1:]

    @functools.cached_property
    def nanoseconds_per_tick(self) -> float:
        time.sleep(max(0.01 - (time.perf_counter_ns() - self._origin[1]) / 1e9, 0))
        ticks, nanoseconds = (now - then for now, then in zip(self._clocks(), self._origin, strict=True))
        return nanoseconds / ticks if ticks else 0


driver = functools.cache(Driver)
