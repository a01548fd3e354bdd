"""A drop-in for `onnxruntime`. Import it under that name, or call `install` to have every library get it."""

import strop
from strop.compat._install import install_stand_ins
from strop.compat.onnxruntime import capi
from strop.compat.onnxruntime._enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtMemType,
)
from strop.compat.onnxruntime._logging import (
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from strop.compat.onnxruntime._options import RunOptions, SessionOptions
from strop.compat.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from strop.compat.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg, set_seed
from strop.compat.onnxruntime._values import IOBinding, OrtValue

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows."""
__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession", "ModelMetadata",
    "NodeArg", "OrtAllocatorType", "OrtMemType", "OrtValue", "RunOptions", "SessionIOBinding", "SessionOptions", "capi",
    "disable_telemetry_events", "enable_telemetry_events", "get_all_providers", "get_available_providers",
    "get_build_info", "get_device", "get_version_string", "install", "preload_dlls", "set_default_logger_severity",
    "set_default_logger_verbosity", "set_seed",
]  # fmt: skip

SessionIOBinding = IOBinding


def install() -> None:
    """From now on, `import onnxruntime` gives this drop-in, whether or not the real one is installed."""
    install_stand_ins("onnxruntime")


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Strop {strop.__version__}, with the interface of ONNX Runtime {__version__}"
