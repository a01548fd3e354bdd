"""Lowers a model's operations, and cuts the graph wherever lowering needs something that only a run can tell."""

from abc import abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

from strop.errors import Unsupported
from strop.ir.graph import Value
from strop.ir.model import Model, Region
from strop.ir.size import size_array, substituted
from strop.ir.types import DATA_DEPENDENT, Array, TensorType
from strop.ops.builder import Builder
from strop.ops.sizes import SizeValues


@dataclass(frozen=True)
class Stacked:
    """A sequence whose tensors are the rows of one tensor, so that its length may be an open size."""

    rows: Value


Item: TypeAlias = Value | tuple[Value, ...] | Stacked | None
"""What a name stands for: a tensor, a sequence of tensors, or an optional that is empty."""


def tensors_in(items: Iterable[Item]) -> list[Value]:
    held = (item.rows if isinstance(item, Stacked) else item for item in items)
    return [value for item in held for value in ((item,) if isinstance(item, Value) else item or ())]


class Undecided(Exception):
    """Lowering needs the values of these tensors, or just their shapes, and only a run can tell.

    `progress` holds tensors that the operation has made so far, and that it will be given when it is lowered again.
    """

    def __init__(
        self, values: Iterable[Value] = (), shapes: Iterable[Value] = (), progress: Iterable[Value] = ()
    ) -> None:
        self.values, self.shapes, self.progress = list(values), list(shapes), tuple(progress)

    def is_about(self, tensors: Iterable[Value]) -> bool:
        """Whether ending the region after these tensors would settle it."""
        return bool(needed := {*self.values, *self.shapes}) and needed.issubset(tensors)


class Splice(Exception):
    """These operations, which read these constants, take the place of the one that is being lowered."""

    def __init__(self, operations: Sequence[Any], constants: Mapping[Any, Value]) -> None:
        self.operations, self.constants = operations, constants


def require_shapes(values: Iterable[Value]) -> None:
    if unknown := [value for value in values if DATA_DEPENDENT in value.shape]:
        raise Undecided(shapes=unknown)


B = TypeVar("B", bound=Builder)


@dataclass(eq=False)
class UnloweredOperations(Model, Generic[B]):
    """Operations that compute `results`, as a model. Each format's subclass says how one is lowered.

    `scope` has what the names that they read stand for: constants, open sizes, and `parameters`, which a run supplies.
    Under an operation itself, it has that operation's progress.
    """

    operations: Sequence[Any]
    results: Sequence[Hashable]
    scope: Mapping[Any, Item]
    parameters: Sequence[Value]
    static_inputs: tuple[int, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def new_builder(self) -> B: ...

    @abstractmethod
    def names_of(self, operation: Any) -> tuple[Iterable[Hashable], Iterable[Hashable]]:
        """What an operation reads, and what it writes."""

    @abstractmethod
    def lower(self, b: B, operation: Any, scope: dict[Any, Item]) -> None:
        """Put the operation's outputs into `scope`, or raise Undecided."""

    @abstractmethod
    def result(self, b: B, name: Any, scope: dict[Any, Item]) -> Value: ...

    def resume(self, b: B, given: Mapping[Value, Value]) -> None:
        """Tell the builder what the region before knew of its tensors. `given` has their new counterparts."""

    def remembered(self, b: B, live: Mapping[Value, Value]) -> dict[str, Any]:
        """A subclass's own fields for the next region. `live` has each tensor that it reads, as it will know it."""
        return {}

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        b = self.new_builder()
        given = {p: b.input(type_, p.name) for p, type_ in zip(self.parameters, types, strict=True)}
        for parameter, value in given.items():
            value.quantization = parameter.quantization
        given.update((self.parameters[i], b.sizes(array, types[i].dtype)) for i, array in values.items())
        for value in tensors_in(self.scope.values()):
            if (sizes := _sizes_in(value)) and value not in given:
                given[value] = b.sizes(size_array(map(substituted, sizes.values), sizes.shape), sizes.dtype)
        self.resume(b, given)
        scope = {name: mapped(item, given) for name, item in self.scope.items()}
        later, needed = self._lower_what_can_be(b, scope)
        if not later:
            return Region(b.finish([self.result(b, name, scope) for name in self.results]))
        names = (*(name for operation in later for name in self.names_of(operation)[0]), *later, *self.results)
        live = {name: scope[name] for name in names if name in scope}
        passed = list(dict.fromkeys(v for v in tensors_in(live.values()) if v.data is None and not _sizes_in(v)))
        if not needed.issubset(passed):
            culprit = later[0].layer.operator if later[0].layer else "a function"
            raise Unsupported(f"a shape in {culprit} depends on a tensor that it computes itself")
        # The stand-ins have no producers, so that the rest does not keep this region's graph alive.
        parameters = {value: replace(value, producer=None) for value in passed}
        rest = replace(
            self,
            operations=later,
            scope={name: mapped(item, parameters) for name, item in live.items()},
            parameters=[*parameters.values()],
            static_inputs=tuple(position for position, value in enumerate(passed) if value in needed),
            **self.remembered(b, {value: parameters.get(value, value) for value in tensors_in(live.values())}),
        )
        return Region(b.finish(passed), rest)

    def _lower_what_can_be(self, b: B, scope: dict[Any, Item]) -> tuple[list[Any], set[Value]]:
        """The operations that must wait, and the tensors whose values they wait for."""
        later, needed = [], set[Value]()
        awaited, still_read = set[Hashable](), set[Hashable]()
        pending = deque(self.operations)
        while pending:
            reads, writes = map(set, self.names_of(operation := pending.popleft()))
            if awaited.isdisjoint(reads | writes) and still_read.isdisjoint(writes):  # a variable is written again
                try:
                    self.lower(b, operation, scope)
                    continue
                except Splice as splice:
                    pending.extendleft(reversed(splice.operations))
                    scope.update(splice.constants)
                    continue
                except Undecided as undecided:
                    needed.update(undecided.values)
                    scope.update({operation: undecided.progress} if undecided.progress else {})
            later.append(operation)
            awaited |= writes
            still_read |= reads
        return later, needed


def _sizes_in(value: Value) -> SizeValues | None:
    return value.producer.op if value.producer and isinstance(value.producer.op, SizeValues) else None


def mapped(item: Item, replaced: Mapping[Value, Value]) -> Item:
    if isinstance(item, tuple):
        return tuple(replaced.get(value, value) for value in item)
    if isinstance(item, Stacked):
        return Stacked(replaced.get(item.rows, item.rows))
    return item and replaced.get(item, item)
