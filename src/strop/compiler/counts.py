"""Splits each `Counted` operator between two regions, so that kernels can compute both halves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from strop.ir.graph import Graph, Layer, Node, Value
from strop.ir.model import Model, Region
from strop.ir.types import Array, Quantization, TensorType
from strop.ops.counted import Counted
from strop.passes.rewriter import Rewriter
from strop.plan.backend import Backend, OpenBackend


def split_for(model: Model, backends: Sequence[Backend]) -> Model:
    """Only where it pays: CpuRef takes the operators whole, and a backend of fixed sizes would compile each count."""
    pays = all(isinstance(each, OpenBackend) for each in backends) and any(each.name != "CpuRef" for each in backends)
    return SplitAtCounts(model) if pays else model


class SplitAtCounts(Model):
    """A model whose regions hand on a count and a buffer of the greatest size, in place of a tensor of unknown size."""

    def __init__(self, model: Model) -> None:
        self._model, self.inputs, self.static_inputs = model, model.inputs, model.static_inputs
        self.outputs = model.outputs

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        region = self._model.bind(types, values)
        if not any(map(_can_split, region.graph.nodes)):
            return Region(region.graph, region.rest and SplitAtCounts(region.rest))
        b, passed = Rewriter(region.graph), dict[Value, int]()
        b.nodes += [node for node in region.graph.nodes if not _can_split(node)]

        def position(value: Value) -> int:
            return passed.setdefault(value, len(passed))

        halves = {}
        for node in filter(_can_split, region.graph.nodes):
            assert isinstance(node.op, Counted)
            b.begin(node)
            count, *found = node.op.search(b, *node.inputs)
            held = [position(value) if value.data is None else value for value in found]
            halves[node.output] = _SecondHalf(
                node.op, node.layers, position(count), held, node.output.name, node.output.quantization
            )
        sources = [halves.get(value) or position(value) for value in region.graph.outputs]
        return Region(b.finish(passed), SplitAtCounts(_Finishing(sources, region.rest)))


def _can_split(node: Node) -> bool:
    return isinstance(node.op, Counted) and node.inputs[0].rank > 0 and all(v.type.size != 0 for v in node.inputs)


@dataclass(frozen=True)
class _SecondHalf:
    """`count` is the position of an input. Each of `found` is one too, or a constant."""

    op: Counted
    layers: tuple[Layer, ...]
    count: int
    found: list[int | Value]
    name: str
    quantization: Quantization | None

    def result(self, b: Rewriter, values: Mapping[int, Array]) -> Value:
        found = (b.inputs[each] if isinstance(each, int) else each for each in self.found)
        with b.layer(*self.layers):
            result = self.op.result(b, values[self.count].item(), *found)
        result.name, result.quantization = self.name, self.quantization
        return result


class _Finishing(Model):
    """The second halves, and then `rest`. Each of `sources` gives an input of that: by a position, or by a half."""

    def __init__(self, sources: Sequence[int | _SecondHalf], rest: Model | None) -> None:
        self._sources, self._rest = sources, rest
        needed = {i: sources[i] for i in rest.static_inputs} if rest else {}
        self._passed_on = {i: source for i, source in needed.items() if isinstance(source, int)}
        self._ends_early = len(self._passed_on) < len(needed)  # the rest needs the values of a result
        counts = [source.count for source in sources if isinstance(source, _SecondHalf)]
        self.static_inputs = tuple(dict.fromkeys([*counts, *(() if self._ends_early else self._passed_on.values())]))

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        b = Rewriter(Graph([*map(Value, types)], [], []))
        results = [b.inputs[each] if isinstance(each, int) else each.result(b, values) for each in self._sources]
        if self._rest is None or self._ends_early:
            return Region(b.finish(results), self._rest)
        region = self._rest.bind([v.type for v in results], {i: values[j] for i, j in self._passed_on.items()})
        b.replaced.update(zip(region.graph.inputs, results, strict=True))
        for node in region.graph.nodes:
            b.replaced.update(zip(node.outputs, b.copy(node, [b[value] for value in node.inputs]), strict=True))
        return Region(b.finish(b[value] for value in region.graph.outputs), region.rest)
