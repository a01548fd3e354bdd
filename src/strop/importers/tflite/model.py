"""The Model that a session makes of a TFLite file."""

import copy
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from strop.errors import Error, Unsupported
from strop.importers.tflite.binding import Scope, TFLiteOperations
from strop.importers.tflite.call import LOWERINGS
from strop.importers.tflite.document import Document
from strop.importers.tflite.variables import initial_state, without_resources
from strop.ir.graph import Value
from strop.ir.metadata import Metadata
from strop.ir.model import Model, Region
from strop.ir.spelling import listed
from strop.ir.types import Array, TensorType
from strop.ops.builder import Builder


class TFLiteModel(Model):
    """A TFLite file's main subgraph, or one of its signatures with that signature's input and output names.

    Unknown operators are refused by `check`, unless `stand_ins` leaves them to a plug-in backend.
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
        # A free height or width is usually declared as 1, which no window fits.
        if all(size >= 0 for tensor in self.input_tensors for size in tensor.signature[1:]):
            self.default_shapes = [tensor.shape for tensor in self.input_tensors]
        self._reachable = self.subgraph.reachable()
        self.layers = tuple(operator.layer for subgraph in self._reachable for operator in subgraph.operators)
        self._program, initializers = without_resources(self.subgraph)
        declared = (t for t in self._program.tensors if t.is_variable and t not in self.input_tensors)
        self.variables = list(declared)
        self.state = () if self.unsupported and not stand_ins else initial_state(self.variables, initializers)

    @cached_property
    def metadata(self) -> Metadata:
        from strop.importers.tflite.metadata import read_metadata

        if self.document.file is None:
            return Metadata()
        tensors, infos = self.input_tensors + self.output_tensors, self.inputs + self.outputs
        names, main = dict(zip(tensors, (info.name for info in infos), strict=True)), self.document.subgraphs[0]
        sides = (main.inputs, main.outputs) if self.subgraph is main else ([], [])
        return read_metadata(self.document.file.data, *([names.get(t, t.name) for t in side] for side in sides))

    @property
    def signatures(self) -> tuple[str, ...]:
        return tuple(self.document.signatures)

    @cached_property
    def state_keys(self) -> list[Hashable]:
        """A resource goes by its name, since each subgraph has a tensor of its own for it."""
        own = {tensor for subgraph in self._reachable for tensor in subgraph.tensors}
        return [tensor if tensor in own else tensor.name for tensor in self.variables]

    def with_outputs(self, names: Sequence[str]) -> "TFLiteModel":
        made = {tensor.name: tensor for operator in self._program.operators for tensor in operator.outputs}
        if unknown := [name for name in names if name not in made]:
            raise Error(f"the model computes no tensor named {unknown[0]!r}; its outputs are {listed(self.outputs)}")
        model = copy.copy(self)
        model.output_tensors = [*self.output_tensors, *(made[name] for name in names)]
        model.outputs = (*self.outputs, *(made[name].info for name in names))
        return model

    def with_signature(self, name: str) -> "TFLiteModel":
        return TFLiteModel(self.document, name, self.stand_ins)

    @property
    def boundary(self) -> tuple[list[str], list[str]]:
        return [tensor.name for tensor in self.input_tensors], [tensor.name for tensor in self.output_tensors]

    @cached_property
    def unsupported(self) -> Collection[str]:
        """Every operator that has no lowering, and every kind of tensor that cannot be held."""
        found: dict[str, None] = {}
        for subgraph in self._program.reachable():
            found |= {operator.kind: None for operator in subgraph.operators if operator.kind not in LOWERINGS}
        return found | self._unsupported_tensors

    @cached_property
    def _unsupported_tensors(self) -> dict[str, None]:
        sides = [
            side for s in self._program.reachable() for side in (s.inputs, s.outputs, *(o.inputs for o in s.operators))
        ]
        return {f"{t.stored_as} tensors": None for side in sides for t in side if t and t.stored_as and t.data is None}

    def check(self) -> None:
        lacking = self._unsupported_tensors if self.stand_ins else self.unsupported
        if not lacking:
            return
        start = {t: Value(TensorType(t.dtype, t.shape)) for t in self.input_tensors + self.variables}
        others = () if self._unsupported_tensors else Scope(Builder(), start).refusals(self._program.operators)
        cure = "convert it again with other operators, or run them in a plug-in backend"
        raise Unsupported("; ".join([f"Strop does not support this model's {', '.join(lacking)}", *others, cure]))

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        self.check()
        given, wanted = self.input_tensors + self.variables, self.output_tensors + self.variables
        return TFLiteOperations.between(self._program.operators, given, wanted).bind(types, values)
