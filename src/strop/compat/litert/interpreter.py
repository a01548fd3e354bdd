"""The names of `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`."""

from strop.compat.litert._delegate import Delegate, load_delegate
from strop.compat.litert._interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType, SignatureRunner

__all__ = ["Delegate", "Interpreter", "InterpreterWithCustomOps", "OpResolverType", "SignatureRunner", "load_delegate"]
