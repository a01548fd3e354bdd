"""From a graph to kernels' source, without a device."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass

from strop.artifact.gpu import GpuTarget
from strop.artifact.schedule import Chooser
from strop.artifact.step import Step, Tunable
from strop.backends.gpu.families import FAMILIES
from strop.backends.gpu.families.family import GpuFamily, GpuSettings
from strop.backends.gpu.grouping import grouped
from strop.backends.gpu.joins import joined_in_place
from strop.backends.gpu.precision import Precision, half_precision
from strop.backends.gpu.render.source import KernelSource
from strop.backends.gpu.render.storage import Storage
from strop.ir.graph import Graph, Value, subgraph
from strop.ir.size import dims_of, typical
from strop.kernel.family import select_kernels
from strop.kernel.fusion import Fusion, Group
from strop.plan.backend import CodeCache, NoCache

BACKEND = "GpuAcc"


@dataclass(eq=False)
class StepGraph(Graph):
    """A step on its own. It remembers what was decided within the whole model, so that it gives the same kernel."""

    family: type[GpuFamily]
    fusion: Fusion
    precision: Precision


@dataclass(frozen=True, kw_only=True)
class GpuStep(Step):
    """A step, with the kernel that it was written by."""

    family: GpuFamily = field(repr=False)

    def for_storing(self) -> Step:
        return Step(**{each.name: getattr(self, each.name) for each in fields(Step)}).for_storing()

    @property
    def graph(self) -> Graph:
        alone, groups = subgraph(self.nodes, self.nodes[-1].outputs), self.family.groups
        made, views = {node.output for node in self.nodes}, groups[0].storage
        inner = {value: views[value] for value in made if value in views}
        fusion = Fusion([Group(group.nodes, group.anchor, inner) for group in groups], inner)
        precision = self.family.settings.precision.without_views(self.nodes, views)
        return StepGraph(alone.inputs, alone.outputs, alone.nodes, type(self.family), fusion, precision)


@dataclass(frozen=True)
class Lowered:
    """A graph as kernels. There is a source for each step."""

    graph: Graph
    fusion: Fusion
    settings: GpuSettings
    steps: Sequence[Step]
    sources: Sequence[KernelSource]


class _Remembering:
    """A cache in front of another, so that like kernels are written once even where nothing is kept on disk."""

    def __init__(self, behind: CodeCache) -> None:
        self._behind = behind
        self._seen: dict[str, bytes | None] = {}

    def get(self, key: str) -> bytes | None:
        if key not in self._seen:
            self._seen[key] = self._behind.get(key)
        return self._seen[key]

    def put(self, key: str, code: bytes) -> None:
        self._seen[key] = code
        self._behind.put(key, code)


def _sizes_in(thing: object) -> Iterator[object]:
    """All that nested tuples and dataclasses hold, such as the open sizes of operators."""
    if is_dataclass(thing):
        thing = tuple(getattr(thing, each.name) for each in fields(thing))
    if isinstance(thing, tuple):
        for part in thing:
            yield from _sizes_in(part)
    else:
        yield thing


def lower(
    graph: Graph,
    target: GpuTarget,
    choose: Chooser,
    fp16: bool = False,
    kept: Collection[Value] = (),
    cache: CodeCache | None = None,
) -> Lowered:
    """`kept` are tensors that stay in float32 although `fp16` is set."""
    cache = _Remembering(NoCache() if cache is None else cache)
    sized = [*(value.shape for value in graph.inputs), *((node.op, node.output.shape) for node in graph.nodes)]
    dims = tuple(sorted(dims_of(*_sizes_in(tuple(sized))), key=str))
    if isinstance(graph, StepGraph):
        fusion, settings = graph.fusion, GpuSettings(target, graph.precision, cache, dims)
        kernels = [graph.family(fusion.groups, settings)]
    else:
        fusion = grouped(graph, target)
        parts = joined_in_place(graph, fusion, target, fp16)
        precision = half_precision(fusion, graph, kept, parts) if fp16 else Precision(Storage(parts=parts))
        settings, wholes = GpuSettings(target, precision, cache, dims), {part.whole for part in parts.values()}
        kernels = select_kernels(FAMILIES, graph, fusion, settings, [g for g in fusion.groups if g.output in wholes])
    steps, sources = [], []
    for kernel in kernels:
        space = kernel.space()
        tunable = Tunable(kernel.problem, space, choose(kernel.problem, space)) if space.default.choices() else None
        sources.append(source := kernel.emit(tunable.schedule if tunable else space.default))
        launch = (typical(source.blocks), source.threads)
        steps.append(GpuStep(BACKEND, kernel.name, kernel.nodes, tunable, launch=launch, family=kernel))
    return Lowered(graph, fusion, settings, steps, sources)
