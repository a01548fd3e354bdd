"""Compiled code for a CPU, as plain data, and the layouts that native code and the runtime agree on.

A partition is an *image* of machine code, with a function for each phase of each kernel, and a list of instructions
for the *driver*, a small native interpreter. The instructions work on int64 *registers*, which hold every size and
every address. Those from `sizing` compute the sizes and place the tensors in the workspace; those from `running` call
the phases. So the code embeds no address, no open size and no thread count.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from strop.artifact.constants import Constant
from strop.ir.size import Dim
from strop.ir.types import Array, TensorType


class Opcode(IntEnum):
    """An instruction is `INSTRUCTION_WORDS` int64s: the opcode, then a, b, c and d. `r` is the registers."""

    RETURN = 0
    CALL = 1
    """Run the phase at byte a of the image on up to r[c] threads, or not at all if that is zero or less.

    The numbers of the registers that it reads are listed from word b. Its time counts for step d.
    """
    ADD = 2
    """r[a] = r[b] + r[c], and likewise the next four. Division rounds down, and gives zero if r[c] is zero."""
    MULTIPLY = 3
    DIVIDE = 4
    MIN = 5
    MAX = 6
    JUMP_IF_LESS = 7
    """Go on at word a if r[b] < r[c]."""
    COPY = 8
    """Copy r[c] bytes from the address r[b] to the address r[a]."""
    FAIL = 9
    """Report the Status a."""


INSTRUCTION_WORDS = 5


class Register(IntEnum):
    STATUS = 0
    """One byte for each member of `Status`."""
    WORKSPACE = 1
    """The address of the arena, which each thread's scratch follows."""
    ARENA_BYTES = 2
    SCRATCH_BYTES = 3
    SELF = 4
    """The address of the registers."""
    ARRAYS = 5
    """The address of each input and then of each stored output, from here on."""


class Status(IntEnum):
    INDEX_OUT_OF_RANGE = 0
    WINOGRAD_AVOIDED = 1
    POOLS_BUSY = 2
    ENDLESS_LOOP = 3
    BOX_TOO_LARGE = 4
    FLOAT16_OVERFLOW = 5


class Job(IntEnum):
    """The int64s that the driver's `run` is given."""

    INSTRUCTIONS = 0
    START = 1
    """The word to start at."""
    IMAGE = 2
    REGISTERS = 3
    NUMPY_ARRAYS = 4
    """How many registers from `Register.ARRAYS` hold a NumPy array's id, to be replaced by its data's address."""
    TIMES = 5
    """Zero, or where to write the clock at the start, followed by a sum for each step that its ticks are added to."""
    POOLS = 6
    """Zero, or the first of a list of Strop's pools. The first one that is free helps."""
    CALLERS_POOL = 7
    """Zero, or a pool to use without asking. It need have only the first two fields of `Pool`."""
    TASK = 8
    """The address of the driver's `task`."""
    CLOCK = 9
    """On 32-bit Arm, if there are `TIMES`: the address of the C library's `clock_gettime`, with 32-bit seconds."""


LINE = 16
"""The int64s from one line of a pool to the next: two cache lines, since processors fetch them in pairs."""
PARTS_PER_THREAD = 8


class Pool(IntEnum):
    """A pool is an array of lines: these fields, those of `Work`, then those of `Thread` for each thread."""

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


class DriverCode(NamedTuple):
    """The machine code of `run(job)`, a worker's `work(pool, thread)`, and the two functions of `Pool.SHARE`."""

    run: bytes
    work: bytes
    share: bytes
    task: bytes


@dataclass(frozen=True)
class Platform:
    """What a machine must be to run some code. `name` is the target's, and `features` are by LLVM's names."""

    name: str
    architecture: str
    system: str
    features: tuple[str, ...]


class View(NamedTuple):
    """An output as the memory of the array of this number. It is `copied` if that is an input or another output."""

    array: int
    type: TensorType
    copied: bool


@dataclass(frozen=True)
class NativeCode:
    """`registers` are the first values. Those of `dims` and the addresses of `constants` are filled in for a run.

    A run writes to arrays of the types `stored`. They are the outputs, unless there are `views`.
    `most_threads` is how many threads any phase can use. No arena could be smaller than `peak_live_bytes`.
    `watched` are the stored arrays in which an infinity or a NaN may mean that float16 has lost a value.
    """

    platform: Platform
    driver: DriverCode
    image: bytes
    instructions: Array
    sizing: int
    running: int
    registers: Array
    dims: Mapping[Dim, int]
    constants: Mapping[int, Constant]
    inputs: int
    stored: tuple[TensorType, ...]
    views: tuple[View, ...] | None
    steps: int
    most_threads: int
    peak_live_bytes: int
    watched: tuple[int, ...] = ()
