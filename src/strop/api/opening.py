"""Makes the engine of a session: from a model and its options, or from a compiled file."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from strop.api.inputs import Shapes, checked_shapes, implied_shapes
from strop.artifact.compiled import CompiledModel
from strop.artifact.container import Damaged, TooNew
from strop.errors import Error, Unavailable, refusing_exhaustion
from strop.files import FilePath
from strop.ir.model import Model
from strop.ir.types import Shape
from strop.runtime.cpus import checked_threads, threads_to_use, usable_cpus
from strop.runtime.engine import CompiledRegion, Engine
from strop.runtime.files import best_build, read_compiled
from strop.runtime.memory import checked_memory_limit
from strop.runtime.model import StoredModel
from strop.runtime.watch import Watch

if TYPE_CHECKING:
    from strop.compiler.provider import Provider
    from strop.compiler.recipe import Recipe
    from strop.importers import ModelSource

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Opened:
    """A session has either a `provider`, which compiles, or the `compiled` model and the options that it was loaded
    with.

    `shapes` are those to bind at once. `cached_network` is the path of one, if it was given.
    """

    engine: Engine
    threads: int
    shapes: Sequence[Shape] | None
    state: Mapping[str, str] | None
    provider: "Provider | None" = None
    cached_network: FilePath | None = None
    compiled: CompiledModel | None = None
    loading_options: tuple[Any, ...] = ()

    def compiling(self, purpose: str) -> "Provider":
        if self.provider is None:
            raise Error(f"a session of a compiled file cannot {purpose}; make a Session of the model itself")
        return self.provider

    def warn_if_shipped_in_vain(self) -> None:
        if self.provider and self.cached_network and (reason := self.provider.why_not_shipped()):
            logger.warning(
                "the cached network %s is not used, since %s; save it again here", self.cached_network, reason
            )


def recipe_for(
    model: "ModelSource",
    backends: str | Sequence[str] | None,
    options: tuple[int | None, str | None, bool, bool],
    shapes: Shapes | None,
    tuning: FilePath | None,
    cache: bool | FilePath,
    plugins: FilePath | None,
    signature: str | None,
    memory_limit: int | None,
    max_sizes: Mapping[str, int] | None,
    state: Mapping[str, str] | None,
) -> "Recipe":
    """The keywords of `Session`, checked. `options` are its threads, device, fp16 and fast_math."""
    from strop.compiler import placement
    from strop.compiler.cache import FolderCache, lasting_cache
    from strop.compiler.file_copies import read_through
    from strop.compiler.recipe import Recipe
    from strop.compiler.source import ModelFile
    from strop.importers import Built, load_model, model_data
    from strop.importers.files import read_contents

    names, checked = placement.backend_names(backends), placement.checked_options(*options)
    limits = checked_memory_limit(memory_limit), placement.checked_max_sizes(max_sizes)
    source: Model | ModelFile
    if isinstance(model, ModelFile):  # the command line has read it already
        source = model
    elif isinstance(model, Model | Built):
        source = load_model(model)
    else:
        lasting = lasting_cache(cache)
        read_file = partial(read_through, lasting) if isinstance(lasting, FolderCache) else read_contents
        source = ModelFile(*model_data(model, read_file), read_file=read_file)
    tuned = None
    if tuning is not None:
        from strop.tuning.file import read_tuning

        tuned = read_tuning(tuning), str(tuning)
    return Recipe(source, names, checked, shapes, tuned, cache, plugins, signature, *limits, state)


@refusing_exhaustion
def open_model(recipe: "Recipe", shipped: FilePath | CompiledModel | None) -> Opened:
    """`shipped` is a cached network's path, or the artifact in a pickle."""
    from strop.compiler.placement import AUTO, DEFAULT_BACKENDS, check_max_sizes_are_named, warn_if_fp16_is_idle
    from strop.compiler.provider import Provider
    from strop.compiler.shipping import read_cached_network

    path = None if isinstance(shipped, CompiledModel) else shipped
    artifact = shipped if isinstance(shipped, CompiledModel) or shipped is None else read_cached_network(shipped)
    provider = Provider(recipe, watch := Watch(), artifact)
    model = provider.model
    check_max_sizes_are_named(recipe.max_sizes or {}, model.inputs)
    shapes = model.default_shapes if recipe.shapes is None else checked_shapes(model.inputs, recipe.shapes)
    threads = recipe.options.threads or usable_cpus()
    if recipe.backends == AUTO:
        threads = _place(provider, shapes) or threads
    elif (gpu := recipe.options.device_among("cuda", "opencl")) and {*recipe.backends} <= {*DEFAULT_BACKENDS}:
        logger.warning("the device %s is not used, since GpuAcc is not among the backends; add it", gpu)
    warn_if_fp16_is_idle(provider.names, recipe.options)
    engine = Engine(model, provider.backend_names(), provider, watch, provider.shipped_regions, recipe.memory_limit)
    return Opened(engine, threads, shapes, recipe.state, provider, path)


