"""Descriptors: the objects that hold a layer's parameters. The classes of the plain ones are made from a table."""

import ast
import copy
import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from strop.compat._errors import RuntimeRefusal, TypeRefusal
from strop.compat.pyarmnn._enums import CONSTANTS, member_name
from strop.compat.pyarmnn._tensors import TensorShape
from strop.importers.armnn.schema import LSTM_PARAMETERS

_LAYOUT = "DataLayout=DataLayout_NCHW"
_PADS = "PadLeft PadRight PadTop PadBottom StrideX StrideY"
_CONVOLUTION = f"{_PADS} DilationX=1 DilationY=1 BiasEnabled=False {_LAYOUT}"
_BLOCKS = "BlockSize=1 DataLayout=DataLayout_NHWC"

# Fields without their `m_`, in the order of the constructor's arguments, each with its default unless that is 0.
_FIELDS = {
    "Activation": "Function=ActivationFunction_Sigmoid A=0. B=0.",
    "ArgMinMax": "Function=ArgMinMaxFunction_Min Axis=-1",
    "BatchNormalization": f"Eps=1e-4 {_LAYOUT}",
    "BatchToSpaceNd": f"BlockShape=[1,1] Crops=[(0,0),(0,0)] {_LAYOUT}",
    "ChannelShuffle": "NumGroups Axis",
    "Comparison": "Operation=ComparisonOperation_Equal",
    "Convolution2d": _CONVOLUTION,
    "DepthToSpace": _BLOCKS,
    "DepthwiseConvolution2d": _CONVOLUTION,
    "DetectionPostProcess": "MaxDetections MaxClassesPerDetection=1 DetectionsPerClass=1 NmsScoreThreshold=0. "
    "NmsIouThreshold=0. NumClasses UseRegularNms=False ScaleX=0. ScaleY=0. ScaleW=0. ScaleH=0.",
    "ElementwiseBinary": "Operation=BinaryOperation_Add",
    "ElementwiseUnary": "Operation=UnaryOperation_Abs",
    "FakeQuantization": "Min=-6. Max=6.",
    "Fill": "Value=0.",
    "FullyConnected": "BiasEnabled=False TransposeWeightMatrix=False",
    "Gather": "Axis",
    "InstanceNormalization": f"Gamma=1. Beta=0. Eps=1e-12 {_LAYOUT}",
    "L2Normalization": f"Eps=1e-12 {_LAYOUT}",
    "LogicalBinary": "Operation=LogicalBinaryOperation_LogicalAnd",
    "LogSoftmax": "Beta=1. Axis=-1",
    "Lstm": "ActivationFunc=1 ClippingThresCell=0. ClippingThresProj=0. CifgEnabled=True PeepholeEnabled=False "
    "ProjectionEnabled=False LayerNormEnabled=False",
    "Mean": "Axis=[] KeepDims=False",
    "Normalization": "NormChannelType=NormalizationAlgorithmChannel_Across "
    f"NormMethodType=NormalizationAlgorithmMethod_LocalBrightness NormSize Alpha=0. Beta=0. K=0. {_LAYOUT}",
    "Pad": "PadList=[] PadValue=0. PaddingMode=PaddingMode_Constant",
    "Permute": "DimMappings=[]",
    "Pooling2d": f"PoolType=PoolingAlgorithm_Max {_PADS} PoolWidth PoolHeight "
    f"OutputShapeRounding=OutputShapeRounding_Floor PaddingMethod=PaddingMethod_Exclude {_LAYOUT}",
    "QLstm": "CellClip=0. ProjectionClip=0. CifgEnabled=True PeepholeEnabled=False ProjectionEnabled=False "
    "LayerNormEnabled=False InputIntermediateScale=0. ForgetIntermediateScale=0. CellIntermediateScale=0. "
    "OutputIntermediateScale=0. HiddenStateZeroPoint HiddenStateScale=0.",
    "Reduce": "KeepDims=False vAxis=[] ReduceOperation=ReduceOperation_Sum",
    "Reshape": "TargetShape=[]",
    "Resize": f"TargetWidth TargetHeight Method=ResizeMethod_NearestNeighbor {_LAYOUT} AlignCorners=False "
    "HalfPixelCenters=False",
    "Slice": "Begin=[] Size=[]",
    "Softmax": "Beta=1. Axis=-1",
    "SpaceToBatchNd": f"BlockShape=[1,1] PadList=[(0,0),(0,0)] {_LAYOUT}",
    "SpaceToDepth": _BLOCKS,
    "Stack": "Axis NumInputs InputShape=[]",
    "StandIn": "NumInputs NumOutputs",
    "StridedSlice": f"Begin=[] End=[] Stride=[] BeginMask EndMask ShrinkAxisMask EllipsisMask NewAxisMask {_LAYOUT}",
    "Transpose": "DimMappings=[]",
    "TransposeConvolution2d": f"{_PADS} BiasEnabled=False {_LAYOUT} OutputShapeEnabled=False OutputShape=[]",
}


