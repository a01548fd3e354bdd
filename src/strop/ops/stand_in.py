"""The placeholder for an operator that Strop does not know."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from strop.errors import Unsupported
from strop.ir.op import Op
from strop.ir.types import Array, TensorType


@dataclass(frozen=True)
class StandIn(Op):
    """An unknown operator, with the output types that the model declares. Only a plug-in backend can run it.

    `options` holds its attributes as the model stores them, such as a TFLite custom operator's FlexBuffer.
    """

    pure = False

    operator: str
    outputs: tuple[TensorType, ...]
    options: bytes = field(default=b"", repr=False)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        return self.outputs

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        raise Unsupported(f"{self.operator} is a stand-in; list a plug-in backend that runs it")
