"""The names of ONNX Runtime's native module: above all, its exception classes."""

# ruff: noqa: F401, F403
from strop.compat.onnxruntime._enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from strop.compat.onnxruntime._errors import *
from strop.compat.onnxruntime._options import RunOptions, SessionOptions
from strop.compat.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from strop.compat.onnxruntime._session import ModelMetadata, NodeArg
