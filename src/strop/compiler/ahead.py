"""Compiles every region of a model before any run, for a compiled file."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from strop.artifact.program import RegionData
from strop.compiler.binding import bound_region
from strop.compiler.regions import Compiler
from strop.errors import Error, InvalidModel
from strop.ir.concrete import Concrete
from strop.ir.graph import layers_of
from strop.ir.model import Model
from strop.ir.types import BOOL, Array, Shape, TensorType
from strop.ops.interpreter import evaluate
from strop.runtime.engine import Route
from strop.runtime.executable import NO_SIZES
from strop.tuning.samples import with_samples

_USUAL_SIZES = (128, 512, 16384, 32, 1)
_MOST_BRANCHES = 64

logger = logging.getLogger(__name__)


def compiled_ahead(
    compiler: Compiler,
    model: Model,
    shapes: Sequence[Shape] | None,
    sample: Sequence[Array] | None,
    maxima: Mapping[str, int],
) -> list[RegionData]:
    """The first regions, with all that follow them. With `shapes`, they are for just those."""
    explorer = _Explorer(compiler, model, is_sampled=sample is not None or shapes is not None)
    if sample is not None:
        return explorer.regions((), [*sample, *model.state], exact=shapes is not None)
    if numbers := [model.inputs[i].name for i in model.static_inputs if model.inputs[i].dtype != BOOL]:
        raise Error(f"the value of input {numbers[0]!r} decides the model's graph; give a sample with inputs= or -d")
    exact = shapes is not None
    chosen = fitting_shapes(model, maxima) if shapes is None else shapes
    types = [TensorType(info.dtype, shape) for info, shape in zip(model.inputs, chosen, strict=True)]
    try:
        regions = with_samples(types, lambda arrays: explorer.regions((), [*arrays, *model.state], exact))[1]
    except InvalidModel as error:
        if any(type_.dtype.kind == "i" and type_.dtype.itemsize >= 4 for type_ in types):
            raise Error(f"{error}. The inputs were random; give a sample with inputs= or -d") from None
        raise
    if not exact and model.default_shapes and regions[0].signature.dims:  # a session would start with this one too
        if compiler.lookup:  # other batches are fused and tiled in other ways than the one that `tune` measures
            compiler.lookup.excuse_misses("the program for other batch sizes")
        regions = compiled_ahead(compiler, model, model.default_shapes, None, maxima) + regions
    return regions


def fitting_shapes(model: Model, maxima: Mapping[str, int]) -> Sequence[Shape]:
    """Any shapes that the model takes. They only show which sizes must agree, and the program serves the others too."""
    if unknown := [info.name for info in model.inputs if info.shape is None]:
        raise Error(f"input {unknown[0]!r} has an unknown rank; give shapes=, or a sample with inputs=")
    if model.default_shapes or all(info.is_fixed for info in model.inputs):
        return model.default_shapes or [tuple(map(int, info.shape or ())) for info in model.inputs]
    refusals = []
    for shapes in _guesses(model, maxima):
        try:
            arrays = [np.broadcast_to(np.ones((), i.dtype), s) for i, s in zip(model.inputs, shapes, strict=True)]
            bound_region(model, [*arrays, *model.state])
        except Error as error:
            refusals.append(error)
        else:
            return shapes
    raise Error(f"the model takes none of the usual sizes ({refusals[0]}); give a sample with inputs= or -d")


def _guesses(model: Model, maxima: Mapping[str, int]) -> Iterator[list[Shape]]:
    """Equal sizes at a batch of one. Then each dimension is tried empty, as a cache is at first."""
    batches = {info.free_dimensions.get(0) for info in model.inputs if len(info.shape or ()) > 1}
    names = dict.fromkeys(name for info in model.inputs for name in info.free_dimensions.values())
    others = [name for name in names if name not in batches]
    for usual, empty in [*((size, None) for size in _USUAL_SIZES), *((_USUAL_SIZES[0], name) for name in others[:8])]:
        sizes = {n: 1 if n in batches else 0 if n == empty else min([usual, *maxima.values()]) for n in names}
        yield [
            tuple(sizes[info.free_dimensions[i]] if isinstance(n, str) else n for i, n in enumerate(info.shape or ()))
            for info in model.inputs
        ]


class _Explorer:
    """Follows a sample through the model on CpuRef, and takes the other branch too wherever a bool decides."""

    def __init__(self, compiler: Compiler, model: Model, is_sampled: bool) -> None:
        self._compiler, self._model, self._is_sampled = compiler, model, is_sampled
        self._branches = 0

    def regions(self, before: Sequence[Route], arrays: list[Array], exact: bool = False) -> list[RegionData]:
        static_inputs = before[-1].region.data.static_inputs if before else self._model.static_inputs
        cases = [arrays]
        for position in (i for i in static_inputs if arrays[i].dtype == BOOL and arrays[i].size == 1):
            cases += [[*case[:position], np.asarray(~case[position]), *case[position + 1 :]] for case in cases]
            self._branches += len(cases) // 2
            if self._branches > _MOST_BRANCHES:
                raise Error(f"the model has more than {_MOST_BRANCHES} branches to compile; run it in a Session")
        found = [self._region(before, arrays, exact)]
        for case in cases[1:]:
            try:
                found.append(self._region(before, case, exact))
            except Error as error:
                logger.warning("a branch of the model is left out, since the sample cannot take it: %s", error)
        return found

    def _region(self, before: Sequence[Route], arrays: list[Array], exact: bool) -> RegionData:
        region = self._compiler.region_for(self._model, before, arrays, exact)
        data, graph = region.data, region.program.graph
        self._check(data)
        if data.is_last:
            return data
        sizes = data.signature.sizes_for(arrays, before[-1].sizes if before else NO_SIZES)
        assert not isinstance(sizes, str)
        following = [np.array(array) for array in evaluate(Concrete(sizes)(graph), arrays)]
        return replace(data, successors=self.regions([*before, Route(region, sizes)], following))

    def _check(self, data: RegionData) -> None:
        description = data.program.description.get()
        for partition, graph in zip(data.program.partitions, description.partitions, strict=True):
            if partition.code is None:
                nodes = [node for node in graph.nodes if not node.op.is_storable] or graph.nodes
                layers = ", ".join(f"{layer.name!r} ({layer.operator})" for layer in layers_of(nodes)[:4])
                why = (
                    "its shapes change as it runs"
                    if partition.backend == "CpuRef"
                    else f"it runs on {partition.backend}"
                )
                raise Error(f"a compiled file cannot hold {layers}, since {why}; run this model in a Session")
        for name, layer in data.signature.specialised.items():
            reason = f"{f'the layer {layer!r}' if layer else 'a kernel'} needs the value of the dimension {name!r}"
            if not self._is_sampled:
                raise Error(f"{reason}, which so cannot stay open; give shapes=, or a sample with inputs=")
            logger.warning("%s, so the file serves only the sample's", reason)
