"""Gives a session its compiled regions: from a cached network, from the cache, or else from the compiler.

The compiler, the backends and the model's parser are imported only once something has to be compiled.
"""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from strop.artifact.compiled import Build, CompiledModel
from strop.artifact.native import NativeCode, Platform
from strop.artifact.program import ModelData, RegionData
from strop.artifact.signature import Signature
from strop.compiler.artifact_cache import ArtifactCache
from strop.compiler.cache import FolderCache, SessionCache, lasting_cache
from strop.compiler.placement import DEFAULT_BACKENDS, create_backends
from strop.compiler.recipe import Recipe
from strop.compiler.source import ModelFile, digest
from strop.errors import Unavailable
from strop.ir.model import Model
from strop.ir.types import Array
from strop.plan.backend import Backend
from strop.runtime.cpu.host import host_identity
from strop.runtime.cpus import threads_to_use
from strop.runtime.engine import CompiledRegion, Route
from strop.runtime.executable import NO_SIZES
from strop.runtime.files import best_build
from strop.runtime.garbage import collecting_seldom
from strop.runtime.model import StoredModel, described
from strop.runtime.watch import Watch

if TYPE_CHECKING:
    from strop.compiler.regions import Compiler
    from strop.tuning.lookup import Lookup

_SLOTS = 32
"""The cache keeps this many programs for each region of a model."""

logger = logging.getLogger(__name__)


