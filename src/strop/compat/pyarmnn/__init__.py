"""A drop-in for PyArmNN: `from strop.compat import pyarmnn as ann`. docs/migration.md lists the differences."""

from strop.compat.pyarmnn import _descriptors, _enums
from strop.compat.pyarmnn._descriptors import (
    ConcatDescriptor,
    CreateDescriptorForConcatenation,
    LstmInputParams,
    PermutationVector,
    QuantizedLstmInputParams,
    SplitterDescriptor,
    StridedSliceDescriptor,
)
from strop.compat.pyarmnn._network import IConnectableLayer, IInputSlot, INetwork, IOutputSlot
from strop.compat.pyarmnn._optimize import IDeviceSpec, IOptimizedNetwork, Optimize
from strop.compat.pyarmnn._options import (
    BackendId,
    BackendOption,
    BackendOptions,
    CreationOptions,
    ExternalProfilingOptions,
    IGpuAccTunedParameters,
    INetworkProperties,
    OptimizerOptions,
)
from strop.compat.pyarmnn._parsers import IDeserializer, IOnnxParser, ITfLiteParser, TfLiteParserOptions
from strop.compat.pyarmnn._runtime import IProfiler, IRuntime, ProfilerData, get_profiling_data
from strop.compat.pyarmnn._tensors import (
    ConstTensor,
    Tensor,
    TensorInfo,
    TensorShape,
    dequantize,
    make_input_tensors,
    make_output_tensors,
    quantize,
    workload_tensors_to_ndarray,
)

ARMNN_VERSION = __version__ = "22.0.0"
"""That of Arm NN 20.08, whose API this follows."""


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]


__all__ = [
    "ARMNN_VERSION", "BackendId", "BackendOption", "BackendOptions", "ConcatDescriptor", "ConstTensor",
    "CreateDescriptorForConcatenation", "CreationOptions", "ExternalProfilingOptions", "GetMajorVersion",
    "GetMinorVersion", "GetVersion", "IConnectableLayer", "IDeserializer", "IDeviceSpec", "IGpuAccTunedParameters",
    "IInputSlot", "INetwork", "INetworkProperties", "IOnnxParser", "IOptimizedNetwork", "IOutputSlot", "IProfiler",
    "IRuntime", "ITfLiteParser", "LstmInputParams", "Optimize", "OptimizerOptions", "PermutationVector", "ProfilerData",
    "QuantizedLstmInputParams", "SplitterDescriptor", "StridedSliceDescriptor", "Tensor", "TensorInfo", "TensorShape",
    "TfLiteParserOptions", "dequantize", "get_profiling_data", "make_input_tensors", "make_output_tensors", "quantize",
    "workload_tensors_to_ndarray",
]  # fmt: skip

# The enums' constants and the plain descriptors come from tables.
globals().update(_enums.CONSTANTS | _descriptors.DESCRIPTORS)
__all__ += [*_enums.CONSTANTS, *_descriptors.DESCRIPTORS]
