"""What GPU kernel families add to the shared protocol: precision, packed weights and a cache of their source."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from strop.artifact.gpu import GpuTarget
from strop.artifact.schedule import Choice, Problem
from strop.backends.gpu.grouping import argument_bound
from strop.backends.gpu.precision import Precision
from strop.backends.gpu.render.images import MOST_IMAGES
from strop.backends.gpu.render.kernel import KernelWriter
from strop.backends.gpu.render.source import FAULTS, SIZES, KernelSource, Weights
from strop.ir.graph import Node, Value
from strop.ir.size import Dim
from strop.kernel.family import Context, Family
from strop.kernel.fusion import Group
from strop.ops.movement import Reshape
from strop.plan.backend import CodeCache
from strop.plan.reuse import Identity, Reference, reference, referent

_GENERATOR = "backends/gpu"


@dataclass(frozen=True)
class GpuSettings:
    """What a kernel depends on besides its groups and its schedule. `dims` are the partition's open dimensions."""

    target: GpuTarget
    precision: Precision
    cache: CodeCache
    dims: tuple[Dim, ...] = ()


class GpuFamily(Family[GpuSettings]):
    """One launch. Subclasses give `write`, and `pack` if they read weights in a layout of their own."""

    def __init__(self, groups: Sequence[Group], settings: GpuSettings) -> None:
        super().__init__(groups, settings)
        self.target, self.storage, self._nodes = settings.target, settings.precision.storage, with_views(groups)
        stored = {value: groups[0].storage.get(value, value) for node in self.nodes for value in node.inputs}
        constants = (value for value in stored.values() if value.data is not None and value.type.size != 1)
        self._hidden = {constant: _hidden(constant) for constant in constants if self.ignores_values_of(constant)}
        views = {value: self._hidden.get(home, home) for value, home in stored.items()}
        self.parts = [Group(group.nodes, group.anchor, views) for group in groups]
        """The groups as a writer sees them: their formulas load most constants from `Weights`."""

    @property
    def nodes(self) -> list[Node]:
        return self._nodes

    @cached_property
    def whole(self) -> Group:
        """All the groups as one, around the last one's anchor."""
        return Group(self.nodes, self.groups[-1].anchor, self.parts[0].storage)

    def ignores_values_of(self, constant: Value) -> bool:
        """Whether the source stays the same whatever the constant holds. Integers' ranges can shape it."""
        return constant.dtype.kind == "f"

    def rounds(self, anchor: Node | None) -> bool:
        """Whether `fp16` lets this product round its operands to float16."""
        return anchor in self.settings.precision.rounding

    @cached_property
    def identity(self) -> Identity:
        return Identity(_GENERATOR, self.groups, self._hidden)

    @property
    def circumstances(self) -> object:
        """All that the family's results depend on, besides its identity and a schedule."""
        storage = [
            (value in self.storage.halves, value in self.storage.watched, self.storage.layouts(value))
            for value in self.identity.values
        ]
        rounding = [self.rounds(group.anchor) for group in self.groups]
        return self.name, self.target, self.settings.dims, rounding, storage

    @property
    def problem(self) -> Problem:
        # Described without the model's views, so that the step on its own is the same problem.
        alone, views = Group(self.nodes, None, {}), self.groups[0].storage
        halves = "".join("h" if views.get(v, v) in self.storage.halves else "-" for v in (*alone.inputs, alone.output))
        rounds = any(self.rounds(group.anchor) for group in self.groups)
        precision = f" fp16:{halves}{'w' * rounds}" if rounds or "h" in halves else ""
        description = " > ".join(Group(group.nodes, group.anchor, {}).description for group in self.groups)
        return Problem(self.name, self.version, description + precision)

    def writer(self, threads: int, blocks: int) -> KernelWriter:
        return KernelWriter(self.target, self.storage, self.settings.dims, threads, blocks)

    @property
    def image_options(self) -> dict[str, tuple[Choice, ...]]:
        """The options of a schedule's field `images`, which says what the kernel reads through images."""
        has_room = sum(map(argument_bound, self.groups)) + MOST_IMAGES <= self.target.max_arguments
        return {"images": ("none", "both", "weights", "inputs")} if self.target.image_pixels and has_room else {}

    def read_as_images(self, images: str, packed: Sequence[Weights]) -> list[Value]:
        inputs = [value for part in self.parts for value in part.inputs] if images in ("inputs", "both") else []
        return [*inputs, *(packed if images in ("weights", "both") else ())]

    def pack(self, schedule: Any) -> Sequence[Weights]:
        """Weights in the layout that `write` reads."""
        return ()

    @abstractmethod
    def write(self, schedule: Any, packed: Sequence[Weights]) -> KernelSource:
        """Write the kernel."""

    def emit(self, schedule: Any) -> KernelSource:
        """The kernel's source. Writing takes far longer than loading machine code, so it is cached, without weights."""
        packed = self.pack(schedule)
        known = [*(self._hidden.get(value, value) for value in self.identity.values), *packed, FAULTS, SIZES]

        def stored() -> tuple[KernelSource, list[Reference], list[Reference]]:
            source = self.write(schedule, packed)
            tensors, constants = ([reference(v, known) for v in vs] for vs in (source.arguments, source.constants))
            return replace(source, arguments=(), constants=()), tensors, constants

        source, *references = self.identity.recall(self.settings.cache, (self.circumstances, schedule), stored)
        tensors, constants = (tuple(referent(each, known) for each in listed) for listed in references)
        return replace(source, arguments=tensors, constants=constants)


def _hidden(constant: Value) -> Weights:
    return Weights(constant.type, lambda: np.asarray(constant.data))


def with_views(groups: Sequence[Group]) -> list[Node]:
    """The groups' nodes in execution order, with the reshapes through which one group reads another."""
    views, made = groups[0].storage, {group.output for group in groups}
    nodes: dict[Value, Node] = {}
    for node in (node for group in groups for node in group.nodes):
        for view in (value for value in node.inputs if views.get(value) in made):
            nodes.setdefault(view, Node(Reshape(view.shape), (views[view],), (view,)))
        nodes.setdefault(node.output, node)
    return list(nodes.values())


def is_private(group: Group, readers: Sequence[Group], context: Context[GpuSettings]) -> bool:
    """Whether the group is free, and nothing but `readers` needs its output."""
    wanted_elsewhere = group.output in context.outputs or not set(context.readers[group.output]) <= set(readers)
    return group not in context.taken and not wanted_elsewhere


def best_first(first: int, others: Sequence[int]) -> tuple[int, ...]:
    """`first`, then `others` by how near they are to it."""
    return tuple(sorted({first, *others}, key=lambda n: (max(n / first, first / n), n)))
