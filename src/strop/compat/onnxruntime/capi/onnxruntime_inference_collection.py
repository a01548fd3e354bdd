"""The module in which ONNX Runtime defines its session."""

from strop.compat.onnxruntime._session import InferenceSession
from strop.compat.onnxruntime._values import IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
