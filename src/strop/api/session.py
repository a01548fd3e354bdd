"""A loaded model, ready to run."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from strop.api.auto import fingerprint, measured_choice
from strop.api.device import device_tensors, run_on_device
from strop.api.engine import CLOSED, Engine
from strop.api.futures import Queue
from strop.api.inputs import Inputs, Shapes, checked_inputs, checked_shapes, implied_shapes, is_fixed
from strop.api.watch import Watch
from strop.artifact.step import Step
from strop.compiler.cache import SessionCache, lasting_cache, read_bundle, write_bundle
from strop.compiler.placement import AUTO, DEFAULT_BACKENDS, backend_names, checked_options, create_backends
from strop.compiler.source import ModelFile
from strop.errors import Error, refusing_exhaustion
from strop.importers import Built, ModelSource, load_model, model_data
from strop.ir.graph import Value
from strop.ir.metadata import Metadata
from strop.ir.model import Model
from strop.ir.types import DATA_DEPENDENT, Array, Shape, TensorInfo
from strop.plan.backend import Backend, Options
from strop.profiling.profiler import Profiler
from strop.runtime.cpus import usable_cpus
from strop.tuning.entries import Tuning
from strop.tuning.file import FilePath, read_tuning
from strop.tuning.lookup import Lookup

if TYPE_CHECKING:
    from typing_extensions import Self

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Recipe:
    """All that it takes to make a session again, on any machine. `tuning` is a file's content and its name."""

    source: Model | ModelFile
    backends: tuple[str, ...]
    options: Options
    shapes: Shapes | None
    tuning: tuple[Tuning, str] | None
    cache: bool | FilePath
    plugins: FilePath | None
    signature: str | None = None


