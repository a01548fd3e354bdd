"""Arm NN's enums. PyArmNN has them as flat integers, named `<Enum>_<Member>`, here with the values of 20.08."""

from strop.compat._errors import RuntimeRefusal

# Members count from 0, and a dash is a number out of use.
_MEMBERS = {
    "ActivationFunction": "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu HardSwish Gelu",
    "ArgMinMaxFunction": "Min Max",
    "BinaryOperation": "Add Div Maximum Minimum Mul Sub SqDiff Power",
    "ComparisonOperation": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    "DataLayout": "- NCHW NHWC NDHWC NCDHW",
    "DataType": "Float16 Float32 QAsymmU8 Signed32 Boolean QSymmS16 - QSymmS8 QAsymmS8 - Signed64",
    "LogicalBinaryOperation": "LogicalAnd LogicalOr",
    "NormalizationAlgorithmChannel": "Across Within",
    "NormalizationAlgorithmMethod": "LocalBrightness LocalContrast",
    "OutputShapeRounding": "Floor Ceiling",
    "PaddingMethod": "IgnoreValue Exclude",
    "PaddingMode": "Constant Reflect Symmetric",
    "PoolingAlgorithm": "Max Average L2",
    "ReduceOperation": "Sum Max Mean Min Prod",
    "ResizeMethod": "Bilinear NearestNeighbor",
    "ShapeInferenceMethod": "ValidateOnly InferAndValidate",
    "UnaryOperation": "Abs Exp Sqrt Rsqrt Neg LogicalNot Log Sin Ceil",
}
CONSTANTS = {
    f"{enum}_{member}": number
    for enum, members in _MEMBERS.items()
    for number, member in enumerate(members.split())
    if member != "-"
}


def member_name(enum: str, number: object) -> str:
    for candidate, member in enumerate(_MEMBERS[enum].split()):
        if candidate == number and member != "-":
            return member
    raise RuntimeRefusal(f"{number!r} is no {enum}; use one of the {enum}_ constants")
