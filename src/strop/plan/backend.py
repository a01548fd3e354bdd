"""The protocol between the runtime and a backend, built in or plugged in."""

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from strop.artifact.schedule import Chooser
from strop.ir.graph import Graph, Node
from strop.plan.deadline import NEVER, Deadline
from strop.runtime.executable import Executable


class CodeCache(Protocol):
    """Compiled code, by a key that covers all that went into it: source, compiler, options and device."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, code: bytes) -> None: ...


class NoCache:
    """The cache that keeps nothing."""

    def get(self, key: str) -> bytes | None:
        return None

    def put(self, key: str, code: bytes) -> None:
        pass


@dataclass(frozen=True)
class Options:
    """What the user asked of the backends. `threads=None` leaves the number to the backend.

    `system` is set when the code is for a compiled file, and so perhaps for another machine. `processor` names that
    machine's, if it is a remote board. A slow compile should call `deadline.check()` between its kernels.
    """

    threads: int | None = None
    device: str | None = None
    fp16: bool = False
    fast_math: bool = False
    cache: CodeCache = field(default_factory=NoCache)
    system: str | None = None
    processor: str | None = None
    deadline: Deadline = field(default=NEVER, repr=False, compare=False)

    def device_among(self, *drivers: str) -> str | None:
        """The entry of `device`, a list such as "cuda:0,cpu:avx2", that names one of `drivers`."""
        entries = (entry.strip() for entry in (self.device or "").split(","))
        return next((entry for entry in entries if entry.partition(":")[0] in drivers), None)


class Backend(Protocol):
    """A way to run graphs, such as CpuAcc.

    Made from Options; the constructor raises Unavailable, with the cure, where the backend cannot run.
    """

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """The device, driver, precision and thread count: all that a timing depends on besides its problem."""

    def declines(self, node: Node) -> str | None:
        """Why this backend cannot run `node`, or None. Accepting is a promise: `compile` must then succeed."""

    def compile(self, graph: Graph, choose: Chooser) -> Executable:
        """Compile a partition, whose outputs are distinct and each made by one of its nodes.

        Raises ScheduleRefused only for a schedule other than a space's default.
        """


@runtime_checkable
class OpenBackend(Protocol):
    """A Backend that compiles graphs with open sizes, to a StoredExecutable. The others are given only integers."""

    takes_open_sizes: bool
