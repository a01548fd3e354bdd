"""Cuts a list of operations into regions of static shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from strop.errors import Unsupported
from strop.importers.onnx.body import Item, Operation
from strop.importers.onnx.site import Quantized, Site, Undecided, tensors_in
from strop.ir.graph import Value
from strop.ir.model import Model, Region
from strop.ir.size import size_array, substituted
from strop.ir.types import Array, DType, TensorType
from strop.ops.sizes import SizeValues


@dataclass(eq=False)
class Remainder(Model):
    """Operations yet to be lowered.

    The tensors in `scope` are constants, open sizes, or `parameters`, which a run supplies.
    """

    operations: Sequence[Operation]
    results: Sequence[str]
    scope: Mapping[str, Item]
    parameters: Sequence[Value]
    deciding: tuple[int, ...] = ()
    quantized: Mapping[Value, Quantized] = field(default_factory=dict)
    """The bytes behind those of the constants that are dequantised."""
    narrow: Mapping[Value, DType] = field(default_factory=dict)
    """As for `Site`."""

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        b = Site()
        b.quantized.update(self.quantized)
        given = {p: b.input(type_, p.name) for p, type_ in zip(self.parameters, types, strict=True)}
        given.update((self.parameters[i], b.sizes(array, types[i].dtype)) for i, array in values.items())
        for value in tensors_in(self.scope.values()):
            if value.producer and isinstance(op := value.producer.op, SizeValues) and value not in given:
                given[value] = b.sizes(size_array(map(substituted, op.values), op.shape), op.dtype)
        b.narrow.update((given.get(value, value), dtype) for value, dtype in self.narrow.items())
        scope = {name: _mapped(item, given) for name, item in self.scope.items()}
        later, needed = [], set()
        for operation in self.operations:
            try:
                if any(name not in scope for name in operation.reads):
                    raise Undecided
                b.lower(operation, scope)
            except Undecided as undecided:
                later.append(operation)
                needed.update(undecided.values)
        if not later:
            outputs = [scope[name] for name in self.results]
            if not all(isinstance(item, Value) for item in outputs):
                raise Unsupported("a sequence or an empty optional leaves the model, or a loop of unknown length")
            return Region(b.finish(tensors_in(outputs)))
        live = {n: scope[n] for n in (*(n for o in later for n in o.reads), *self.results) if n in scope}
        computed = (value for value in tensors_in(live.values()) if value.data is None)
        passed = list(dict.fromkeys(v for v in computed if not (v.producer and isinstance(v.producer.op, SizeValues))))
        if not needed.issubset(passed):
            raise Unsupported(f"a shape in {later[0].operator} depends on a tensor that it computes itself")
        # The stand-ins have no producers, so that the rest does not keep this region's graph alive.
        parameters = {value: replace(value, producer=None) for value in passed}
        deciding = tuple(position for position, value in enumerate(passed) if value in needed)
        rest = {name: _mapped(item, parameters) for name, item in live.items()}
        weights = {v: b.quantized[v] for v in tensors_in(live.values()) if v.data is not None and v in b.quantized}
        narrow = {parameters.get(v, v): b.narrow[v] for v in tensors_in(live.values()) if v in b.narrow}
        remainder = Remainder(later, self.results, rest, [*parameters.values()], deciding, weights, narrow)
        return Region(b.finish(passed), remainder)


def _mapped(item: Item, replaced: Mapping[Value, Value]) -> Item:
    if isinstance(item, tuple):
        return tuple(replaced.get(value, value) for value in item)
    return item and replaced.get(item, item)
