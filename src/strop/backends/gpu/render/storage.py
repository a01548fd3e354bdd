"""How a partition's tensors lie in memory."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from strop.ir.graph import Value
from strop.ir.types import F16, DType

CHUNK = 16
"""The bytes of the widest access. Every buffer starts on a multiple of it."""


class Layout(NamedTuple):
    """Where a tensor lies within a larger one: in runs of `run` elements that are `stride` apart, from `offset` on."""

    run: int
    stride: int
    offset: int


class Part(NamedTuple):
    """An input of the concatenation `whole`. It has no memory of its own."""

    whole: Value
    layout: Layout


@dataclass(frozen=True)
class Storage:
    """How tensors are stored.

    `halves` are float32 tensors that are stored as float16. A value of `watched` that is not finite is a fault.
    `parts` are written straight into the concatenation that joins them.
    """

    halves: Collection[Value] = ()
    watched: Collection[Value] = ()
    parts: Mapping[Value, Part] = field(default_factory=dict)

    def dtype(self, tensor: Value) -> DType:
        return F16 if tensor in self.halves else tensor.dtype

    def nbytes(self, tensor: Value) -> int:
        return tensor.type.size * self.dtype(tensor).itemsize

    def home(self, tensor: Value) -> Value:
        """The tensor whose buffer holds this one."""
        return self.home(self.parts[tensor].whole) if tensor in self.parts else tensor

    def layouts(self, tensor: Value) -> list[Layout]:
        """From the tensor to its home, through each concatenation in turn."""
        part = self.parts.get(tensor)
        return [part.layout, *self.layouts(part.whole)] if part else []
