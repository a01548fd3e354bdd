"""`strop.compile`: writes a model's code and weights to one file, which runs without the compiler."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from strop.api.feedback import Feedback
from strop.api.inputs import Inputs, Shapes, checked_inputs, checked_shapes
from strop.api.opening import recipe_for
from strop.artifact.compiled import Build, CompiledModel
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.target import preference_of
from strop.compiler.ahead import compiled_ahead
from strop.compiler.placement import AUTO, DEFAULT_BACKENDS, check_max_sizes_are_named, checked_options
from strop.compiler.provider import Provider, platform_of
from strop.compiler.recipe import Recipe
from strop.errors import Error, refusing_exhaustion
from strop.files import FilePath, checked_path, writing
from strop.importers import ModelSource
from strop.locks import loading
from strop.runtime.cpu.host import HOST_SYSTEM
from strop.runtime.model import described
from strop.runtime.watch import Watch


def compile(
    model: ModelSource,
    path: FilePath,
    backends: str | Sequence[str] | None = None,
    *,
    threads: int | None = None,
    device: str | Sequence[str] | None = None,
    system: str | Sequence[str] | None = None,
    fp16: bool = False,
    fast_math: bool = False,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    tuning: FilePath | None = None,
    cache: bool | FilePath = True,
    cached_network: FilePath | None = None,
    plugins: FilePath | None = None,
    signature: str | None = None,
    memory_limit: int | None = None,
    max_sizes: Mapping[str, int] | None = None,
    state: Mapping[str, str] | None = None,
) -> None:
    """Compile `model` into the file at `path`, for `strop.load`. The keywords are those of `Session`.

    `device` and `system` may name those of another machine, and several of them. `threads` is only the count that
    schedules are chosen for. `inputs` are a sample, for a model that takes only certain sizes or values.
    """
    target = checked_path(path, "the compiled file")
    if isinstance(model, str | os.PathLike) and target.exists() and os.path.exists(model) and target.samefile(model):
        raise Error(f"{path} is the model itself; give the compiled file another name")
    if cached_network is not None:
        raise Error("a compiled file takes the place of a cached network; leave cached_network out")
    options = threads, None, fp16, fast_math
    with loading():
        recipe = recipe_for(
            model, backends, options, shapes, tuning, cache, plugins, signature, memory_limit, max_sizes, state
        )
        compiled = compile_model(recipe, device, system, inputs)
    with writing(path, "the compiled file") as stream:
        compiled.write(stream)


@refusing_exhaustion
def compile_model(
    recipe: Recipe, device: str | Sequence[str] | None, system: str | Sequence[str] | None, inputs: Inputs | None
) -> CompiledModel:
    if recipe.backends == AUTO:
        raise Error("a compiled file is for backends that are named; give a list such as ['CpuAcc', 'CpuRef']")
    entries = _listed(device)
    gpus = [entry for entry in entries if entry.partition(":")[0] != "cpu"]
    cpus = sorted((entry for entry in entries if entry not in gpus), key=preference_of) or ["cpu"]
    if gpus and recipe.backends == DEFAULT_BACKENDS:
        recipe = replace(recipe, backends=("GpuAcc", *DEFAULT_BACKENDS))
    builds = []
    for cpu, name in itertools.product(cpus, _listed(system) or [HOST_SYSTEM]):
        options = replace(
            checked_options(
                recipe.options.threads, ",".join([*gpus, cpu]), recipe.options.fp16, recipe.options.fast_math
            ),
            system=name,
        )
        provider = Provider(_tuned_for(replace(recipe, options=options)), Watch(), None)
        model = provider.model
        check_max_sizes_are_named(recipe.max_sizes or {}, model.inputs)
        if recipe.state:
            Feedback(model, recipe.state)
        shapes = None if recipe.shapes is None else checked_shapes(model.inputs, recipe.shapes)
        sample = None if inputs is None else checked_inputs(model.inputs, inputs)
        regions = compiled_ahead(provider.compiler, model, shapes, sample, recipe.max_sizes or {})
        if provider.lookup:
            provider.lookup.log()
        builds.append(Build(platform_of(regions), tuple(backend.name for backend in provider.backends), regions))
    return CompiledModel(described(model, recipe.signature), builds, state=recipe.state)


def _listed(names: str | Sequence[str] | None) -> list[str]:
    parts = [] if names is None else names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(str(part).strip() for part in parts))


def _tuned_for(recipe: Recipe) -> Recipe:
    """With the tuning of another machine as this one's, where that was for the same target and precision."""
    if recipe.tuning is None or "CpuAcc" not in recipe.backends:
        return recipe
    tuning, name = recipe.tuning
    own = CpuAcc(recipe.options).identity
    _, target, precision, _ = own.rsplit(", ", 3)
    found = {
        key.device for key in tuning.entries if key.backend == "CpuAcc" and f", {target}, {precision}, " in key.device
    }
    by_threads = {int(device.rpartition(" ")[2]): device for device in sorted(found, key=own.__eq__)}
    if (threads := recipe.options.threads or max(by_threads, default=0)) not in by_threads:
        return recipe
    options = replace(recipe.options, threads=threads)
    identity = CpuAcc(options).identity
    entries = {
        k._replace(device=identity): entry for k, entry in tuning.entries.items() if k.device == by_threads[threads]
    }
    return replace(recipe, options=options, tuning=(replace(tuning, entries=tuning.entries | entries), name))
