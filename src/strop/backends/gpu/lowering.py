"""From a graph to kernels' source, without a device."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from strop.artifact.schedule import Chooser
from strop.artifact.step import Step, Tunable
from strop.backends.gpu.artifact import source_of
from strop.backends.gpu.families import FAMILIES, chain
from strop.backends.gpu.families.family import Family
from strop.backends.gpu.families.formula import Formula
from strop.backends.gpu.grouping import argument_bound, grouped
from strop.backends.gpu.precision import Precision, half_precision
from strop.backends.gpu.render.frame import Source
from strop.backends.gpu.target import Target
from strop.ir.graph import Graph, Node, Value, subgraph
from strop.kernel.fusion import Fusion, Group
from strop.plan.backend import CodeCache, NoCache

BACKEND = "GpuAcc"


@dataclass(eq=False)
class StepGraph(Graph):
    """A step on its own. It remembers what was decided within the whole model, so that it gives the same kernel."""

    anchors: Sequence[Node | None]
    precision: Precision


@dataclass(frozen=True, kw_only=True)
class GpuStep(Step):
    anchors: Sequence[Node | None] = field(repr=False)
    precision: Precision = field(repr=False)

    @property
    def graph(self) -> Graph:
        alone = subgraph(self.nodes, self.nodes[-1].outputs)
        return StepGraph(alone.inputs, alone.outputs, alone.nodes, self.anchors, self.precision)


@dataclass(frozen=True)
class Lowered:
    """There is a source for each step."""

    fusion: Fusion
    precision: Precision
    steps: Sequence[Step]
    sources: Sequence[Source]


def lower(
    graph: Graph,
    target: Target,
    choose: Chooser,
    fp16: bool = False,
    kept: Collection[Value] = (),
    cache: CodeCache | None = None,
) -> Lowered:
    """`kept` are tensors that stay in float32 although `fp16` is set."""
    if isinstance(graph, StepGraph):
        lone = len(graph.anchors) == 1
        fusion = Fusion([Group(graph.nodes, graph.anchors[0], {})], {}) if lone else grouped(graph, target)
        precision = graph.precision
    else:
        fusion = grouped(graph, target)
        precision = half_precision(fusion, graph, kept) if fp16 else Precision()
    steps, sources, cache = [], [], NoCache() if cache is None else cache
    for run in _launches([_family(group, target, precision, cache) for group in fusion.groups]):
        if len(run) > 1:
            name, tunable = chain.NAME, None
            source = source_of(run, None, (), partial(chain.emit, [f for f in run if isinstance(f, Formula)]))
        else:
            problem, space = run[0].problem(), run[0].space()
            name, tunable = problem.family, Tunable(problem, space, choose(problem, space))
            packed = run[0].pack(tunable.schedule)
            source = source_of(run, tunable.schedule, packed, partial(run[0].emit, tunable.schedule, packed))
        nodes = list(dict.fromkeys(node for family in run for node in family.group.nodes))
        anchors, alone = [family.group.anchor for family in run], precision.without_views(nodes, fusion)
        launch = (source.blocks, source.threads)
        steps.append(GpuStep(BACKEND, name, nodes, tunable, launch=launch, anchors=anchors, precision=alone))
        sources.append(source)
    return Lowered(fusion, precision, steps, sources)


def _family(group: Group, target: Target, precision: Precision, cache: CodeCache) -> Family[Any]:
    family = next(family for family in FAMILIES if family.declines(group) is None)
    return family(group, target, precision.storage, group.anchor in precision.rounding, cache)


def _launches(families: Sequence[Family[Any]]) -> Iterator[list[Family[Any]]]:
    """Runs of small groups share a launch."""
    for small, members in itertools.groupby(families, lambda f: isinstance(f, Formula) and chain.is_small(f)):
        run: list[Family[Any]] = []
        for family in members:
            arguments = sum(argument_bound(member.group) for member in (*run, family))
            if run and (
                not small or len(run) == chain.longest(family.target) or arguments > family.target.max_arguments
            ):
                yield run
                run = []
            run.append(family)
        yield run
