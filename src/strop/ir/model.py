"""A model before its shapes are bound."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from strop.errors import Error
from strop.ir.graph import Graph, Layer
from strop.ir.metadata import Metadata
from strop.ir.spelling import listed
from strop.ir.types import Array, Shape, TensorInfo, TensorType


class Model(ABC):
    """What an importer returns: a recipe for a static graph, given the input types.

    `state` holds the initial values of tensors kept from run to run. They follow `inputs` in the graph's inputs, and
    their next values follow `outputs` in the last region's outputs.
    `static_inputs` are those whose values, not only their shapes, decide the graph (a target shape, a condition).
    `default_shapes` are the file's own sizes for inputs with free dimensions, where it has ones that can be run.
    """

    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    layers: tuple[Layer, ...] = ()
    state: tuple[Array, ...] = ()
    static_inputs: tuple[int, ...] = ()
    default_shapes: list[Shape] | None = None

    def check(self) -> None:  # noqa: B027 (most models are refused as they are read)
        """Refuse what no choice of shapes could make run."""

    @property
    def metadata(self) -> Metadata:
        return Metadata()

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of the model's entry points, if its format has them."""
        return ()

    def with_signature(self, name: str) -> "Model":
        """One of `signatures` as a model of its own, on the same weights."""
        raise Error(f"the model has no signature {name!r}; only TFLite models have signatures")

    @property
    def boundary(self) -> tuple[list[str], list[str]]:
        """The names by which `layers` know the inputs, and the outputs."""
        return [info.name for info in self.inputs], [info.name for info in self.outputs]

    @property
    def state_keys(self) -> Sequence[Hashable]:
        """A key for each tensor of `state`. The signatures of one model share the tensors that have the same key."""
        return range(len(self.state))

    @property
    def defaults(self) -> tuple[TensorInfo, ...]:
        """The inputs that have a default value, and so are not in `inputs`."""
        return ()

    def overriding(self, names: Collection[str]) -> "Model":
        """This model, taking as further inputs those of `names` that have a default value and so are not in `inputs`.

        The same names give the same object, and with no such name that is the model itself.
        """
        return self

    def with_outputs(self, names: Sequence[str]) -> "Model":
        """This model with some of its inner tensors as further outputs, by name."""
        raise Error(f"the model has no output named {names[0]!r}; its outputs are {listed(self.outputs)}")

    @abstractmethod
    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> "Region":
        """Build the graph for these input types (state included); `values` holds the static inputs.

        Shapes may hold open sizes, and so may an array of `values`, which is then an array of objects.
        The graph has one input for each of `types`, whether it reads it or not.
        """


@dataclass(frozen=True)
class Region:
    """As much of a model as has static shapes. If more follows, the graph's outputs are the inputs of `rest`."""

    graph: Graph
    rest: Model | None = None


class StaticModel(Model):
    """A finished graph as a model."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.inputs, self.outputs = (
            tuple(TensorInfo(v.name or f"{side}_{i}", v.shape, v.dtype, v.quantization) for i, v in enumerate(values))
            for side, values in (("input", graph.inputs), ("output", graph.outputs))
        )

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        return Region(self._graph)
