"""Arm NN's FlatBuffers schema as tables: its enums, and the fields of each layer and descriptor."""

from typing import NamedTuple

DATA_TYPES = ("float16", "float32", "uint8", "int32", "bool", "int16", "uint8", "int16", "int8", "int8", "int64")

_ENUMS = {
    "activation": "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu HardSwish Gelu",
    "extreme": "Min Max",
    "layout": "NHWC NCHW NDHWC NCDHW",
    "reduction": "Sum Max Mean Min Prod",
    "resize": "NearestNeighbor Bilinear",
    "comparison": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    "binary": "Add Div Maximum Minimum Mul Sub SqDiff Power",
    "unary": "Abs Rsqrt Sqrt Exp Neg LogicalNot Log Sin Ceil",
    "logical": "LogicalAnd LogicalOr",
    "pooling": "Max Average L2",
    "rounding": "Floor Ceiling",
    "divisor": "IgnoreValue Exclude",
    "channel": "Across Within",
    "method": "LocalBrightness LocalContrast",
    "padding": "Constant Reflect Symmetric",
}
ENUMS = {name: members.split() for name, members in _ENUMS.items()}

_KINDS = """
Activation Addition BatchToSpaceNd BatchNormalization Constant Convolution2d DepthwiseConvolution2d FullyConnected
Input Multiplication Output Permute Pooling2d Reshape Softmax SpaceToBatchNd Division Minimum Equal Maximum
Normalization Pad Rsqrt Floor Greater ResizeBilinear Subtraction StridedSlice Gather Mean Merger L2Normalization
Splitter DetectionPostProcess Lstm QuantizedLstm Quantize Dequantize Merge Switch Concat SpaceToDepth Prelu
TransposeConvolution2d Resize Stack Abs ArgMinMax Slice DepthToSpace InstanceNormalization LogSoftmax Comparison
StandIn ElementwiseUnary Transpose QLstm Fill Rank LogicalBinary Reduce Cast Shape UnidirectionalSequenceLstm
ChannelShuffle Convolution3d Pooling3d GatherNd BatchMatMul ElementwiseBinary
"""
KINDS = dict(enumerate(_KINDS.split(), 1))
"""By their number in the union of layers."""

_LAYER_TYPES = """
Addition Input Multiplication Output Pooling2d Reshape Softmax Convolution2d DepthwiseConvolution2d Activation Permute
FullyConnected Constant SpaceToBatchNd BatchToSpaceNd Division Minimum Equal Maximum Normalization Pad Rsqrt Floor
BatchNormalization Greater ResizeBilinear Subtraction StridedSlice Gather Mean Merger L2Normalization Splitter
DetectionPostProcess Lstm Quantize Dequantize Merge Switch Concat SpaceToDepth Prelu TransposeConvolution2d Resize Stack
QuantizedLstm Abs ArgMinMax Slice DepthToSpace InstanceNormalization LogSoftmax Comparison StandIn ElementwiseUnary
Transpose QLstm Fill Rank
"""
LAYER_TYPES = _LAYER_TYPES.split()
"""The layers of Arm NN 20.08. A layer's header repeats its kind, as a position in this list."""

_PADS = "PadLeft PadRight PadTop PadBottom"
_CONVOLUTION = f"{_PADS} StrideX StrideY DilationX=1 DilationY=1 BiasEnabled:? DataLayout:layout=1"
_POOLING_END = "OutputShapeRounding:rounding PaddingMethod:divisor DataLayout:layout"
_LSTM = (
    "ActivationFunc ClippingThresCell:f ClippingThresProj:f CifgEnabled:?=1 PeepholeEnabled:? ProjectionEnabled:? "
    "LayerNormEnabled:?"
)
_ORIGINS = "ConcatAxis NumViews NumDimensions ViewOrigins:rows"

