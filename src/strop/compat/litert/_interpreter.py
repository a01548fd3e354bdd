"""The interpreter and its signature runners."""

import enum
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from strop.api.session import Session
from strop.compat._errors import TypeRefusal, ValueRefusal, refusing_with
from strop.compat._settings import Settings
from strop.compat.litert._delegate import Delegate
from strop.compat.litert._subgraph import Runner, Variables
from strop.compiler.placement import DEFAULT_BACKENDS
from strop.importers import load_model
from strop.importers.tflite.document import Signature
from strop.importers.tflite.model import TFLiteModel
from strop.ir.model import Model
from strop.ir.types import Array, Shape

_SESSION_KEYWORDS = ("backends", "device", "fp16", "fast_math", "tuning", "cache", "cached_network", "plugins")

logger = logging.getLogger(__name__)


class OpResolverType(enum.Enum):
    """LiteRT's choice of kernels. In Strop, all give the results of BUILTIN_REF."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """LiteRT's interpreter, running on Strop.

    It also takes these keywords of `strop.Session`: backends, device, fp16, fast_math, tuning, cache and the like.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **keywords: Any,
    ) -> None:
        keywords = {name: value for name, value in keywords.items() if not name.startswith("experimental_")}
        if unknown := [name for name in keywords if name not in _SESSION_KEYWORDS]:
            raise TypeRefusal(f"Interpreter got an unexpected keyword argument {unknown[0]!r}")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueRefusal("num_threads should >= 1")
        if not all(isinstance(delegate, Delegate) for delegate in experimental_delegates or ()):
            raise ValueRefusal("a delegate must come from strop.compat.litert.load_delegate")
        delegate = next(iter(experimental_delegates or ()), None)
        backends = keywords.pop("backends", delegate.backends if delegate else DEFAULT_BACKENDS)
        settings = delegate.settings if delegate else Settings()
        settings = replace(settings, threads=settings.threads or num_threads or 0)

        def load(model: Model, shapes: Sequence[Shape]) -> Session:
            return settings.session(model, backends, shapes, **keywords)

        self._document = _read(model_path, model_content).document
        variables: Variables = {}
        keep_all = experimental_preserve_all_tensors
        self._runners = [Runner(subgraph, load, variables, keep_all) for subgraph in self._document.subgraphs]
        self._main = self._runners[0]

    def allocate_tensors(self) -> None:
        """Compile the model for its inputs' present shapes."""
        self._main.allocate()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(tensor) for tensor in self._main.subgraph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(tensor) for tensor in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        runner = self._runner(subgraph_index)
        return list(map(runner.details, runner.subgraph.tensors))

    def num_subgraphs(self) -> int:
        return len(self._runners)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(self._main.tensor(input_index), tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.write(self._main.tensor(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        runner = self._runner(subgraph_index)
        return runner.read(runner.tensor(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own memory. Unlike LiteRT's, that may be held across `invoke`."""
        return lambda: self._main.view(self._main.tensor(tensor_index))

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._document.signatures.items()
        return {key: {"inputs": sorted(entry.inputs), "outputs": sorted(entry.outputs)} for key, entry in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        signatures = self._document.signatures
        if signature_key is None and len(signatures) != 1:
            raise ValueRefusal(
                f"SignatureDef signature_key is None and model has {len(signatures)} Signatures. "
                "None is only allowed when the model has 1 SignatureDef"
            )
        signature = signatures.get(next(iter(signatures)) if signature_key is None else signature_key)
        if signature is None:
            raise ValueRefusal(f'Invalid signature_key provided: "{signature_key}".')
        return SignatureRunner(self._runners[self._document.subgraphs.index(signature.subgraph)], signature)

    def _get_ops_details(self) -> list[dict[str, Any]]:
        """Private in LiteRT too, but the only way to list a model's operators there."""
        return list(map(self._get_op_details, range(len(self._main.subgraph.operators))))

    def _get_op_details(self, op_index: int) -> dict[str, Any]:
        operator = self._main.subgraph.operators[op_index]
        inputs, outputs = (
            np.array([-1 if tensor is None else self._main.indices[tensor] for tensor in side], np.int32)
            for side in (operator.inputs, operator.outputs)
        )
        return {
            "index": int(op_index),
            "op_name": operator.kind.removeprefix("custom "),
            "inputs": inputs,
            "outputs": outputs,
            "operand_types": [tensor.dtype.type for tensor in operator.inputs if tensor],
            "result_types": [tensor.dtype.type for tensor in operator.outputs],
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        runner = self._runner(subgraph_index)
        return runner.details(runner.tensor(tensor_index))

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        found = {}
        for key, entry in self._document.signatures.items():
            sides, tensors = {"inputs": entry.inputs, "outputs": entry.outputs}, entry.subgraph.tensors
            found[key] = {
                side: {n: tensors.index(t) for n, t in sorted(named.items())} for side, named in sides.items()
            }
        return found

    def _runner(self, index: int) -> Runner:
        if not 0 <= index < len(self._runners):
            raise ValueRefusal(f"subgraph_index is out of range: the model has {len(self._runners)} subgraph(s)")
        return self._runners[index]


class InterpreterWithCustomOps(Interpreter):
    """An interpreter that takes registerers of custom operators, and never calls them: they are LiteRT's native code.

    Strop runs the custom operators that it has itself, and refuses a model with any other.
    """

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **keywords: Any) -> None:
        if custom_op_registerers:
            logger.warning("custom_op_registerers has no effect: Strop runs only the operators that it has itself")
        super().__init__(**keywords)


class SignatureRunner:
    """Runs one signature of a model on inputs by name. Made by `Interpreter.get_signature_runner`."""

    def __init__(self, runner: Runner, signature: Signature) -> None:
        self._runner = runner
        self._inputs, self._outputs = dict(sorted(signature.inputs.items())), dict(sorted(signature.outputs.items()))

    def __call__(self, **inputs: Any) -> dict[str, Array]:
        if len(inputs) != len(self._inputs):
            raise ValueRefusal(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(self._inputs)} vs provided {len(inputs)}"
            )
        for name, value in inputs.items():
            if name not in self._inputs:
                raise ValueRefusal(f"Invalid Input name ({name}) for SignatureDef")
            self._runner.resize(self._inputs[name], np.shape(value), strict=False)
        self._runner.allocate()
        for name, value in inputs.items():
            self._runner.write(self._inputs[name], value)
        self._runner.invoke()
        return {name: self._runner.read(tensor).copy() for name, tensor in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._runner.details(tensor) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._runner.details(tensor) for name, tensor in self._outputs.items()}


@refusing_with(ValueRefusal)
def _read(path: str | os.PathLike[str] | None, content: bytes | None) -> TFLiteModel:
    if path and content:
        raise ValueRefusal("Can't both provide `model_path` and `model_content`")
    if not (source := path or content):
        raise ValueRefusal("`model_path` or `model_content` must be specified.")
    if not isinstance(model := load_model(source), TFLiteModel):
        raise ValueRefusal("the interpreter takes TFLite models only; use strop.Session for others")
    return model