def _place(provider: "Provider", shapes: Sequence[Shape] | None) -> int | None:
    """For backends="auto": place the model where tuning found it fastest. Gives the number of threads, if it did."""
    from strop.api.auto import fingerprint, measured_choice
    from strop.compiler.placement import DEFAULT_BACKENDS

    with suppress(Error):  # free dimensions, which leave nothing to look up
        shapes = implied_shapes(provider.model.inputs) if shapes is None else shapes
    if provider.lookup and shapes is not None:
        options = replace(provider.recipe.options, cache=provider.kernels)
        if choice := measured_choice(fingerprint(provider.model, shapes), options, provider.lookup.content):
            provider.place(choice.backends, choice.place.threads)
            return choice.place.threads
    logger.warning(
        "auto has no measurement of this model and shape on this machine, so it uses %s; "
        "tune with auto, and give that tuning file",
        ", ".join(DEFAULT_BACKENDS),
    )
    provider.names = DEFAULT_BACKENDS
    return None


def open_compiled(
    source: FilePath | CompiledModel, threads: int | None, memory_limit: int | None, state: Mapping[str, str] | None
) -> Opened:
    threads, memory_limit, watch = checked_threads(threads), checked_memory_limit(memory_limit), Watch()
    name = "the compiled model" if isinstance(source, CompiledModel) else source
    with watch.timing("import"):
        compiled = source if isinstance(source, CompiledModel) else checked_compiled(source)
        assert compiled.model is not None
        try:
            build = best_build(compiled.builds)
        except Unavailable as error:
            raise Unavailable(f"cannot run {name} here: {error}. Compile it for this machine") from None
        regions = [CompiledRegion.load(data, threads_to_use(threads)) for data in build.regions]
    engine = Engine(StoredModel(compiled.model, no_model), build.backends, None, watch, regions, memory_limit)
    signature = regions[0].data.signature
    shapes = None if signature.dims else [type_.shape for type_ in signature.types[: len(engine.model.inputs)]]
    options = threads, memory_limit, state or compiled.state
    return Opened(engine, threads or usable_cpus(), shapes, options[2], compiled=compiled, loading_options=options)


def checked_compiled(path: FilePath) -> CompiledModel:
    """The content of a compiled file, whichever machine it is for."""
    try:
        compiled = read_compiled(path)
    except Damaged as error:
        cure = "" if isinstance(error, TooNew) else "; copy or compile it again"
        raise Error(f"cannot load {path}: {error}{cure}") from None
    if compiled.origin or compiled.model is None:
        raise Error(f"{path} is a cached network, not a compiled file; give it to Session with its model")
    return compiled


def no_model() -> Model:
    raise Error("a compiled file has only the inputs and outputs that it was compiled with; use the model itself")
