"""The part of `strop inspect` that says which dimensions stay open, and what a program assumes of them."""

from collections.abc import Iterator, Sequence

from strop.artifact.program import RegionData
from strop.artifact.signature import Signature
from strop.ir.model import Model
from strop.ir.size import LARGEST_SIZE, Dim, Size, terms_of
from strop.ir.types import Array
from strop.plan.backend import Backend, OpenBackend
from strop.runtime.engine import Route
from strop.runtime.executable import NO_SIZES
from strop.runtime.watch import Watch

_MOST_SHOWN = 8


def model_size_lines(model: Model, inputs: Sequence[Array], backends: Sequence[Backend]) -> list[str]:
    """Compiles the model with open sizes, along the way that these inputs take."""
    from strop.compiler.regions import Compiler

    if closed := [backend.name for backend in backends if not isinstance(backend, OpenBackend)]:
        return ["Sizes:", f"  each size is compiled anew, since {closed[0]} takes only fixed sizes"]
    compiler, routes, arrays = Compiler(backends, Watch()), list[Route](), [*inputs, *model.state]
    while not routes or not routes[-1].region.data.is_last:
        if routes:
            arrays = routes[-1].region.program.run(arrays, routes[-1].sizes)
        region = compiler.region_for(model, routes, arrays, exact=False)
        sizes = region.data.signature.sizes_for(arrays, routes[-1].sizes if routes else NO_SIZES)
        assert not isinstance(sizes, str)
        routes.append(Route(region, sizes))
    return _section([route.region.data.signature for route in routes])


def compiled_size_lines(regions: Sequence[RegionData]) -> list[str]:
    def signatures(regions: Sequence[RegionData]) -> Iterator[Signature]:
        for region in regions:
            yield region.signature
            yield from signatures(region.successors)

    return _section([*signatures(regions)])


def _section(signatures: Sequence[Signature]) -> list[str]:
    facts = dict.fromkeys(f"  {fact}" for signature in signatures for fact in _facts(signature))
    return ["Sizes:", *facts] if facts else []


def _facts(signature: Signature) -> Iterator[str]:
    assumed = signature.assumptions
    for dim in signature.dims:
        yield f"{dim} is open" + f", up to {dim.maximum}" * (dim.maximum < LARGEST_SIZE)
    for factor, size in assumed.equal.items():
        if isinstance(factor, Dim) and (layer := signature.specialised.get(factor.name)) is not None:
            cause = f"the layer {layer!r}" if layer else "a kernel"
            yield f"{factor} is specialised to {size}: {cause} needs its value"
        else:
            yield f"assumed: {factor} = {size}"
    margins = sorted(assumed.margins.items(), key=lambda pair: len(str(pair[0])))
    for margin, layer in margins[:_MOST_SHOWN]:
        yield f"assumed: {_inequality(margin)}" + f", for the layer {layer!r}" * bool(layer)
    if len(margins) > _MOST_SHOWN:
        yield f"and {len(margins) - _MOST_SHOWN} more such bounds"


def _inequality(margin: Size) -> str:
    """`margin >= 0`, with its constant on the other side."""
    constant = terms_of(margin).get((), 0)
    if all(coefficient < 0 for monomial, coefficient in margin.terms.items() if monomial):
        return f"{constant - margin} <= {constant}"
    return f"{margin - constant} >= {-constant}"