class Provider:
    """The source of one session's compiled regions. `shipped` is a cached network or the content of a pickle."""

    def __init__(self, recipe: Recipe, watch: Watch, shipped: CompiledModel | None) -> None:
        self.recipe, self._watch, self._shipped = recipe, watch, shipped
        self._lasting = lasting_cache(recipe.cache)
        self.kernels = SessionCache(self._lasting, shipped.kernels if shipped else {})
        self.lookup: Lookup | None = None
        if recipe.tuning:
            from strop.tuning import lookup

            self.lookup = lookup.Lookup(*recipe.tuning)
        self.names, self.threads = recipe.backends, threads_to_use(recipe.options.threads)
        self._is_file = isinstance(recipe.source, ModelFile)
        self._artifacts = (
            ArtifactCache(self._lasting) if isinstance(self._lasting, FolderCache) and self._is_file else None
        )
        with watch.timing("import"), collecting_seldom():
            self.model = self._model()

    def _model(self) -> Model:
        source = self.recipe.source
        if not isinstance(source, ModelFile):
            return _whole_model(self.recipe)
        key = f"model {digest(source.contents, self._lasting)} {self.recipe.signature}"
        found: tuple[ModelData, list[str]] | None = None
        if self._shipped and self._shipped.model and self._shipped.origin["model"] == key:
            found = self._shipped.model, [*self._shipped.origin["weight files"]]  # type: ignore[misc]
        elif self._artifacts and (entry := self._artifacts.open(key)):
            found = self._artifacts.read(entry, "model")
        self._model_key = key
        if found:
            for location in found[1]:
                source.files.contents(location)
            return StoredModel(found[0], partial(_whole_model, self.recipe))
        whole = _whole_model(self.recipe)
        model = StoredModel(described(whole, self.recipe.signature), lambda: whole)
        if self._artifacts:
            self._artifacts.write(key, {"model": (model.data, list(source.files.read))})
        return model

    @cached_property
    def origin(self) -> dict[str, object]:
        """What results depend on. An artifact of the same origin may stand in for a compile."""
        recipe, source = self.recipe, self.recipe.source
        files = source.files.read if isinstance(source, ModelFile) else {}
        return {
            "model": self._model_key if self._is_file else None,
            "weight files": {name: digest(contents, self._lasting) for name, contents in files.items()},
            "list of backends": recipe.backends,
            "device": recipe.options.device,
            "fp16": recipe.options.fp16,
            "fast_math": recipe.options.fast_math,
            "max_sizes": dict(recipe.max_sizes or {}),
            "state": dict(recipe.state or {}),
            "tuning file": recipe.tuning and hashlib.sha256(repr(recipe.tuning[0].entries).encode()).hexdigest(),
        }

    @cached_property
    def backends(self) -> Sequence[Backend]:
        recipe = self.recipe
        return create_backends(self.names, replace(recipe.options, cache=self.kernels), recipe.plugins)

    def place(self, backends: Sequence[Backend], threads: int) -> None:
        """Use these backends in place of the recipe's."""
        self.backends, self.names, self.threads = backends, tuple(backend.name for backend in backends), threads

    def backend_names(self) -> tuple[str, ...]:
        """The backends are made now, so that they refuse now, unless this machine has made the same ones before."""
        if {*self.names} <= {*DEFAULT_BACKENDS}:
            key = f"backends {self.names} {self.recipe.options.device} {host_identity()}"
            if (self._artifacts and self._lasting.get(key)) or self.shipped_regions:
                return self.names
            if self._artifacts and len(self.backends) == len(self.names):
                self._lasting.put(key, b"can run")
        return tuple(backend.name for backend in self.backends)

    @cached_property
    def compiler(self) -> "Compiler":
        from strop.compiler.regions import Compiler

        recipe = self.recipe
        return Compiler(self.backends, self._watch, self.lookup, recipe.max_sizes, recipe.memory_limit, recipe.state)

    @property
    def weights(self) -> int:
        """The bytes of weights in graphs that only the cycle collector will free."""
        return self.compiler.weights if "compiler" in vars(self) else 0

    @cached_property
    def shipped_regions(self) -> list[CompiledRegion]:
        if self._shipped is None or not self._shipped.builds or self.why_not_shipped():
            return []
        return [self._loaded(data) for data in best_build(self._shipped.builds).regions]

    def why_not_shipped(self) -> str | None:
        """Why the shipped artifact has not served, if it has not."""
        if self._shipped is None:
            return None
        if self._shipped.builds:
            for name, value in self.origin.items():
                if self._shipped.origin.get(name) != value and (name != "tuning file" or value):
                    return f"it was saved for another {name}"
            try:
                best_build(self._shipped.builds)
            except Unavailable as error:
                return str(error)
        return "it lacks kernels for this model, these shapes, threads or processor" if self.kernels.lacked else None

    def _loaded(self, data: RegionData) -> CompiledRegion:
        if self.lookup:
            self.lookup.recall(data.tuning)
        return CompiledRegion.load(data, self.threads)

    def for_shipping(self, regions: Sequence[CompiledRegion]) -> CompiledModel:
        stored = [region.for_storing() for region in regions if self._is_file and region.data.program.is_storable]
        builds = [Build(platform_of(stored), self.names, stored)] if stored else []
        return CompiledModel(
            self.model.data if isinstance(self.model, StoredModel) else None, builds, self.origin, self.kernels.used
        )

    def region_for(self, model: Model, before: Sequence[Route], arrays: Sequence[Array], exact: bool) -> CompiledRegion:
        if self._artifacts is None or model is not self.model:
            return self.compiler.region_for(model, before, arrays, exact)
        hardware = None if {*self.names} <= {*DEFAULT_BACKENDS} else [each.identity for each in self.backends]
        path = [route.region.data.signature.identity for route in before]
        key, slot = f"region {self.origin} {host_identity()} {self.threads} {hardware} {path}", 0
        while slot < _SLOTS and (entry := self._artifacts.open(f"{key} {slot}")):
            signature: Signature = entry.decode("signature")
            fits = not isinstance(signature.sizes_for(arrays, before[-1].sizes if before else NO_SIZES), str)
            if fits and not (exact and signature.dims):
                if data := self._artifacts.read(entry, "region"):
                    return self._loaded(data)
                break
            slot += 1
        region = self.compiler.region_for(model, before, arrays, exact)
        if region.data.program.is_storable:
            slot = slot if slot < _SLOTS else int(region.data.signature.identity, 16) % _SLOTS
            self._artifacts.write(f"{key} {slot}", {"signature": region.data.signature, "region": region.data})
        return region


def _whole_model(recipe: Recipe) -> Model:
    model = recipe.source.parse() if isinstance(recipe.source, ModelFile) else recipe.source
    model = model if recipe.signature is None else model.with_signature(recipe.signature)
    model.check()
    return model


def platform_of(regions: Sequence[RegionData]) -> Platform | None:
    for region in regions:
        codes = (partition.code for partition in region.program.partitions)
        own = next((code.platform for code in codes if isinstance(code, NativeCode)), None)
        if platform := own or platform_of(region.successors):
            return platform
    return None
