"""TFLite's FlatBuffers schema as tables: operator codes, element types and the fields of each operator's options."""

import functools
from typing import Any, NamedTuple

_OPERATORS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM
MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN
EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2
GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG
SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT
UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE
MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5
SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO
RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE
RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX
UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD
STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS
STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE
STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE
STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE
STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE
STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
OPERATORS = _OPERATORS.split()

_TYPES = """
float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant uint32
uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
"""
TYPES = _TYPES.split()

ENUMS = {
    "activation": ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"),
    "padding": ("SAME", "VALID"),
    "mirror": ("REFLECT", "SYMMETRIC"),
}

# Operators: (their options' number in its union, the fields in slot order). A dash is a slot that is out of use.
_OPTIONS = {
    "CONV_2D": (
        1,
        "padding:padding stride_w:int stride_h:int fused_activation_function:activation "
        "dilation_w_factor:int=1 dilation_h_factor:int=1 quantized_bias_type:byte",
    ),
    "DEPTHWISE_CONV_2D": (
        2,
        "padding:padding stride_w:int stride_h:int depth_multiplier:int fused_activation_function:activation "
        "dilation_w_factor:int=1 dilation_h_factor:int=1",
    ),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": (
        5,
        "padding:padding stride_w:int stride_h:int filter_width:int filter_height:int "
        "fused_activation_function:activation",
    ),
    "SVDF": (6, "rank:int fused_activation_function:activation asymmetric_quantize_inputs:bool"),
    "RNN": (7, "fused_activation_function:activation asymmetric_quantize_inputs:bool"),
    "FULLY_CONNECTED": (
        8,
        "fused_activation_function:activation weights_format:byte keep_num_dims:bool "
        "asymmetric_quantize_inputs:bool quantized_bias_type:byte quant_spec:bytes",
    ),
    "SOFTMAX": (9, "beta:float"),
    "CONCATENATION": (10, "axis:int fused_activation_function:activation"),
    "ADD": (11, "fused_activation_function:activation pot_scale_int16:bool=1"),
    "L2_NORMALIZATION": (12, "fused_activation_function:activation"),
    "LOCAL_RESPONSE_NORMALIZATION": (13, "radius:int bias:float alpha:float beta:float"),
    "LSTM": (
        14,
        "fused_activation_function:activation cell_clip:float proj_clip:float kernel_type:byte "
        "asymmetric_quantize_inputs:bool",
    ),
    "RESIZE_BILINEAR": (15, "- - align_corners:bool half_pixel_centers:bool"),
    "RESHAPE": (17, "new_shape:ints"),
    "SPACE_TO_DEPTH": (19, "block_size:int"),
    "MUL": (21, "fused_activation_function:activation"),
    "GATHER": (23, "axis:int batch_dims:int"),
    "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL": (27, "keep_dims:bool"),
    "SUB": (28, "fused_activation_function:activation pot_scale_int16:bool=1"),
    "DIV": (29, "fused_activation_function:activation"),
    "SQUEEZE": (30, "squeeze_dims:ints"),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (
        31,
        "time_major:bool fused_activation_function:activation asymmetric_quantize_inputs:bool",
    ),
    "STRIDED_SLICE": (
        32,
        "begin_mask:int end_mask:int ellipsis_mask:int new_axis_mask:int shrink_axis_mask:int offset:bool",
    ),
    "SPLIT": (35, "num_splits:int"),
    "ARG_MAX": (40, "output_type:byte"),
    "TRANSPOSE_CONV": (
        49,
        "padding:padding stride_w:int stride_h:int fused_activation_function:activation quantized_bias_type:byte",
    ),
    "SHAPE": (55, "out_type:byte"),
    "ARG_MIN": (57, "output_type:byte"),
    "FAKE_QUANT": (58, "min:float max:float num_bits:int narrow_range:bool"),
    "PACK": (59, "values_count:int axis:int"),
    "ONE_HOT": (61, "axis:int"),
    "UNPACK": (64, "num:int axis:int"),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (
        69,
        "fused_activation_function:activation cell_clip:float proj_clip:float merge_outputs:bool "
        "time_major:bool=1 asymmetric_quantize_inputs:bool",
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        71,
        "fused_activation_function:activation cell_clip:float proj_clip:float time_major:bool "
        "asymmetric_quantize_inputs:bool diagonal_recurrent_tensors:bool",
    ),
    "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:bool half_pixel_centers:bool"),
    "LEAKY_RELU": (75, "alpha:float"),
    "MIRROR_PAD": (77, "mode:mirror"),
    "SPLIT_V": (79, "num_splits:int"),
    "REVERSE_SEQUENCE": (87, "seq_dim:int batch_dim:int"),
    "IF": (92, "then_subgraph_index:int else_subgraph_index:int"),
    "WHILE": (93, "cond_subgraph_index:int body_subgraph_index:int"),
    "DEPTH_TO_SPACE": (94, "block_size:int"),
    "BATCH_MATMUL": (101, "adj_x:bool adj_y:bool asymmetric_quantize_inputs:bool"),
    "CUMSUM": (102, "exclusive:bool reverse:bool"),
    "CALL_ONCE": (103, "init_subgraph_index:int"),
    "CONV_3D CONV_3D_TRANSPOSE": (
        106,
        "padding:padding stride_d:int stride_w:int stride_h:int fused_activation_function:activation "
        "dilation_d_factor:int=1 dilation_w_factor:int=1 dilation_h_factor:int=1",
    ),
    "VAR_HANDLE": (111, "container:text shared_name:text"),
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": (114, "seed:long seed2:long"),
    "BUCKETIZE": (115, "boundaries:floats"),
    "GELU": (116, "approximate:bool"),
    "STABLEHLO_SCATTER": (
        7,
        "indices_are_sorted:bool update_window_dims:longs inserted_window_dims:longs "
        "scatter_dims_to_operand_dims:longs index_vector_dim:long unique_indices:bool "
        "update_computation_subgraph_index:int",
    ),
    "STABLEHLO_COMPARE": (8, "comparison_direction:int compare_type:int"),
    "STABLEHLO_SORT": (14, "dimension:long is_stable:bool comparator_subgraph_index:int"),
    "STABLEHLO_PAD": (10, "edge_padding_low:longs edge_padding_high:longs interior_padding:longs"),
    "STABLEHLO_REDUCE_WINDOW": (
        13,
        "window_dimensions:longs window_strides:longs base_dilations:longs window_dilations:longs padding:longs "
        "body_subgraph_index:int",
    ),
    "STABLEHLO_GATHER": (
        16,
        "offset_dims:longs collapsed_slice_dims:longs start_index_map:longs index_vector_dim:long slice_sizes:longs "
        "indices_are_sorted:bool",
    ),
    "REDUCE_WINDOW": (20, "reduce_function:int"),
    "STABLEHLO_COMPOSITE": (21, "name:text decomposition_subgraph_index:int"),
    "STABLEHLO_CASE": (23, "branch_subgraph_indices:ints"),
}
_LAYOUTS = {operator: layout for operators, layout in _OPTIONS.items() for operator in operators.split()}
_EMPTY = {"bool": False, "float": 0.0, "ints": None, "floats": None, "longs": (), "text": "", "bytes": b""}


class Field(NamedTuple):
    """One field of an operator's options. `slot` is its position in the FlatBuffers table."""

    slot: int
    name: str
    kind: str
    default: Any


@functools.cache
def options_of(operator: str) -> tuple[int, tuple[Field, ...]]:
    """The union number and the fields of an operator's options."""
    number, layout = _LAYOUTS.get(operator, (0, ""))
    fields = []
    for slot, entry in enumerate(layout.split()):
        if entry != "-":
            name, kind = entry.removesuffix("=1").split(":")
            default = ENUMS[kind][0] if kind in ENUMS else 1 if entry.endswith("=1") else _EMPTY.get(kind, 0)
            fields.append(Field(slot, name, kind, default))
    return number, tuple(fields)
