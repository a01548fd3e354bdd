"""The main graph as a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from strop.errors import Error, require
from strop.importers.onnx.body import Body
from strop.importers.onnx.metadata import with_image_facts
from strop.importers.onnx.regions import OnnxOperations
from strop.ir.graph import Value
from strop.ir.metadata import Metadata
from strop.ir.model import Model, Region
from strop.ir.spelling import listed
from strop.ir.types import DATA_DEPENDENT, F32, Array, TensorInfo, TensorType


class OnnxModel(Model):
    def __init__(self, body: Body, header: Metadata | None = None) -> None:
        self._header = Metadata() if header is None else header
        self.inputs = tuple(body.declared[name] for name in body.inputs)
        self.outputs = tuple(body.declared.get(name) or TensorInfo(name, None, F32) for name in body.outputs)
        self.layers = tuple(operation.layer for operation in body.walk() if operation.layer)
        self.static_inputs = _switches(body)
        parameters = [Value(TensorType(info.dtype, ()), name=info.name) for info in self.inputs]
        scope = {**body.constants, **dict(zip(body.inputs, parameters, strict=True))}
        self._whole = OnnxOperations(body.operations, body.outputs, scope, parameters)
        self._body = body
        self._overridden: dict[tuple[str, ...], Model] = {}

    @cached_property
    def metadata(self) -> Metadata:
        return with_image_facts(self._header, self.inputs, self.outputs)

    @property
    def defaults(self) -> tuple[TensorInfo, ...]:
        return tuple(self._body.declared[name] for name in self._body.defaults)

    def overriding(self, names: Collection[str]) -> Model:
        body = self._body
        if not (fed := tuple(name for name in body.defaults if name in names)):
            return self
        if fed not in self._overridden:
            constants = {name: value for name, value in body.constants.items() if name not in fed}
            self._overridden[fed] = OnnxModel(replace(body, inputs=body.inputs + fed, constants=constants, defaults=()))
        return self._overridden[fed]

    def with_outputs(self, names: Sequence[str]) -> Model:
        body = self._body
        known = {*body.inputs, *body.constants, *(name for operation in body.operations for name in operation.outputs)}
        if unknown := [name for name in names if name not in known - {""}]:
            raise Error(f"the model computes no tensor named {unknown[0]!r}; its outputs are {listed(self.outputs)}")
        return OnnxModel(replace(body, outputs=(*body.outputs, *names)))

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        region = self._whole.bind(types, values)
        if region.rest is None:
            for info, value in zip(self.outputs, region.graph.outputs, strict=True):
                fits = (
                    info.dtype == value.dtype or DATA_DEPENDENT in value.shape or info.name not in self._body.declared
                )
                require(fits, f"the output {info.name!r} is {value.dtype}, not {info.dtype}")
        return region


def _switches(body: Body) -> tuple[int, ...]:
    """The single integers and booleans among the inputs that alone decide an If, such as a sample rate.

    Binding them with the shapes spares each run a region that would only compute the condition.
    """
    sources: dict[str, frozenset[int] | None] = dict.fromkeys(body.constants, frozenset())
    for position, name in enumerate(body.inputs):
        info = body.declared[name]
        sources[name] = frozenset([position]) if info.dtype.kind != "f" and info.shape in ((), (1,)) else None
    switches: set[int] = set()
    for operation in body.operations:
        if operation.operator == "If":
            switches |= sources[operation.inputs[0]] or set()
        parts = [sources[name] for name in operation.reads if operation.operator not in ("Shape", "Size")]
        union = None if None in parts else frozenset(position for part in parts for position in part or ())
        sources.update(dict.fromkeys(operation.outputs, union))
    return tuple(sorted(switches))
