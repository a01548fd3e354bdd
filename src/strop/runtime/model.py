"""A model as an artifact describes it, so that a session need not read the model's own file."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from strop.artifact.deferred import Deferred
from strop.artifact.program import ModelData
from strop.errors import Error
from strop.ir.graph import Layer
from strop.ir.metadata import Metadata
from strop.ir.model import Model, Region
from strop.ir.types import Array, TensorInfo, TensorType


def described(model: Model, signature: str | None = None) -> ModelData:
    metadata = None
    with suppress(Error):  # it is read again, and refused, if anyone asks for it
        metadata = Deferred(model.metadata)
    keys = tuple(key if isinstance(key, str) else (signature, i) for i, key in enumerate(model.state_keys))
    return ModelData(
        model.inputs,
        model.outputs,
        model.boundary,
        Deferred(model.layers),
        Deferred(model.state),
        model.static_inputs,
        model.default_shapes,
        model.defaults,
        model.signatures,
        keys,
        metadata,
    )


class StoredModel(Model):
    """`parse` gives the model itself. It is called only for what the description cannot answer."""

    def __init__(self, data: ModelData, parse: Callable[[], Model]) -> None:
        self.data, self._parse = data, parse
        self.inputs, self.outputs, self.state = data.inputs, data.outputs, data.state.get()
        self.static_inputs, self.default_shapes = data.static_inputs, data.default_shapes

    @cached_property
    def whole(self) -> Model:
        return self._parse()

    @cached_property
    def layers(self) -> tuple[Layer, ...]:  # type: ignore[override]
        return self.data.layers.get()

    @property
    def metadata(self) -> Metadata:
        return self.data.metadata.get() if self.data.metadata else self.whole.metadata

    @property
    def signatures(self) -> tuple[str, ...]:
        return self.data.signatures

    @property
    def boundary(self) -> tuple[list[str], list[str]]:
        return self.data.boundary

    @property
    def state_keys(self) -> Sequence[Hashable]:
        return self.data.state_keys

    @property
    def defaults(self) -> tuple[TensorInfo, ...]:
        return self.data.defaults

    def with_signature(self, name: str) -> Model:
        return self.whole.with_signature(name)

    def overriding(self, names: Collection[str]) -> Model:
        return self.whole.overriding(names) if any(info.name in names for info in self.defaults) else self

    def with_outputs(self, names: Sequence[str]) -> Model:
        return self.whole.with_outputs(names)

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        return self.whole.bind(types, values)
