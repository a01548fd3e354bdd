import numpy as np
import pytest

from tests.support.tflite_cases import Fed, Stored, check, fed, noise

X = fed((2, 4, 6, 8), "int8")
SAME = ("int8", X.quantization)
FLOATS = fed((4, 5, 6))


def arriving(values, dtype="int32"):
    return Fed(np.array(values, dtype))


CASES = {
    "reshape": ("RESHAPE", X, [3, -1, 2], {}),
    "reshape by option": ("RESHAPE", X, {"new_shape": [-1, 8]}),
    "reshape at run time": ("RESHAPE", X, arriving([3, -1, 2]), {}),
    "reshape to scalar": ("RESHAPE", fed((1, 1)), [], {}),
    "squeeze": ("SQUEEZE", fed((1, 3, 1, 2)), {}),
    "squeeze some": ("SQUEEZE", fed((1, 3, 1, 2)), {"squeeze_dims": [-2]}),
    "expand": ("EXPAND_DIMS", X, -1, {}),
    "transpose": ("TRANSPOSE", X, [2, 0, 3, 1], {}),
    "reverse": ("REVERSE_V2", FLOATS, [1], {}),
    "broadcast": ("BROADCAST_TO", fed((3, 1)), [2, 3, 4], {}),
    "tile": ("TILE", FLOATS, [2, 1, 3], {}),
    "concatenate": ("CONCATENATION", X, fed((2, 4, 1, 8), "int8"), {"axis": -2}),
    "concatenate rescaling": (
        "CONCATENATION",
        fed((2, 99), "uint8", 3.3),
        fed((2, 99), "uint8", 9.1, -30),
        {"axis": 1, "quantization": (0.021, 100)},
    ),
    "pack": ("PACK", FLOATS, fed((4, 5, 6), seed=1), {"axis": -1, "values_count": 2}),
    "unpack": ("UNPACK", X, {"axis": 1, "num": 4, "outputs": [SAME] * 4}),
    "split": ("SPLIT", 2, X, {"num_splits": 3, "outputs": [SAME] * 3}),
    "split unevenly": ("SPLIT_V", X, [1, -1, 2], -1, {"num_splits": 3, "outputs": [SAME] * 3}),
    "pad": ("PAD", X, [[0, 1], [2, 0], [1, 1], [0, 3]], {}),
    "pad with value": ("PADV2", FLOATS, [[0, 1], [2, 0], [1, 1]], [1.5], {}),
    "reflect": ("MIRROR_PAD", FLOATS, [[0, 3], [2, 0], [1, 1]], {"mode": "REFLECT"}),
    "mirror": ("MIRROR_PAD", FLOATS, [[0, 4], [2, 0], [1, 1]], {"mode": "SYMMETRIC"}),
    "space to depth": ("SPACE_TO_DEPTH", X, {"block_size": 2}),
    "depth to space": ("DEPTH_TO_SPACE", X, {"block_size": 2}),
    "space to batch": ("SPACE_TO_BATCH_ND", X, [3, 2], [[1, 1], [0, 2]], {}),
    "space to batch 1-D": ("SPACE_TO_BATCH_ND", FLOATS, [3], [[1, 0]], {}),
    "batch to space": ("BATCH_TO_SPACE_ND", fed((12, 2, 3, 2)), [3, 2], [[1, 0], [0, 2]], {}),
    "slice": ("SLICE", FLOATS, [1, 0, 2], [2, -1, -1], {}),
    "slice from run-time start": ("SLICE", FLOATS, arriving([1, 0, 2]), [2, 5, 3], {}),
    "slice of run-time size": ("SLICE", FLOATS, arriving([1, 0, 2]), arriving([2, -1, 1]), {}),
    "strided": ("STRIDED_SLICE", FLOATS, [3, -4, 0], [0, 99, -1], [-2, 2, 1], {}),
    "strided masks": ("STRIDED_SLICE", FLOATS, [1, 1, 1], [2, 2, 2], [1, -1, 2], {"begin_mask": 2, "end_mask": 6}),
    "strided shrink": ("STRIDED_SLICE", FLOATS, [-1, 1], [0, 3], [1, 1], {"shrink_axis_mask": 1}),
    "strided ellipsis": (
        "STRIDED_SLICE",
        FLOATS,
        *([0, 0, 1], [0, 0, 3], [1, 1, 1]),
        {"ellipsis_mask": 1, "new_axis_mask": 2},
    ),
    "strided offset": ("STRIDED_SLICE", FLOATS, [1, 2, 0], [2, 2, 3], [1, 1, 1], {"offset": True}),
    "gather": ("GATHER", X, arriving([[5, 0], [2, 2]]), {"axis": 2}),
    "gather scalar": ("GATHER", FLOATS, np.int64(3), {"axis": -1}),
    "gather in batches": ("GATHER", X, arriving([[5, 0, 1], [2, 2, 4]]), {"axis": 2, "batch_dims": 1}),
    "gather coordinates": ("GATHER_ND", FLOATS, arriving([[3, 0], [1, 4]], "int64"), {}),
    "embedding": ("EMBEDDING_LOOKUP", arriving([3, 0]), noise((4, 5)), {"dtype": "float32"}),
    "quantised embedding": (
        "EMBEDDING_LOOKUP",
        arriving([2, 0]),
        Stored(noise((3, 5), "int8"), ([0.1, 0.2, 0.3], 0)),
        {"dtype": "float32"},
    ),
    "reverse sequences": ("REVERSE_SEQUENCE", FLOATS, arriving([2, 4, 0, 1, 3]), {"seq_dim": 0, "batch_dim": 1}),
    "update slice": ("DYNAMIC_UPDATE_SLICE", FLOATS, fed((1, 5, 2)), arriving([2, 1, 9]), {}),
    "shape": ("SHAPE", X, {"dtype": "int32", "out_type": 2}),
    "rank": ("RANK", X, {"dtype": "int32"}),
    "broadcast shapes": ("BROADCAST_ARGS", arriving([3, 1]), [2, 1, 4], {}),
    "fill": ("FILL", [2, 3], arriving(1.5, "float32"), {"dtype": "float32"}),
    "zeros": ("ZEROS_LIKE", FLOATS, {}),
    "range": ("RANGE", 9, arriving(-2), -3, {}),
    "float range": ("RANGE", 0.5, 3.0, 0.1, {}),
    "one hot": ("ONE_HOT", arriving([[0, 3], [-1, 7]]), 4, 2.0, -1.0, {"axis": 1, "dtype": "float32"}),
    "diagonal": ("MATRIX_DIAG", fed((2, 3)), {}),
    "set diagonal": ("MATRIX_SET_DIAG", fed((2, 4, 3)), fed((2, 3)), {}),
    "buckets": ("BUCKETIZE", arriving([-5, 0, 1, 2, 9], "float32"), {"boundaries": [0, 1.5, 2], "dtype": "int32"}),
    "dilate": ("DILATE", FLOATS, [2, 1, 3], 0.5, {}),
    "top k": ("TOPK_V2", Fed(noise((3, 20), "int32") // 50), 7, {"outputs": [("int32",), ("int32",)]}),
    "unique": ("UNIQUE", arriving([4, 1, 4, 9, 1]), {"outputs": [("int32",), ("int32",)]}),
    "where": ("WHERE", Fed(noise((3, 4), "bool")), {"dtype": "int64"}),
    "scatter": ("SCATTER_ND", arriving([[1], [3], [1]]), fed((3, 2)), [4, 2], {"dtype": "float32"}),
    "sparse": ("SPARSE_TO_DENSE", arriving([[0, 1], [2, 0]]), [3, 2], fed((2,)), -1.0, {"dtype": "float32"}),
    "segment sum": ("SEGMENT_SUM", FLOATS, arriving([0, 0, 1, 1]), {}),
    **{
        f"unsorted {name}": (f"UNSORTED_SEGMENT_{name}", fed((4, 3)), arriving([2, -1, 0, 2]), [3], {})
        for name in ("SUM", "PROD", "MAX", "MIN")
    },
}


@pytest.mark.parametrize("case", CASES)
def test_like_litert(case):
    *arguments, options = CASES[case]
    check(*arguments, **options)
