"""InferenceSession, as a thin layer over `strop.Session`."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from strop.api.inputs import check_shape
from strop.api.session import Session
from strop.compat._errors import TypeRefusal, ValueRefusal
from strop.compat.onnxruntime import _errors
from strop.compat.onnxruntime._options import RunOptions, SessionOptions
from strop.compat.onnxruntime._providers import Providers, session_keywords, usable_providers
from strop.compat.onnxruntime._values import IOBinding, OrtValue, type_text
from strop.errors import Error
from strop.files import writing
from strop.ir.types import Array, TensorInfo

_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
_seeded = threading.Event()


def set_seed(seed: int) -> None:
    """Strop has no global seed, so from now on a model with random operators is refused."""
    _seeded.set()


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free dimension is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The model's header, and its properties in `custom_metadata_map`."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """ONNX Runtime's session, running on Strop."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeRefusal(f"Unable to load from type '{type(path_or_bytes)}'")
        self._source = path_or_bytes
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = options = sess_options or SessionOptions()
        self._began = time.time_ns()
        self._spans: list[tuple[int, int]] | None = [] if options.enable_profiling else None
        self.set_providers(providers or options._providers, provider_options)
        if options.optimized_model_filepath:  # Strop optimises as it loads, so the model as it is serves
            data = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).read_bytes()
            with writing(options.optimized_model_filepath, "the model") as file:
                file.write(data)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Load the model again, on these providers."""
        if self._model_path is not None and not os.path.exists(self._model_path):
            raise _errors.NoSuchFile(f"Load model from {self._model_path} failed: File doesn't exist")
        usable = usable_providers(providers, provider_options)
        try:
            self._session = Session(self._source, **session_keywords(usable, self._sess_options))
        except Error as error:
            raise _errors.translated(error, _errors.InvalidGraph) from None
        model, self._providers = self._session.engine.model, usable
        self._positions = {info.name: position for position, info in enumerate(self._session.outputs)}
        self._inputs = list(map(self._overridden, model.inputs))
        self._narrowed = [info for info in self._inputs if info not in model.inputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """The outputs of these names, or all of them. `input_feed` holds arrays, lists or OrtValues."""
        start = 0 if self._spans is None else time.time_ns()
        try:
            positions = self._checked(output_names, input_feed, run_options)
            results = self._session.run(input_feed)
        except Error as error:
            raise self._refusal(error, input_feed) from None
        if self._spans is not None:
            self._spans.append((start, time.time_ns()))
        return results if positions is None else [results[position] for position in positions]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(results, user_data, error)`; `error` is empty on success."""
        try:
            positions = self._checked(output_names, input_feed, run_options)
            future = self._session.run_async(input_feed)
        except Error as error:
            raise self._refusal(error, input_feed) from None

        def ended(future: Future[list[Array]]) -> None:
            if failure := future.exception():
                callback([], user_data, str(failure))
            else:
                results = future.result()
                callback(results if positions is None else [results[i] for i in positions], user_data, "")

        future.add_done_callback(ended)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise _errors.InvalidArgument("At least one output should be requested; call bind_output")
        iobinding._store(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._inputs))

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(self._overridden(info)) for info in self._session.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self._session.engine.model.defaults))

    def get_modelmeta(self) -> ModelMetadata:
        found = self._session.metadata
        version = int(found.version) if found.version.lstrip("-").isdigit() else 0
        return ModelMetadata(
            found.author, found.name, found.domain, found.description, found.graph_description, version, dict(found)
        )

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def enable_fallback(self) -> None:
        """Strop places every operator as it loads, so a run never has to fall back."""

    disable_fallback = enable_fallback

    def get_profiling_start_time_ns(self) -> int:
        return 0 if self._spans is None else self._began

    def end_profiling(self) -> str:
        """Write each run's time as a Chrome trace, and return its path. `strop profile` times the steps of a run."""
        spans, self._spans = self._spans, None
        if spans is None:
            return ""
        event = {"cat": "Session", "name": "model_run", "ph": "X", "pid": os.getpid(), "tid": 0, "args": {}}
        events = [event | {"ts": (start - self._began) // 1000, "dur": (end - start) // 1000} for start, end in spans]
        path = (
            f"{self._sess_options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self._began % 1000}.json"
        )
        with writing(path, "the profile") as file:
            file.write(json.dumps(events).encode())
        return path

    @cached_property
    def _is_random(self) -> bool:
        return any(layer.operator.startswith(_RANDOM_OPERATORS) for layer in self._session.engine.model.layers)

    def _overridden(self, info: TensorInfo) -> TensorInfo:
        """With the sizes of `add_free_dimension_override_by_name`."""
        sizes = self._sess_options._sizes
        return replace(info, shape=info.shape and tuple(sizes.get(str(size), size) for size in info.shape))

    def _checked(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[int] | None:
        """Refuse what `strop.Session` knows nothing of, and give the positions of the outputs that were asked for."""
        if options is not None and options.terminate:
            raise _errors.Fail("Exiting due to terminate flag being set to true.")
        if _seeded.is_set() and self._is_random:
            raise _errors.not_honoured("set_seed", "give each random operator of the model a seed attribute")
        for info in self._narrowed:
            if info.name in feed:
                check_shape(info, np.shape(feed[info.name]))
        try:
            return [self._positions[name] for name in names] if names else None
        except KeyError as error:
            known = ", ".join(self._positions)
            raise _errors.InvalidArgument(f"Invalid output name:{error.args[0]}; the outputs are {known}") from None

    def _refusal(self, error: Error, feed: Mapping[str, Any]) -> Error:
        if missing := [info.name for info in self._inputs if info.name not in feed]:
            return ValueRefusal(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        return _errors.translated(error)


def _node_arg(info: TensorInfo) -> NodeArg:
    return NodeArg(info.name, type_text(info.dtype), [None if size == "?" else size for size in info.shape or ()])
