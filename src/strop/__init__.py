"""Strop runs TFLite and ONNX models on CPUs and GPUs through generated, tuned kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from strop.errors import Error
from strop.locks import loading as _loading
from strop.version import __version__ as __version__

if TYPE_CHECKING:
    from strop.api.compile import compile
    from strop.api.profile import profile
    from strop.api.runtime import Runtime
    from strop.api.session import Session, load
    from strop.api.tune import tune
    from strop.importers.network import Network
    from strop.profiling.timeline.decoder import Timeline

__all__ = ["Error", "Network", "Runtime", "Session", "Timeline", "compile", "load", "profile", "tune"]

# Loaded on first use, so that `strop --help` does not wait for NumPy.
_HOMES = {
    "Network": "strop.importers.network",
    "Runtime": "strop.api.runtime",
    "Session": "strop.api.session",
    "Timeline": "strop.profiling.timeline.decoder",
    "compile": "strop.api.compile",
    "load": "strop.api.session",
    "profile": "strop.api.profile",
    "tune": "strop.api.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'strop' has no attribute {name!r}")
    with _loading():
        return getattr(import_module(_HOMES[name]), name)