class Descriptor:
    """A layer's parameters, as attributes named `m_...`."""

    _defaults: ClassVar[dict[str, Any]] = {}
    _enums: ClassVar[dict[str, str]] = {}

    def __init__(self, *values: Any) -> None:
        if len(values) > len(self._defaults):
            raise TypeRefusal(f"{type(self).__name__} takes at most {len(self._defaults)} values")
        fields = copy.deepcopy(self._defaults) | dict(zip(self._defaults, values, strict=False))
        vars(self).update({f"m_{name}": value for name, value in fields.items()})

    def _settings(self) -> dict[str, Any]:
        """A copy of the fields, as the importer takes them."""
        settings = {}
        for name, default in self._defaults.items():
            value, key = getattr(self, f"m_{name}"), name.removeprefix("v")
            try:
                settings[key] = member_name(self._enums[name], value) if name in self._enums else _like(default, value)
            except (TypeError, ValueError):
                raise TypeRefusal(f"m_{name} of {type(self).__name__} cannot be {value!r}") from None
        return settings

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


def _like(default: Any, value: Any) -> Any:
    if isinstance(default, list):
        return tuple(tuple(map(operator.index, x)) if isinstance(x, Iterable) else operator.index(x) for x in value)
    return float(np.float32(value)) if isinstance(default, float) else type(default)(operator.index(value))


def _descriptor_class(kind: str, fields: str) -> type[Descriptor]:
    defaults, enums = {}, {}
    for name, _, text in (entry.partition("=") for entry in fields.split()):
        value = CONSTANTS[text] if text in CONSTANTS else ast.literal_eval(text or "0")
        defaults[name] = float(np.float32(value)) if isinstance(value, float) else value
        if text in CONSTANTS:
            enums[name] = text.partition("_")[0]
    return type(f"{kind}Descriptor", (Descriptor,), {"_defaults": defaults, "_enums": enums})


DESCRIPTORS = {f"{kind}Descriptor": _descriptor_class(kind, fields) for kind, fields in _FIELDS.items()}


def _slice_bounds(descriptor: Any, shape: Iterable[int], axis: int) -> tuple[int, int]:
    begin = None if descriptor.m_BeginMask >> axis & 1 else descriptor.m_Begin[axis]
    end = None if descriptor.m_EndMask >> axis & 1 else descriptor.m_End[axis]
    return slice(begin, end, descriptor.m_Stride[axis]).indices(tuple(shape)[axis])[:2]


class StridedSliceDescriptor(DESCRIPTORS.pop("StridedSliceDescriptor")):  # type: ignore[misc]
    """The bounds, strides and masks of a slice."""

    def GetStartForAxis(self, inputShape: TensorShape, axis: int) -> int:
        return min(max(_slice_bounds(self, inputShape, axis)[0], 0), inputShape[axis] - 1)

    def GetStopForAxis(self, inputShape: TensorShape, axis: int, startForAxis: int) -> int:
        return startForAxis + 1 if self.m_ShrinkAxisMask >> axis & 1 else _slice_bounds(self, inputShape, axis)[1]


