"""In the place of `ai_edge_litert.interpreter`, `tflite_runtime.interpreter` or `tf.lite`."""

from types import SimpleNamespace

from strop.compat.litert._delegate import Delegate, load_delegate
from strop.compat.litert._interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "experimental", "load_delegate"]

experimental = SimpleNamespace(load_delegate=load_delegate, OpResolverType=OpResolverType)