# Each descriptor's fields in slot order, as Name:type=default. A type is an enum or a `struct` code, by default I;
# [I] is a vector, `pairs` a vector to be read two by two, and `rows` a vector of vectors.
_DESCRIPTORS = {
    "Activation": "Function:activation A:f B:f",
    "ArgMinMax": "Function:extreme Axis:i",
    "BatchMatMul": "TransposeX:? TransposeY:? AdjointX:? AdjointY:? DataLayoutX:layout=1 DataLayoutY:layout=1",
    "BatchNormalization": "Eps:f DataLayout:layout",
    "BatchToSpaceNd": "BlockShape:[I] Crops:pairs DataLayout:layout",
    "ChannelShuffle": "Axis NumGroups",
    "Comparison": "Operation:comparison",
    "Concat": _ORIGINS,
    "Convolution2d": _CONVOLUTION,
    "Convolution3d": f"{_PADS} PadFront PadBack StrideX StrideY StrideZ DilationX=1 DilationY=1 DilationZ=1 "
    "BiasEnabled:? DataLayout:layout=2",
    "DepthToSpace": "BlockSize DataLayout:layout",
    "DepthwiseConvolution2d": _CONVOLUTION,
    "DetectionPostProcess": "MaxDetections MaxClassesPerDetection DetectionsPerClass NmsScoreThreshold:f "
    "NmsIouThreshold:f NumClasses UseRegularNms:? ScaleX:f ScaleY:f ScaleW:f ScaleH:f",
    "ElementwiseBinary": "Operation:binary",
    "ElementwiseUnary": "Operation:unary",
    "Fill": "Value:f",
    "FullyConnected": "BiasEnabled:? TransposeWeightMatrix:?",
    "Gather": "Axis:i",
    "InstanceNormalization": "Gamma:f Beta:f Eps:f DataLayout:layout",
    "L2Normalization": "DataLayout:layout=1 Eps:f=1e-12",
    "LogicalBinary": "Operation:logical",
    "LogSoftmax": "Beta:f=1 Axis:i=-1",
    "Lstm": _LSTM,
    "Mean": "Axis:[I] KeepDims:?",
    "Merger": _ORIGINS,
    "Normalization": "NormChannelType:channel NormMethodType:method NormSize Alpha:f Beta:f K:f DataLayout:layout=1",
    "Pad": "PadList:pairs PadValue:f PaddingMode:padding",
    "Permute": "DimMappings:[I]",
    "Pooling2d": f"PoolType:pooling {_PADS} PoolWidth PoolHeight StrideX StrideY {_POOLING_END}",
    "Pooling3d": f"PoolType:pooling {_PADS} PadFront PadBack PoolWidth PoolHeight PoolDepth StrideX StrideY StrideZ "
    f"{_POOLING_END}",
    "QLstm": "CifgEnabled:?=1 PeepholeEnabled:? ProjectionEnabled:? LayerNormEnabled:? CellClip:f ProjectionClip:f "
    "InputIntermediateScale:f ForgetIntermediateScale:f CellIntermediateScale:f OutputIntermediateScale:f "
    "HiddenStateZeroPoint:i HiddenStateScale:f",
    "Reduce": "KeepDims:? Axis:[I] ReduceOperation:reduction",
    "Reshape": "TargetShape:[I]",
    "Resize": "TargetHeight TargetWidth Method:resize DataLayout:layout AlignCorners:? HalfPixelCenters:?",
    "ResizeBilinear": "TargetWidth TargetHeight DataLayout:layout AlignCorners:? HalfPixelCenters:?",
    "Slice": "Begin:[I] Size:[I]",
    "Softmax": "Beta:f Axis:i=-1",
    "SpaceToBatchNd": "BlockShape:[I] PadList:pairs DataLayout:layout",
    "SpaceToDepth": "BlockSize DataLayout:layout",
    "Splitter": "ViewOrigins:origins ViewSizes:rows",
    "Stack": "Axis",
    "StridedSlice": "Begin:[i] End:[i] Stride:[i] BeginMask:i EndMask:i ShrinkAxisMask:i EllipsisMask:i NewAxisMask:i",
    "Transpose": "DimMappings:[I]",
    "TransposeConvolution2d": f"{_PADS} StrideX StrideY BiasEnabled:? DataLayout:layout=1",
    "UnidirectionalSequenceLstm": f"{_LSTM} TimeMajor:?",
}

CONSTANTS = {
    **dict.fromkeys(
        ("Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "TransposeConvolution2d"), ("weights", "biases")
    ),
    "BatchNormalization": ("mean", "variance", "beta", "gamma"),
    "Constant": ("input",),
    "DetectionPostProcess": ("anchors",),
}
"""The tensors that follow a layer's descriptor in its table."""

_LSTM_PARAMETERS = """
InputToForgetWeights InputToCellWeights InputToOutputWeights RecurrentToForgetWeights RecurrentToCellWeights
RecurrentToOutputWeights ForgetGateBias CellBias OutputGateBias InputToInputWeights RecurrentToInputWeights
CellToInputWeights InputGateBias ProjectionWeights ProjectionBias CellToForgetWeights CellToOutputWeights
InputLayerNormWeights ForgetLayerNormWeights CellLayerNormWeights OutputLayerNormWeights
"""
LSTM_PARAMETERS = tuple(_LSTM_PARAMETERS.split())
_QLSTM_OPTIONAL = """
InputToInputWeights RecurrentToInputWeights InputGateBias ProjectionWeights ProjectionBias CellToInputWeights
CellToForgetWeights CellToOutputWeights
"""
GATES = ("Input", "Forget", "Cell", "Output")


def bias_name(gate: str) -> str:
    return "CellBias" if gate == "Cell" else f"{gate}GateBias"


PARAMETER_TABLES = {
    "Lstm": LSTM_PARAMETERS,
    "UnidirectionalSequenceLstm": LSTM_PARAMETERS,
    "QLstm": (*LSTM_PARAMETERS[:9], *_QLSTM_OPTIONAL.split(), *LSTM_PARAMETERS[-4:]),
    "QuantizedLstm": (
        *(f"{source}To{gate}Weights" for source in ("Input", "Recurrent") for gate in GATES),
        *map(bias_name, GATES),
    ),
}
"""The tensors of the layers that keep them in a table of their own, after the descriptor."""


class Field(NamedTuple):
    """One field of a descriptor."""

    name: str
    kind: str
    default: str


def descriptor_fields(kind: str) -> list[Field]:
    fields = []
    for entry in _DESCRIPTORS.get(kind, "").split():
        declaration, _, default = entry.partition("=")
        name, _, type_ = declaration.partition(":")
        fields.append(Field(name, type_ or "I", default or "0"))
    return fields
