"""A drop-in for `ai_edge_litert.interpreter`, `tflite_runtime.interpreter` and `tf.lite`."""

from types import SimpleNamespace

from strop.compat._install import install_stand_ins
from strop.compat.litert.interpreter import (
    Delegate,
    Interpreter,
    InterpreterWithCustomOps,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)

__version__ = "2.4.0"
"""The release of LiteRT whose interface and arithmetic this follows."""
__all__ = [
    "Delegate", "Interpreter", "InterpreterWithCustomOps", "OpResolverType", "SignatureRunner", "experimental",
    "install", "load_delegate",
]  # fmt: skip

experimental = SimpleNamespace(load_delegate=load_delegate, OpResolverType=OpResolverType)


def install() -> None:
    """From now on, `import ai_edge_litert` and `import tflite_runtime` give this drop-in."""
    install_stand_ins("litert")