class Session:
    """A model compiled for this machine. Any number of threads may share one, and it pickles with its tuning."""

    def __init__(
        self,
        model: ModelSource,
        backends: str | Sequence[str] | None = None,
        *,
        threads: int | None = None,
        device: str | None = None,
        fp16: bool = False,
        fast_math: bool = False,
        shapes: Shapes | None = None,
        tuning: FilePath | None = None,
        cache: bool | FilePath = True,
        cached_network: FilePath | None = None,
        plugins: FilePath | None = None,
        signature: str | None = None,
    ) -> None:
        names, options = backend_names(backends), checked_options(threads, device, fp16, fast_math)
        source = load_model(model) if isinstance(model, Model | Built) else ModelFile(*model_data(model))
        tuned = None if tuning is None else (read_tuning(tuning), str(tuning))
        kernels = {} if cached_network is None else read_bundle(cached_network)
        self._open(_Recipe(source, names, options, shapes, tuned, cache, plugins, signature), kernels)

    @refusing_exhaustion
    def _open(self, recipe: _Recipe, kernels: Mapping[bytes, bytes], model: Model | None = None) -> None:
        watch = Watch()
        with watch.timing("import"):
            model = model or (recipe.source.parse() if isinstance(recipe.source, ModelFile) else recipe.source)
            model = model if recipe.signature is None else model.with_signature(recipe.signature)
        sizes = model.default_shapes if recipe.shapes is None else checked_shapes(model.inputs, recipe.shapes)
        self._recipe: _Recipe | None = replace(recipe, shapes=sizes)
        self._cache = SessionCache(lasting_cache(recipe.cache), kernels)
        self._lookup = Lookup(*recipe.tuning) if recipe.tuning else None
        backends, self.threads = self._place(recipe, model, sizes)
        self.engine = Engine(model, backends, watch, *([self._lookup.chooser] if self._lookup else []))
        self.profiler = Profiler(self.engine)
        self.inputs, self.outputs = model.inputs, model.outputs
        self._declared = model.inputs
        self._may_be_on_device = "GpuAcc" in self.backends
        self._queue = Queue(1 if model.state else max(usable_cpus() // self.threads, 1 + self._may_be_on_device))
        if sizes is not None or all(map(is_fixed, model.inputs)):
            self._bind(implied_shapes(model.inputs) if sizes is None else sizes)
        if self._lookup:
            self._lookup.log()

    def _place(self, recipe: _Recipe, model: Model, sizes: list[Shape] | None) -> tuple[Sequence[Backend], int]:
        names, options = recipe.backends, replace(recipe.options, cache=self._cache)
        if names == AUTO:
            with suppress(Error):  # free dimensions, which leave nothing to look up
                sizes = implied_shapes(model.inputs) if sizes is None else sizes
            if self._lookup and sizes is not None:
                choice = measured_choice(fingerprint(model, sizes), options, self._lookup.content)
                if choice:
                    return choice.backends, choice.place.threads
            names = DEFAULT_BACKENDS
            logger.warning(
                "auto has no measurement of this model and shape on this machine, so it uses %s; "
                "tune with auto, and give that tuning file",
                ", ".join(names),
            )
        if (gpu := options.device_among("cuda", "opencl")) and {*names} <= {*DEFAULT_BACKENDS}:
            logger.warning("the device %s is not used, since GpuAcc is not among the backends; add it", gpu)
        return create_backends(names, options, recipe.plugins), options.threads or usable_cpus()

    def _bind(self, sizes: Sequence[Shape]) -> None:
        self.inputs = tuple(replace(info, shape=shape) for info, shape in zip(self.inputs, sizes, strict=True))
        compiled = self.engine.bind(sizes)
        if compiled and compiled.rest is None:
            self.outputs = tuple(map(_with_shape_of, self.outputs, compiled.program.graph.outputs))

    def _compile_ahead(self) -> None:
        """Before any run, bind a free batch dimension to one."""
        self._check_open()
        if not self.engine.programs:
            self.engine.bind(implied_shapes(self.inputs))

    @property
    def tuning(self) -> Lookup | None:
        """The `hits`, `misses` and `stale` entries in the tuning file, among the kernels compiled so far."""
        if self._lookup:
            with suppress(Error):  # closed, or its shapes are not known yet
                self._compile_ahead()
        return self._lookup

    @property
    def metadata(self) -> Metadata:
        """What the model's file says about it: ONNX's properties, or TFLite's metadata."""
        self._check_open()
        return self.engine.model.metadata

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of a TFLite model's signatures."""
        self._check_open()
        return self.engine.model.signatures

    def signature(self, name: str, *, shapes: Shapes | None = None) -> "Session":
        """A new session for a TFLite signature, with this one's options. The two share weights and variables."""
        session = Session.__new__(Session)
        session._open(replace(self._check_open(), signature=name, shapes=shapes), self._cache.used, self.engine.model)
        session.engine.share_state_of(self.engine)
        return session

    @property
    def backends(self) -> list[str]:
        """The names of the backends in use, in order of preference."""
        return [backend.name for backend in self.engine.backends]

    @property
    def steps(self) -> list[Step]:
        """The kernels of the latest run, in order. Before any run, those that the inputs' shapes decide."""
        self._compile_ahead()
        tuning = self._lookup
        return [
            replace(step, tuned=bool(tuning and step.tunable and tuning.has(step.backend, step.tunable.problem)))
            for program in self.engine.programs
            for step in program.steps
        ]

    @property
    def kept_in_float32(self) -> list[str]:
        """With `fp16`, the layers that have overflowed in a run so far, and so compute in float32."""
        executables = [executable for program in self.engine.programs for executable in program.executables]
        return list(dict.fromkeys(name for each in executables for name in getattr(each, "kept_in_float32", ())))

    def run(self, inputs: Inputs) -> list[Array]:
        """Run on one array, a list in model order or a mapping by name. Returns new arrays in model order.

        CUDA tensors go in through DLPack, and the results are then such tensors too.
        """
        if self._recipe is None:
            raise Error(CLOSED)
        if type(inputs) is not np.ndarray:
            if model := self._overridden_by(inputs):
                return self.engine.run_overridden(model, checked_inputs(model.inputs, inputs))
            if self._may_be_on_device and (tensors := device_tensors(self._declared, inputs)):
                return run_on_device(self.engine, tensors)
        return self.engine.run(checked_inputs(self._declared, inputs))

    def run_async(self, inputs: Inputs) -> Future[list[Array]]:
        """As `run`, on another thread. The inputs are checked and copied first, so the caller may reuse them."""
        model = self._overridden_by(inputs)
        arrays = [array.copy() for array in checked_inputs(model.inputs if model else self._declared, inputs)]
        run = partial(self.engine.run_overridden, model, arrays) if model else partial(self.engine.run, arrays)
        return self._queue.submit(run, self._check_open)

    def _overridden_by(self, inputs: Inputs) -> Model | None:
        """The model to run if `inputs` gives, by name, a value for an input that has a default."""
        if not isinstance(inputs, Mapping):
            return None
        model = self.engine.model
        return None if (overridden := model.overriding(inputs)) is model else overridden

    def reset_state(self) -> None:
        """Put the tensors that a recurrent model keeps between runs back to their initial values."""
        self.engine.reset_state()

    def save_cached_network(self, path: FilePath) -> None:
        """Write the kernels compiled so far to one file, for the `cached_network` keyword. It holds machine code."""
        self._compile_ahead()
        write_bundle(path, self._cache.used)

    def close(self) -> None:
        """Release memory and threads. Runs in progress and futures end as usual; later runs are errors."""
        self._close(cancel=False)

    def _close(self, cancel: bool) -> None:
        self._recipe = None
        self._queue.close(self.engine.close, cancel)

    def _check_open(self) -> _Recipe:
        if (recipe := self._recipe) is None:
            raise Error(CLOSED)
        return recipe

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._close(cancel=error is not None)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._check_open(), self._cache.used, self.engine.state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        recipe, kernels, carried = state
        self._open(recipe, kernels)
        self.engine.state = carried


def _with_shape_of(info: TensorInfo, value: Value) -> TensorInfo:
    return info if DATA_DEPENDENT in value.shape else replace(info, shape=value.shape)