class PermutationVector(tuple[int, ...]):
    """A permutation of axes."""

    def __new__(cls, dimMappings: Iterable[int] = ()) -> "PermutationVector":
        axes = tuple(map(operator.index, dimMappings))
        if sorted(axes) != list(range(len(axes))):
            raise RuntimeRefusal(f"Invalid dimension mappings: {list(axes)} must name each axis once")
        return super().__new__(cls, axes)

    def GetSize(self) -> int:
        return len(self)

    def IsInverse(self, other: "PermutationVector") -> bool:
        return len(self) == len(other) and all(self[axis] == position for position, axis in enumerate(other))


class _Views(Descriptor):
    """Where each part of a concatenation or a split lies in the whole tensor."""

    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        self._origins = [[0] * numDimensions for _ in range(numViews)]

    def GetNumViews(self) -> int:
        return len(self._origins)

    def GetNumDimensions(self) -> int:
        return len(self._origins[0]) if self._origins else 0

    def GetViewOrigin(self, idx: int) -> list[int]:
        return list(self._origins[idx])

    def SetViewOriginCoord(self, view: int, coord: int, value: int) -> None:
        self._set(self._origins, view, coord, value)

    def _set(self, rows: list[list[int]], view: int, coord: int, value: int) -> None:
        if not (0 <= view < self.GetNumViews() and 0 <= coord < self.GetNumDimensions() and value >= 0):
            raise RuntimeRefusal(f"Failed to set axis {coord} of view {view} to {value}: it is out of range")
        rows[view][coord] = operator.index(value)

    def _settings(self) -> dict[str, Any]:
        return {"ViewOrigins": tuple(map(tuple, self._origins))}


class ConcatDescriptor(_Views):
    """Where each input of a concatenation starts in its output."""

    _axis = 1

    def SetConcatAxis(self, concatAxis: int) -> None:
        self._axis = concatAxis

    def GetConcatAxis(self) -> int:
        return self._axis


class SplitterDescriptor(_Views):
    """Where each output of a split starts in its input, and its size."""

    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        super().__init__(numViews, numDimensions)
        self._sizes = copy.deepcopy(self._origins)

    def GetViewSizes(self, idx: int) -> list[int]:
        return list(self._sizes[idx])

    def SetViewSize(self, view: int, coord: int, value: int) -> None:
        self._set(self._sizes, view, coord, value)

    def GetOrigins(self) -> ConcatDescriptor:
        origins = ConcatDescriptor()
        origins._origins = copy.deepcopy(self._origins)
        return origins

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"ViewSizes": tuple(map(tuple, self._sizes))}


def CreateDescriptorForConcatenation(shapes: Sequence[TensorShape], concatenationDimension: int) -> ConcatDescriptor:
    axis, sizes = concatenationDimension, [tuple(shape) for shape in shapes]
    others = {(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in sizes}
    if len(others) != 1 or not 0 <= axis < len(sizes[0]):
        raise RuntimeRefusal(f"All inputs to concatenation must be the same size along all dimensions but {axis}")
    descriptor = ConcatDescriptor(len(sizes), len(sizes[0]))
    descriptor.SetConcatAxis(axis)
    for view in range(len(sizes)):
        descriptor.SetViewOriginCoord(view, axis, sum(shape[axis] for shape in sizes[:view]))
    return descriptor


class LstmInputParams:
    """The weights and biases of an LSTM. Each `m_` field is a ConstTensor, or None."""

    def __init__(self) -> None:
        vars(self).update(dict.fromkeys(f"m_{name}" for name in LSTM_PARAMETERS))

    def _tensors(self) -> dict[str, object]:
        return {name: tensor for name in LSTM_PARAMETERS if (tensor := getattr(self, f"m_{name}")) is not None}


class QuantizedLstmInputParams(LstmInputParams):
    """The weights and biases of a QuantizedLstm."""
