"""What every operator declares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from strop.ir.types import Array, TensorType


@dataclass(frozen=True)
class Op(ABC):
    """An operator: a frozen dataclass whose fields are its attributes."""

    @property
    def pure(self) -> bool:
        """Whether equal inputs give equal outputs, so that they may be computed ahead or just once."""
        return all(node.op.pure for body in self.bodies for node in body.nodes)

    @abstractmethod
    def infer(self, *inputs: TensorType) -> TensorType | Sequence[TensorType]:
        """The output types. Raises InvalidModel for anything that a kernel could not rely on."""

    @abstractmethod
    def evaluate(self, *inputs: Array) -> Array | Sequence[Array]:
        """The operator's meaning in NumPy. It never writes to its inputs, and may return views of them."""

    def macs(self, *inputs: TensorType) -> int:
        """Multiply-accumulates in one run."""
        return 0

    @property
    def is_storable(self) -> bool:
        """Whether its attributes are plain data, so that it can go into an artifact."""
        return all(node.op.is_storable for body in self.bodies for node in body.nodes)

    @property
    def bodies(self) -> Sequence[Any]:
        """The graphs among its attributes."""
        return ()

    @property
    def name(self) -> str:
        return type(self).__name__
