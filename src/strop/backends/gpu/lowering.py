"""From a graph to kernels' source, without a device."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from strop.backends.gpu import precision
from strop.backends.gpu.families import FAMILIES, chain
from strop.backends.gpu.families.family import Family
from strop.backends.gpu.families.formula import Formula
from strop.backends.gpu.grouping import argument_bound, grouped
from strop.backends.gpu.precision import StepGraph
from strop.backends.gpu.render.kernel import Source, Storage
from strop.backends.gpu.target import Target
from strop.ir.graph import Graph, Node, Value, subgraph
from strop.ir.types import F32
from strop.kernel.fusion import Fusion
from strop.kernel.space import Chooser
from strop.plan.step import Step, Tunable

BACKEND = "GpuAcc"
_LONGEST_CHAIN = 16


@dataclass(frozen=True)
class GpuStep(Step):
    halves: frozenset[Value] = frozenset()
    fp16: bool = False

    @property
    def graph(self) -> Graph:
        alone = subgraph(self.nodes, self.nodes[-1].outputs)
        return StepGraph(alone.inputs, alone.outputs, alone.nodes, self.halves, self.fp16)


@dataclass(frozen=True)
class Lowered:
    """A step for each source. `rounded` are the tensors that must fit float16; `unrounded` the nodes excused from it."""

    fusion: Fusion
    storage: Storage
    steps: Sequence[Step]
    sources: Sequence[Source]
    rounded: frozenset[Value]
    unrounded: Sequence[Node]


def lower(graph: Graph, target: Target, choose: Chooser, fp16: bool = False, kept: Collection[Value] = ()) -> Lowered:
    """`kept` are tensors that stay in float32 although `fp16` is set."""
    fusion = grouped(graph, target)
    if isinstance(graph, StepGraph):
        halves, fp16 = graph.halves, graph.fp16
    else:
        halves = precision.halved_tensors(fusion, graph, kept) if fp16 else frozenset()
    candidates = [group for group in fusion.groups if fp16 and precision.rounds_operands(group)]
    rounding = [group for group in candidates if precision.operands_fit(group, kept)]
    rounded = halves | {fusion.stored(group.anchor.inputs[0]) for group in rounding if group.anchor}
    results = {fusion.stored(value) for value in graph.outputs if value.dtype == F32}
    storage = Storage(halves, results - halves if rounded else ())
    families = [
        next(family for family in FAMILIES if family.declines(group) is None)(group, target, storage, group in rounding)
        for group in fusion.groups
    ]
    steps, sources = [], []
    for run in _launches(families):
        nodes = list(dict.fromkeys(node for family in run for node in family.group.nodes))
        if len(run) > 1:
            tunable, source = None, chain.emit([family for family in run if isinstance(family, Formula)])
        else:
            problem, space = run[0].problem(), run[0].space()
            tunable = Tunable(problem, space, choose(problem, space))
            source = run[0].emit(tunable.schedule)
        touched = (value for node in nodes for value in (*node.inputs, node.output))
        stored_as_half = frozenset(value for value in touched if fusion.stored(value) in halves)
        kernel = run[0].name if tunable else chain.NAME
        steps.append(GpuStep(BACKEND, kernel, nodes, tunable, halves=stored_as_half, fp16=run[0].fp16))
        sources.append(source)
    unrounded = [
        node for g in fusion.groups if g.output in kept or (g in candidates and g not in rounding) for node in g.nodes
    ]
    return Lowered(fusion, storage, steps, sources, rounded, unrounded)


def _launches(families: Sequence[Family[Any]]) -> Iterator[list[Family[Any]]]:
    """Runs of small groups share a launch."""
    for small, members in itertools.groupby(families, lambda f: isinstance(f, Formula) and chain.is_small(f)):
        run: list[Family[Any]] = []
        for family in members:
            arguments = sum(argument_bound(member.group) + 1 for member in (*run, family))
            if run and (not small or len(run) == _LONGEST_CHAIN or arguments > family.target.max_arguments):
                yield run
                run = []
            run.append(family)
        yield run
