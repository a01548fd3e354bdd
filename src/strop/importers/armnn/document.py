"""An Arm NN network as plain objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from strop.ir.types import Array, DType, Quantization, Shape


class Info(NamedTuple):
    """A tensor's shape, type and quantisation: Arm NN's TensorInfo. A shape of None is left to be inferred."""

    shape: Shape | None
    dtype: DType
    quantization: Quantization | None


class Constant(NamedTuple):
    """Weights or other fixed data that belong to a layer."""

    data: Array
    quantization: Quantization | None


class Connection(NamedTuple):
    """The output slot that an input reads, and the shape under which it reads it, if that is another."""

    guid: int
    slot: int
    shape: Shape | None = None


@dataclass(eq=False)
class ArmLayer:
    """One layer of a network.

    `settings` holds the descriptor's fields without their `m_`, and its enums by name. `constants` count as further
    inputs, in their order. `binding` is the id of an Input or an Output.
    """

    guid: int
    kind: str
    name: str
    inputs: Sequence[Connection]
    outputs: Sequence[Info]
    settings: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Constant] = field(default_factory=dict)
    binding: int = 0
