"""The protocol between the runtime and a backend, built in or plugged in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from strop.artifact.schedule import Chooser
from strop.artifact.step import Step
from strop.ir.graph import Graph, Node
from strop.ir.types import Array
from strop.runtime.spans import Spans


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
    """What the user asked of the backends. `threads=None` leaves the number to the backend."""

    threads: int | None = None
    device: str | None = None
    fp16: bool = False
    fast_math: bool = False
    cache: CodeCache = field(default_factory=NoCache)

    def device_among(self, *drivers: str) -> str | None:
        """The entry of `device`, a list such as "cuda:0,cpu:avx2", that names one of `drivers`."""
        entries = (entry.strip() for entry in (self.device or "").split(","))
        return next((entry for entry in entries if entry.partition(":")[0] in drivers), None)


class Executable(Protocol):
    """One compiled partition. Any number of threads may call it at once."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def arena_bytes(self) -> int:
        """The memory planned for tensors between steps."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Inputs are C-contiguous, aligned and of the graph's types. Outputs are new arrays that the caller owns."""

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], Spans]:
        """As `run`, with each step's start and end in nanoseconds since the call began."""

    def close(self) -> None:
        """Release memory and threads once the runs in progress have ended."""


class Backend(Protocol):
    """Made from Options; the constructor raises Unavailable, with the cure, where the backend cannot run."""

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
