"""A whole compiled model: the content of a compiled file, of a cached network and of a pickled session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from strop.artifact import container
from strop.artifact.constants import Constant
from strop.artifact.native import Platform
from strop.artifact.program import ModelData, RegionData


@dataclass(frozen=True)
class Build:
    """The model's first regions for one target. `platform` is None if they hold no code for a CPU."""

    platform: Platform | None
    backends: tuple[str, ...]
    regions: Sequence[RegionData]


@dataclass(frozen=True)
class CompiledModel:
    """`builds` has the best target first. `origin` says what it was compiled from, and with which options.

    `kernels` holds cached kernels, for a model that has to be compiled again all the same. `state` is the keyword
    of that name.
    """

    model: ModelData | None
    builds: Sequence[Build]
    origin: Mapping[str, object] = field(default_factory=dict)
    kernels: Mapping[bytes, bytes] = field(default_factory=dict)
    state: Mapping[str, str] | None = None

    def write(self, stream: BinaryIO) -> None:
        constants: dict[bytes, Constant] = {}
        container.write(stream, {"compiled": container.encode(self, constants)}, constants.values())

    @staticmethod
    def read(stored: container.Container) -> "CompiledModel":
        compiled: CompiledModel = stored.decode("compiled")
        return compiled
