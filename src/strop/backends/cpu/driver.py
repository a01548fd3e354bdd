"""The native loops that run a partition's phases, on the calling thread and on a pool's workers.

A job is an array of int64: the fields of `Job`. Its `PHASES` field points to (function, arguments, parts) triples.
A pool's state is cache lines: the first holds the fields of `State`, and line p the claim on part p.

For each phase the caller publishes a ticket, which is a new even number times 2**16 plus the number of parts. Worker p
claims part p by raising that claim to the ticket's number, and adds one when it is done. The caller runs part 0, then
any part still unclaimed, so a worker that is asleep or off its core delays nothing.
"""

import ctypes
import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from strop.backends.cpu.function import Function, Pointer
from strop.backends.cpu.jit import Library, compile_function
from strop.backends.cpu.phase import FAULT_SLOT, SYMBOL
from strop.backends.cpu.target import Target, runnable_targets
from strop.backends.cpu.vector import Vec
from strop.ir.types import BOOL, I64

LINE = 16
"""The int64s from one line of state to the next: two cache lines, since processors fetch them in pairs."""
_SPINS_PER_YIELD = 64
_IDLE_YIELDS = 300
"""After a run, a worker waits about a millisecond for the next before it sleeps."""


class Job(IntEnum):
    PHASES = 0
    PHASE_COUNT = 1
    TABLE = 2
    ARRAYS = 3
    """How many entries of the table, after the fault slot, hold a NumPy array's id, to be replaced by its data's."""
    SCRATCH = 4
    SCRATCH_STRIDE = 5
    TIMES = 6
    """Zero, or where to write the clock before the first phase and after each."""
    POOL = 7
    """Zero, or the state of the pool that helps."""


class State(IntEnum):
    TICKET = 0
    FUNCTION = 1
    ARGUMENTS = 2
    TABLE = 3
    SCRATCH = 4
    SCRATCH_STRIDE = 5
    RUNNING = 6
    YIELD = 7
    """The address of the system's function that offers the core to another thread."""


class _Writer(Function):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._architecture = target.architecture

    def at(self, address: Vec) -> Pointer:
        return Pointer(self, self.compute(f"inttoptr {address} to ptr"), I64)

    def acquire(self, pointer: Pointer) -> Vec:
        return Vec(self, self.perform(f"load atomic i64, {pointer} acquire, align 8"), I64)

    def release(self, pointer: Pointer, value: Vec) -> None:
        self.write(f"store atomic {value}, {pointer} release, align 8")

    def call(self, function: Vec, *arguments: Vec) -> None:
        self.write(f"call void {self.at(function).base}({', '.join(map(str, arguments))})")

    def record_time(self, times: Vec, number: Vec) -> None:
        with self.when(times.binary("ne", 0)):
            self.declare("declare i64 @llvm.readcyclecounter()")
            self.at(times + number * 8).store(Vec(self, self.perform("call i64 @llvm.readcyclecounter()"), I64))

    def pause(self, state: Pointer, spins: Vec) -> None:
        if self._architecture == "x86_64":
            self.declare("declare void @llvm.x86.sse2.pause()")
            self.write("call void @llvm.x86.sse2.pause()")
        with self.when((spins & (_SPINS_PER_YIELD - 1)).equals(_SPINS_PER_YIELD - 1)):
            self.call((state + State.YIELD).load())

    @contextmanager
    def claiming(self, claim: Pointer, number: Vec) -> Iterator[None]:
        """Run the body, and report it done, unless another thread has the part."""
        with self.when(self.acquire(claim) < number):
            before = Vec(self, self.perform(f"atomicrmw max {claim}, {number} acq_rel"), I64)
            with self.when(before < number):
                yield
                self.release(claim, number + 1)


def _run_source(target: Target) -> str:
    f = _Writer(target)
    job = Pointer(f, "%job", I64)
    phases, count, table, arrays, scratch, stride, times, pool = ((job + field).load() for field in Job)
    state = f.at(pool)
    (f.at(table) + FAULT_SLOT).store(f.constant(0))
    with f.loop_between(0, arrays, 2**31) as i:
        entry = f.at(table) + i + (FAULT_SLOT + 1)
        entry.store(f.at(entry.load() + object.__basicsize__).load())  # an array's first field is its data's address
    f.record_time(times, f.constant(0))
    with f.loop_between(0, count, 2**31) as i:
        function, arguments, parts = ((f.at(phases) + i * 3 + field).load() for field in range(3))
        shared = pool.binary("ne", 0) & parts.binary("ne", 1)
        with f.when(shared ^ True), f.loop_between(0, parts, 2**16) as part:
            f.call(function, table, arguments, f.index(part), scratch)
        with f.when(shared):
            number = ((state + State.TICKET).load() >> 16) + 2
            for field, value in enumerate((function, arguments, table, scratch, stride), State.FUNCTION):
                (state + field).store(value)
            f.release(state + State.TICKET, (number << 16) + parts)
            f.call(function, table, arguments, f.constant(0), scratch)
            with f.loop_between(1, parts, 2**16) as part, f.claiming(state + part * LINE, number):
                f.call(function, table, arguments, f.index(part), scratch)
            with f.loop_between(1, parts, 2**16) as part, f.when(f.acquire(state + part * LINE) <= number):
                spins = [f.constant(0)]
                with f.repeat(spins) as again:
                    f.pause(state, spins[0])
                    spins[0] += 1
                    again.append(f.acquire(state + part * LINE) <= number)
        f.record_time(times, f.index(i + 1))
    return f.text(f"@{SYMBOL}(ptr %job) nounwind")


def _work_source(target: Target) -> str:
    """Returns once the pool has been idle for a while."""
    f = _Writer(target)
    state, part = Pointer(f, "%state", I64), Vec(f, "%part", I64)
    carried = [f.constant(0), f.constant(0), f.constant(0)]
    with f.repeat(carried) as again:
        seen, spins, idle = carried
        ticket = f.acquire(state + State.TICKET)
        is_new = ticket.binary("ne", seen)
        claim = state + f.bounded(part, 2**16) * LINE
        with f.when(is_new & (part < (ticket & 0xFFFF))), f.claiming(claim, ticket >> 16):
            function, arguments, table, scratch, stride = ((state + State.FUNCTION + i).load() for i in range(5))
            f.call(function, table, arguments, part, scratch + stride * part)
        f.pause(state, spins)
        zero = f.constant(0)
        busy = is_new | f.acquire(state + State.RUNNING).cast(BOOL)
        carried[:] = [ticket, is_new.select(zero, spins + 1), busy.select(zero, idle + 1)]
        again.append(carried[2] < _IDLE_YIELDS * _SPINS_PER_YIELD)
    return f.text(f"@{SYMBOL}(ptr %state, i64 %part) nounwind")


class Driver:
    """`run(job)` and `work(state, part)` release the GIL."""

    def __init__(self) -> None:
        target = runnable_targets()["portable"]
        run, work = (compile_function(source(target), target) for source in (_run_source, _work_source))
        library = Library([run, work], target)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers may still be in this code while Python exits
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address(run))
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address(work))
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
