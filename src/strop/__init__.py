"""Strop runs TFLite and ONNX models on CPUs and GPUs through generated, tuned kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from strop.errors import Error

if TYPE_CHECKING:
    from strop.importers.network import Network
    from strop.profiling.timeline.decoder import Timeline
    from strop.runtime.profile import profile
    from strop.runtime.runtime import Runtime
    from strop.runtime.session import Session
    from strop.runtime.tune import tune

__version__ = "0.1.0"
__all__ = ["Error", "Network", "Runtime", "Session", "Timeline", "profile", "tune"]

# Loaded on first use, so that `strop --help` does not wait for NumPy.
_HOMES = {
    "Network": "strop.importers.network",
    "Runtime": "strop.runtime.runtime",
    "Session": "strop.runtime.session",
    "Timeline": "strop.profiling.timeline.decoder",
    "profile": "strop.runtime.profile",
    "tune": "strop.runtime.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'strop' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
