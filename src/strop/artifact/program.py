"""A compiled model as plain data: regions, their partitions, and what the model looks like from outside."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from strop.artifact.deferred import Deferred
from strop.artifact.signature import Signature
from strop.ir.graph import Graph, Layer
from strop.ir.metadata import Metadata
from strop.ir.types import Array, Shape, TensorInfo, TensorType

if TYPE_CHECKING:
    from strop.artifact.step import Step


@dataclass(frozen=True)
class GraphCode:
    """A partition that CpuRef runs."""

    graph: Deferred[Graph]


@dataclass(frozen=True)
class ControlCode:
    """A loop or a branch that Python drives. `graph` has its node, with empty bodies; `bodies` has their code."""

    graph: Deferred[Graph]
    bodies: Sequence["ProgramData"]


@dataclass(frozen=True)
class PartitionData:
    """A compiled partition.

    It reads and writes numbered slots. `code` is None if the backend cannot store what it compiled.
    """

    backend: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    types: tuple[TensorType, ...]
    code: object


class Description(NamedTuple):
    """What profiles and listings show of a program. No run needs it, and it is stored without its weights."""

    graph: Graph
    partitions: Sequence[Graph]
    steps: Sequence["Step"]

    def for_storing(self) -> "Description":
        return self._replace(steps=[step.for_storing() for step in self.steps])


class GrowingState(NamedTuple):
    """An input and an output that the partitions see as a buffer of this type, with the tensor in its first rows."""

    input: int
    output: int
    buffer: TensorType


@dataclass(frozen=True)
class ProgramData:
    """A compiled graph. The first slots hold the inputs. An output is a slot or a constant."""

    inputs: int
    partitions: Sequence[PartitionData]
    outputs: Deferred[list[int | Array]]
    output_types: tuple[TensorType, ...]
    description: Deferred[Description]
    growing: Sequence[GrowingState] = ()

    @property
    def is_storable(self) -> bool:
        return all(partition.code is not None for partition in self.partitions)


@dataclass(frozen=True)
class RegionData:
    """A region of a model, compiled for the inputs of `signature`. Unless it `is_last`, one of `successors` follows.

    `static_inputs` lists those of its outputs whose values choose that successor. `tuning` is what a tuning file gave
    for each
    kernel: "hit", or why it is missing or "stale".
    """

    signature: Signature
    program: ProgramData
    is_last: bool
    static_inputs: tuple[int, ...]
    tuning: Mapping[str, str] = field(default_factory=dict)
    successors: Sequence["RegionData"] = ()


@dataclass(frozen=True)
class ModelData:
    """The members of a `Model` that a session shows or needs before it runs."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    boundary: tuple[list[str], list[str]]
    layers: Deferred[tuple[Layer, ...]]
    state: Deferred[tuple[Array, ...]]
    static_inputs: tuple[int, ...]
    default_shapes: list[Shape] | None
    defaults: tuple[TensorInfo, ...]
    signatures: tuple[str, ...]
    state_keys: tuple[Hashable, ...]
    metadata: Deferred[Metadata] | None
