"""Compiles the bodies of loops and calls whose shapes change as they run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from strop.ir.graph import Graph, Node
from strop.ir.model import Model, Region
from strop.ir.types import Array, TensorInfo, TensorType
from strop.ops.subprograms import Subprogram
from strop.runtime.engine import CompiledRegion, Engine, RegionSource, Route
from strop.runtime.watch import Watch


def with_compiled_subprograms(graph: Graph, compiler: RegionSource) -> Graph:
    """Each body gets an engine of its own, which compiles it when it first runs."""

    def compiled(node: Node) -> Node:
        if not isinstance(node.op, Subprogram):
            return node
        engines = (Engine(_Body(model), (), _Widening(compiler), Watch()) for model in node.op.models)
        return replace(node, op=replace(node.op, compiled=tuple(engine.run for engine in engines)))

    return replace(graph, nodes=[*map(compiled, graph.nodes)])


class _Body(Model):
    """A body, with the declarations of its inputs that its runs have led to."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def bind(self, types: Sequence[TensorType], values: Mapping[int, Array]) -> Region:
        return self._model.bind(types, values)


class _Widening:
    """Compiles a body for the shapes that it meets first. An axis that then changes is free from there on."""

    def __init__(self, compiler: RegionSource) -> None:
        self._compiler = compiler

    def region_for(self, model: Model, before: Sequence[Route], arrays: Sequence[Array], exact: bool) -> CompiledRegion:
        if not before:
            shapes = [info.shape for info in model.inputs] or [None] * len(arrays)
            model.inputs = tuple(map(_widened, range(len(arrays)), shapes, arrays))
        return self._compiler.region_for(model, before, arrays, exact)


def _widened(position: int, earlier: tuple[int | str, ...] | None, array: Array) -> TensorInfo:
    sizes = earlier if earlier is not None and len(earlier) == array.ndim else array.shape
    shape = tuple(new if old == new else "?" for old, new in zip(sizes, array.shape, strict=True))
    return TensorInfo(f"body input {position}", shape, array.dtype)
