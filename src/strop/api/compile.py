"""`strop.compile`: writes a model's code and weights to one file, which runs without the compiler."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from strop.api.feedback import Feedback
from strop.api.inputs import Inputs, Shapes, checked_inputs, checked_shapes
from strop.api.opening import recipe_for
from strop.artifact.compiled import Build, CompiledModel
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.c import write_c_library
from strop.backends.cpu.target import named_target, preference_of
from strop.compiler.ahead import compiled_ahead
from strop.compiler.placement import (
    AUTO,
    DEFAULT_BACKENDS,
    check_max_sizes_are_named,
    checked_options,
    warn_if_fp16_is_idle,
)
from strop.compiler.provider import Provider, platform_of
from strop.compiler.recipe import Recipe
from strop.errors import Error, refusing_exhaustion
from strop.files import FilePath, checked_path, writing
from strop.importers import ModelSource
from strop.ir.model import Model
from strop.locks import loading
from strop.runtime.cpu.host import HOST_SYSTEM
from strop.runtime.model import described
from strop.runtime.watch import Watch

FORMATS = ("strop", "c")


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
    format: str = "strop",
    prefix: str | None = None,
) -> None:
    """Compile `model` into the file at `path`, for `strop.load`. The keywords are those of `Session`.

    `device` and `system` may name those of another machine, and several of them. `threads` is only the count that
    schedules are chosen for. `inputs` are a sample, for a model that takes only certain sizes or values.
    With `format="c"`, `path` is a folder for `model.h`, `model.o` and `example.c`, whose symbols start with `prefix`.
    """
    target = checked_path(path, "the compiled file")
    if isinstance(model, str | os.PathLike) and target.exists() and os.path.exists(model) and target.samefile(model):
        raise Error(f"{path} is the model itself; give the compiled file another name")
    if cached_network is not None:
        raise Error("a compiled file takes the place of a cached network; leave cached_network out")
    if format not in FORMATS:
        raise Error(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if format == "c":
        prefix = _checked_for_c(model, target, prefix, device, system, state)
    elif prefix is not None:
        raise Error("a prefix is for the symbols of C; give the format c too, or leave the prefix out")
    options = threads, None, fp16, fast_math
    with loading():
        recipe = recipe_for(
            model, backends, options, shapes, tuning, cache, plugins, signature, memory_limit, max_sizes, state
        )
        if format == "c" and shapes is None and inputs is None and not max_sizes:
            recipe = replace(recipe, shapes=_default_batch(Provider(recipe, Watch(), None).model))
        if prefix is not None:
            its_system = next(iter(_listed(system)), None)
            # A target that is named has none of this processor's extras, such as AMX, which C would have to ask for.
            device = next(iter(_listed(device)), "cpu")
            device = device if device != "cpu" else f"cpu:{named_target(None, its_system).name}"
            write_c_library(
                compile_model(recipe, device, system, inputs), target, prefix, named_target(device, its_system)
            )
            return
        compiled = compile_model(recipe, device, system, inputs)
    with writing(path, "the compiled file") as stream:
        compiled.write(stream)


def _default_batch(model: Model) -> Shapes | None:
    """A C object holds one program. If only the batch is free, that is for the batch which the model's file names."""
    return model.default_shapes if all({*info.free_dimensions} <= {0} for info in model.inputs) else None


def _checked_for_c(
    model: ModelSource,
    folder: Path,
    prefix: str | None,
    device: str | Sequence[str] | None,
    system: str | Sequence[str] | None,
    state: Mapping[str, str] | None,
) -> str:
    """Gives the prefix, which by default is made of the model's name."""
    if len(_listed(device)) > 1 or len(_listed(system)) > 1:
        raise Error("a C object is for one device and one system; compile once for each, with prefixes that differ")
    if gpus := [entry for entry in _listed(device) if entry.partition(":")[0] != "cpu"]:
        raise Error(f"a C object is for a CPU, such as cpu:neon, not {gpus[0]}; write a compiled file instead")
    if state:
        raise Error("a C program feeds outputs back by itself, by swapping its buffers; leave the state out")
    if folder.exists() and not folder.is_dir():
        raise Error(f"{folder} is a file, and C is written to a folder; choose another path")
    if prefix is None:
        name = re.sub(r"[^a-z0-9]+", "_", Path(model).stem.lower()) if isinstance(model, str | os.PathLike) else ""
        return name.strip("_") if name[:1].isalpha() else f"model_{name.strip('_')}".strip("_")
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII)):
        raise Error(f"the prefix {prefix!r} is not a name in C; start with a letter, then use letters, digits and _")
    return prefix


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
            processor=recipe.options.processor,
        )
        warn_if_fp16_is_idle(recipe.backends, options)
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
