"""A loaded model, ready to run."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from strop.api.feedback import Feedback
from strop.api.futures import Queue
from strop.api.inputs import Inputs, Shapes, checked_inputs, implied_shapes
from strop.api.opening import Opened, open_compiled, open_model, recipe_for
from strop.api.outputs import Out, checked_out, delivered, usable_directly
from strop.errors import Error, refusing_exhaustion
from strop.files import FilePath
from strop.ir.metadata import Metadata
from strop.ir.model import Model
from strop.ir.types import DATA_DEPENDENT, Array, Shape, TensorInfo, TensorType
from strop.locks import loading
from strop.runtime.cpus import usable_cpus
from strop.runtime.engine import CLOSED, Route
from strop.runtime.executable import Float16Executable
from strop.runtime.files import compiled_as_bytes, compiled_from_bytes
from strop.runtime.garbage import abandoned

if TYPE_CHECKING:
    from typing_extensions import Self

    from strop.artifact.compiled import CompiledModel
    from strop.artifact.step import Step
    from strop.importers import ModelSource
    from strop.profiling.profiler import Profiler
    from strop.tuning.lookup import Lookup

_SELECTIONS_KEPT = 16

logger = logging.getLogger(__name__)


class Session:
    """A model compiled for this machine. Any number of threads may share one, and it pickles with its tuning."""

    def __init__(
        self,
        model: "ModelSource",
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
        memory_limit: int | None = None,
        max_sizes: Mapping[str, int] | None = None,
        state: Mapping[str, str] | None = None,
    ) -> None:
        with loading():
            options = threads, device, fp16, fast_math
            recipe = recipe_for(
                model, backends, options, shapes, tuning, cache, plugins, signature, memory_limit, max_sizes, state
            )
            self._open(open_model(recipe, cached_network))

    @refusing_exhaustion
    def _open(self, opened: Opened) -> None:
        self.engine, self.threads, model = opened.engine, opened.threads, opened.engine.model
        self._opened: Opened | None = opened
        self._lookup = opened.provider.lookup if opened.provider else None
        self.inputs, self.outputs = model.inputs, model.outputs
        self._declared, self._has_defaults = model.inputs, bool(model.defaults)
        self._selections: dict[tuple[Model, tuple[str, ...]], Model] = {}
        self._feedback = Feedback(model, opened.state) if opened.state else None
        self._is_stateful = bool(model.state or self._feedback)
        self._may_be_on_device = "GpuAcc" in self.backends
        self._queue = Queue(1 if self._is_stateful else max(usable_cpus() // self.threads, 1 + self._may_be_on_device))
        if opened.shapes is not None or all(info.is_fixed for info in model.inputs):
            self._bind(implied_shapes(model.inputs) if opened.shapes is None else opened.shapes)
        if self._lookup:
            self._lookup.log()
        if self._feedback:
            self.inputs = tuple(info for info in self.inputs if info.name not in self._feedback.pairs)
            self.outputs = tuple(info for info in self.outputs if info.name not in self._feedback.pairs.values())
        opened.warn_if_shipped_in_vain()

    def _bind(self, sizes: Sequence[Shape]) -> None:
        self.inputs = tuple(replace(info, shape=shape) for info, shape in zip(self.inputs, sizes, strict=True))
        route = self.engine.bind(sizes)
        if route and route.region.data.is_last:
            self.outputs = tuple(map(_with_shape_of, self.outputs, route.region.program.output_types(route.sizes)))

    def _compile_ahead(self) -> None:
        """Before any run, take a region that is compiled already, or else bind a free batch dimension to one."""
        self._check_open()
        if not self.engine.latest:
            if regions := self.engine.regions:
                self.engine.latest = [Route(regions[0], regions[0].data.signature.assumptions.hints)]
            else:
                self.engine.bind(implied_shapes(self._declared))

    @cached_property
    def profiler(self) -> "Profiler":
        """The event profiler, which is off until its `enabled` is set."""
        from strop.profiling.profiler import Profiler

        return Profiler(self.engine)

    @property
    def tuning(self) -> "Lookup | None":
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
        provider, session = self._check_open().compiling("open another signature"), Session.__new__(Session)
        with loading():
            session._open(open_model(replace(provider.recipe, signature=name, shapes=shapes, state=None), None))
        session.engine.share_state_of(self.engine)
        return session

    @property
    def backends(self) -> list[str]:
        """The names of the backends in use, in order of preference."""
        return list(self.engine.backend_names)

    @property
    def steps(self) -> list["Step"]:
        """The kernels of the latest run, in order. Before any run, those that the inputs' shapes decide."""
        from strop.artifact.step import tuning_label

        self._compile_ahead()

        def is_tuned(step: "Step", outcomes: Mapping[str, str]) -> bool:
            return bool(step.tunable and outcomes.get(tuning_label(step.backend, step.tunable.problem)) == "hit")

        return [
            replace(step, tuned=is_tuned(step, region.data.tuning))
            for region, sizes in self.engine.latest
            for step in region.program.steps_at(sizes)
        ]

    @property
    def kept_in_float32(self) -> list[str]:
        """With `fp16`, the layers that have overflowed in a run so far, and so compute in float32."""
        executables = [executable for program in self.engine.programs for executable in program.executables]
        in_float16 = [each for each in executables if isinstance(each, Float16Executable)]
        return list(dict.fromkeys(name for each in in_float16 for name in each.kept_in_float32))

    def run(self, inputs: Inputs, outputs: Sequence[str] | None = None, *, out: Out | None = None) -> list[Array]:
        """Run on one array, a list in model order or a mapping by name. Returns new arrays in model order.

        `outputs` names the tensors to return instead, which may be ones inside the model. `out` has arrays to write
        the results to, as a list or by name. CUDA tensors go in through DLPack, and the results are then such too.
        """
        if self._opened is None:
            raise Error(CLOSED)
        if self._is_stateful:
            self._queue.wait()
        if type(inputs) is not np.ndarray and self._may_be_on_device and outputs is None and out is None:
            from strop.api.device import device_tensors, run_on_device

            if (
                not self._feedback
                and self._overridden_by(inputs) is None
                and (tensors := device_tensors(self._declared, inputs))
            ):
                return run_on_device(self.engine, tensors)
        if outputs is None and out is None and self._feedback is None:
            if type(inputs) is np.ndarray or (model := self._overridden_by(inputs)) is None:
                return self.engine.run(checked_inputs(self._declared, inputs))
            return self.engine.run(checked_inputs(model.inputs, inputs), model)
        model = self._overridden_by(inputs) or self.engine.model
        return self._run(model, self._checked(model, inputs), outputs, out)

    def run_async(self, inputs: Inputs, outputs: Sequence[str] | None = None) -> Future[list[Array]]:
        """As `run`, on another thread. The inputs are checked and copied first, so the caller may reuse them."""
        self._check_open()
        model = self._overridden_by(inputs) or self.engine.model
        arrays = [array.copy() for array in self._checked(model, inputs)]
        return self._queue.submit(partial(self._run, model, arrays, outputs, None), self._check_open)

    def _overridden_by(self, inputs: Inputs) -> Model | None:
        """The model to run if `inputs` gives, by name, a value for an input that has a default."""
        if not (self._has_defaults and isinstance(inputs, Mapping)):
            return None
        model = self.engine.model
        return None if (overridden := model.overriding(inputs)) is model else overridden

    def _checked(self, model: Model, inputs: Inputs) -> list[Array]:
        return checked_inputs(self._feedback.free_inputs(model) if self._feedback else model.inputs, inputs)

    def _run(self, model: Model, arrays: list[Array], names: Sequence[str] | None, out: Out | None) -> list[Array]:
        feedback = self._feedback
        if names is None:
            names = [info.name for info in self.outputs] if feedback else None
        elif isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise Error(f"outputs is a list of names, such as ['logits'], not {names!r}")
        model, picked = self._selection(model, names)
        infos = [model.outputs[position] for position in picked]
        given = None if out is None else checked_out(infos, out)
        direct = dict(zip(picked, usable_directly(given, arrays), strict=True)) if given and not feedback else {}
        targets = [direct.get(position) for position in range(len(model.outputs))] if direct else ()
        if feedback:
            results = feedback.run(self.engine, model, arrays, picked)
        else:
            results = self.engine.run(arrays, None if model is self.engine.model else model, targets)
        kept = {*map(id, feedback.arrays.values())} if feedback else set()
        chosen = [
            results[p].copy() if p in picked[:i] or id(results[p]) in kept else results[p] for i, p in enumerate(picked)
        ]
        return delivered(infos, chosen, given) if given else chosen

    def _selection(self, model: Model, names: Sequence[str] | None) -> tuple[Model, list[int]]:
        """A model that has the named tensors among its outputs, and their positions there."""
        if names is None:
            return model, list(range(len(model.outputs)))
        own = [info.name for info in model.outputs]
        if inner := tuple(dict.fromkeys(name for name in names if name not in own)):
            if (key := (model, inner)) not in self._selections:
                if len(self._selections) == _SELECTIONS_KEPT:
                    self.engine.forget(self._selections.pop(next(iter(self._selections))))
                self._selections[key] = model.with_outputs(inner)
            model, own = self._selections[key], [*own, *inner]
        return model, [own.index(name) for name in names]

    def reset_state(self) -> None:
        """Put the tensors that are kept between runs back to their initial values, after any futures have ended."""
        if self._is_stateful:
            self._queue.wait()
        self.engine.reset_state()
        if self._feedback:
            with self._feedback.lock.current:
                self._feedback.arrays = {}

    def save_cached_network(self, path: FilePath) -> None:
        """Write what has been compiled so far to one file, for the `cached_network` keyword. It holds machine code."""
        from strop.compiler.shipping import write_cached_network

        provider = self._check_open().compiling("save a cached network")
        self._compile_ahead()
        write_cached_network(path, provider.for_shipping(self.engine.regions))

    def close(self) -> None:
        """Release memory and threads. Runs in progress and futures end as usual; later runs are errors."""
        self._close(cancel=False)

    def _close(self, cancel: bool) -> None:
        weights = self._opened.provider.weights if self._opened and self._opened.provider else 0
        self._opened = None
        self._queue.close(partial(self._release, weights), cancel)

    def _release(self, weights: int) -> None:
        self.engine.close()
        self._selections.clear()
        abandoned(weights)

    def _check_open(self) -> Opened:
        if (opened := self._opened) is None:
            raise Error(CLOSED)
        return opened

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._close(cancel=error is not None)

    def __getstate__(self) -> tuple[Any, ...]:
        opened = self._check_open()
        if self._is_stateful:
            self._queue.wait()
        compiled = opened.compiled or opened.compiling("").for_shipping(self.engine.regions)
        made_from = opened.provider.recipe if opened.provider else opened.loading_options
        return made_from, compiled_as_bytes(compiled), self.engine.state, self._feedback and self._feedback.arrays

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """The first release stored its kernels in place of an artifact. Only its own compiler could use them."""
        made_from, stored, carried, *fed_back = state
        with loading():
            compiled = compiled_from_bytes(stored) if isinstance(stored, bytes) else None
            if isinstance(made_from, tuple):
                assert compiled is not None
                self._open(open_compiled(compiled, *made_from))
            else:
                self._open(open_model(made_from, compiled))
        self.engine.state = carried
        if self._feedback:
            self._feedback.arrays = fed_back[0]


def load(
    path: "FilePath | CompiledModel",
    threads: int | None = None,
    *,
    memory_limit: int | None = None,
    state: Mapping[str, str] | None = None,
) -> Session:
    """A session for a file that `strop.compile` wrote. The file is code: load only one that you trust."""
    session = Session.__new__(Session)
    with loading():
        session._open(open_compiled(path, threads, memory_limit, state))
    return session


def _with_shape_of(info: TensorInfo, type_: TensorType) -> TensorInfo:
    return info if DATA_DEPENDENT in type_.shape else replace(info, shape=type_.shape)
