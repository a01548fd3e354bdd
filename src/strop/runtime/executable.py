"""What the runtime asks of a compiled partition."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from strop.ir.size import Sizes
from strop.ir.types import Array
from strop.runtime.spans import Spans

if TYPE_CHECKING:
    from strop.artifact.step import Step

NO_SIZES: Sizes = MappingProxyType({})


class Executable(Protocol):
    """One compiled partition. Any number of threads may call it at once."""

    @property
    def steps(self) -> Sequence["Step"]: ...

    @property
    def arena_bytes(self) -> int:
        """The memory planned for tensors between steps."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Inputs are C-contiguous, aligned and of the graph's types. Outputs are new arrays that the caller owns."""

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], Spans]:
        """As `run`, with each step's start and end in nanoseconds since the call began."""

    def close(self) -> None:
        """Release memory and threads once the runs in progress have ended."""


class StoredExecutable(ABC):
    """An Executable that runs plain data, `code`, and so can go into an artifact. Its graph may have open sizes.

    `code` is None where this one partition cannot be stored. One that is loaded from an artifact has no `steps`.
    """

    code: object
    steps: Sequence["Step"] = ()

    @property
    def arena_bytes(self) -> int:
        return 0

    @abstractmethod
    def run(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]: ...

    def run_into(self, inputs: Sequence[Array], sizes: Sizes, out: Sequence[Array | None]) -> list[Array]:
        """As `run`, writing to arrays of `out` where it can. An output that is not such an array is a new one."""
        return self.run(inputs, sizes)

    def run_keeping(self, inputs: Sequence[Array], sizes: Sizes, keep: Sequence[bool]) -> list[Array]:
        """As `run`, but each output with `keep` may stay on a device, and come back as a later run's input.

        Such a tensor has a shape and a type. `np.asarray` gives its contents.
        """
        return self.run([*map(np.asarray, inputs)], sizes)

    @abstractmethod
    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], Spans]: ...

    @abstractmethod
    def planned_bytes(self, sizes: Sizes) -> tuple[int, int]:
        """The host memory that it keeps, which is its weights, and the further memory that one run takes."""

    def close(self) -> None:  # noqa: B027 (most hold nothing that must be released)
        pass


@runtime_checkable
class Float16Executable(Protocol):
    """An Executable that can name the layers which `fp16` would have harmed."""

    @property
    def kept_in_float32(self) -> tuple[str, ...]: ...


@runtime_checkable
class DeviceExecutable(Protocol):
    """An Executable whose tensors live on a GPU."""

    def run_on_device(self, tensors: Sequence[Any], sizes: Sizes = NO_SIZES) -> list[Any]: ...

    def stopwatch(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> Callable[[], float]: ...
