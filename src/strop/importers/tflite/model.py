"""A TFLite document as a Model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from strop.errors import Error, Unsupported
from strop.importers.tflite import operators  # noqa: F401 (fills LOWERINGS)
from strop.importers.tflite.binding import Remainder
from strop.importers.tflite.call import LOWERINGS
from strop.importers.tflite.document import Document, Tensor
from strop.ir.model import Model, Region
from strop.ir.types import Array, TensorType
from strop.ir.verify import check_type


class TFLiteModel(Model):
    """The main subgraph, or one signature under its own names for inputs and outputs.

    Unknown operators are refused when the model is bound, unless `stand_ins` leaves them to a plug-in backend.
    """

    def __init__(self, document: Document, signature: str | None = None, stand_ins: bool = False) -> None:
        self.document, self.signature, self.stand_ins = document, signature, stand_ins
        if signature is None:
            self.subgraph = document.subgraphs[0]
            inputs, outputs = ([(t.name, t) for t in side] for side in (self.subgraph.inputs, self.subgraph.outputs))
        elif entry := document.signatures.get(signature):
            self.subgraph, inputs, outputs = entry.subgraph, list(entry.inputs.items()), list(entry.outputs.items())
        else:
            known = ", ".join(map(repr, document.signatures)) or "none"
            raise Error(f"the model has no signature {signature!r}; it has {known}")
        self.inputs, self.outputs = (tuple(replace(t.info, name=n) for n, t in side) for side in (inputs, outputs))
        self.input_tensors, self.output_tensors = [t for _, t in inputs], [t for _, t in outputs]
        self.layers = tuple(operator.layer for operator in self.subgraph.operators)
        self.variables = [t for t in self.subgraph.tensors if t.is_variable and t not in self.input_tensors]
        self.state = tuple(map(_initial_value, self.variables))

    @cached_property
    def unsupported(self) -> Collection[str]:
        """Every operator that has no lowering."""
        return dict.fromkeys(o.kind for o in self.subgraph.operators if o.kind not in LOWERINGS)

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        if self.unsupported and not self.stand_ins:
            raise Unsupported(f"the model needs what Strop lacks: {', '.join(self.unsupported)}")
        given, wanted = self.input_tensors + self.variables, self.output_tensors + self.variables
        return Remainder(self.subgraph.operators, given, wanted).bind(types, values)


def _initial_value(tensor: Tensor) -> Array:
    check_type(TensorType(tensor.dtype, tensor.shape))
    zero = tensor.quantization.zero_point if tensor.quantization and tensor.dtype == np.int8 else 0
    return np.full(tensor.shape, np.array(zero).astype(tensor.dtype))
