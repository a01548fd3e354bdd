"""The operators that only TFLite has, and its quantised ones, whose arithmetic is its own."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from benchmarks.operator_cases.onnx_cases import Boxes
from tests.support.tflite_cases import Fed, Stored, fed, noise, scaling
from tests.support.tflite_writer import ModelWriter

MAP, ROWS = (1, 56, 56, 64), (128, 768)
CASES = {}


def case(name, *operands, gives=None, **keywords):
    """An operand that is a tuple is the shape and type of an input. `gives` has the types of several outputs."""

    def build():
        model, inputs = ModelWriter(), []

        def operand(given):
            given = Fed(given.array(np.random.default_rng(0))) if isinstance(given, Boxes) else given
            given = fed(*given, seed=len(inputs)) if isinstance(given, tuple) else given
            if isinstance(given, Stored):
                return model.constant(given.array, given.quantization)
            if not isinstance(given, Fed):
                return model.constant(given)
            inputs.append(given.array)
            return model.input(given.array.shape, given.array.dtype, given.quantization)

        outputs = gives and [model.tensor((), dtype) for dtype in gives]
        made = model.op(name.split()[0], *map(operand, operands), outputs=outputs, **keywords)
        return model.finish_with_shapes(*outputs or [made]), inputs

    CASES[name] = build


def _quantized():
    image, rows, wider = (MAP, "int8"), (ROWS, "int8"), {"quantization": scaling("int8", 16)}
    for name in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"):
        case(f"{name} int8", image, image, **wider)
    for name in ("ABS", "ELU", "GELU", "HARD_SWISH", "RELU", "RELU6"):
        case(f"{name} int8", image)
    case("MAXIMUM int8", image, image)
    case("LEAKY_RELU int8", image, alpha=0.1)
    case("PRELU int8", image, Stored(noise((1, 1, 64), "int8"), (0.002, 0)))
    case("LOGISTIC int8", image, quantization=(1 / 256, -128))
    case("TANH int8", image, quantization=(1 / 128, 0))
    case("QUANTIZE", (MAP,), dtype="int8", **wider)
    case("QUANTIZE int8", image, **wider)
    case("DEQUANTIZE", image, dtype="float32")
    for name, shape in (("", ROWS), (" of classes", (1, 1001)), (" of anchors", (1917, 21)), (" of pairs", (16800, 2))):
        case(f"SOFTMAX int8{name}", (shape, "int8"), beta=1.0, quantization=(1 / 256, -128))
    case("SOFTMAX int16", (ROWS, "int16"), beta=1.0, quantization=(1 / 32768, 0))
    case("LOG_SOFTMAX int8", rows, quantization=(1 / 16, 127))
    case("L2_NORMALIZATION int8", rows, quantization=(1 / 128, 0))
    case("MEAN int8", ((1, 7, 7, 1280), "int8"), [1, 2])
    case("SUM int8", rows, [1], quantization=scaling("int8", 500))
    case("REDUCE_MAX int8", rows, [1])
    case("ARG_MAX int8", ((1, 128, 128, 21), "int8"), np.int32(3), dtype="int32", output_type=TensorType.INT32)
    window = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2}
    for dtype in ("int8", "float32"):
        case(f"MAX_POOL_2D {dtype}", (MAP, dtype), **window)
        case(f"AVERAGE_POOL_2D {dtype}", (MAP, dtype), **window)
        for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
            case(f"{name} {dtype}", ((1, 40, 40, 64), dtype), [80, 80], half_pixel_centers=True)
    case("CONCATENATION int8", image, image, axis=3)
    case("PAD int8", image, [[0, 0], [1, 1], [1, 1], [0, 0]])
    case("TRANSPOSE int8", image, [0, 3, 1, 2])
    case("BATCH_MATMUL int8", ((12, 128, 64), "int8"), ((12, 64, 128), "int8"), quantization=scaling("int8", 300))

    def layer(outputs, *shape):
        filters = Stored(noise(shape, "int8").clip(-127), (0.001, 0))
        return filters, Stored(noise((outputs,), "int32"), (0.001 * 8 / 255, 0))

    steps = {"stride_h": 1, "stride_w": 1}
    case("FULLY_CONNECTED int8", rows, *layer(768, 768, 768), **wider)
    case("CONV_2D int8", image, *layer(64, 64, 3, 3, 64), **steps, **wider)
    case("DEPTHWISE_CONV_2D int8", image, *layer(64, 1, 3, 3, 64), depth_multiplier=1, **steps)
    filters, bias = layer(32, 32, 2, 2, 64)
    case("TRANSPOSE_CONV int8", [1, 112, 112, 32], filters, image, bias, stride_h=2, stride_w=2, dtype="int8", **wider)


def _own():
    anchors = np.random.default_rng(0).uniform(0.1, 0.6, (1917, 4)).astype(np.float32)
    settings = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "nms_iou_threshold": 0.6}
    settings |= {"num_classes": 90, "max_detections": 100, "max_classes_per_detection": 1, "nms_score_threshold": 2.0}
    for name, regular in (("", False), (" by class", True)):
        operands = ((1, 1917, 4),), ((1, 1917, 91),), anchors
        case(
            f"TFLite_Detection_PostProcess{name}", *operands, gives=["float32"] * 4, use_regular_nms=regular, **settings
        )
    boxes = Boxes((3000,), 1), ((3000,),), np.int32(100), np.float32(0.5), np.float32(0.1)
    case("NON_MAX_SUPPRESSION_V4", *boxes, gives=["int32"] * 2)
    case("NON_MAX_SUPPRESSION_V5", *boxes, np.float32(0.5), gives=["int32", "float32", "int32"])
    case("TOPK_V2 uint8", ((1, 1001), "uint8"), np.int32(5), gives=["uint8", "int32"])
    case("WHERE", ((256, 256), "bool"), dtype="int64")
    case("RFFT2D", ((96, 1, 512),), [1, 512], dtype="complex64")
    segments = np.sort(np.random.default_rng(0).integers(0, 100, 2000)).astype(np.int32)
    case("SEGMENT_SUM", ((2000, 64),), segments)
    case("UNSORTED_SEGMENT_MAX", ((2000, 64),), Fed(segments[::-1].copy()), np.int32(100))
    case("MIRROR_PAD", (MAP,), [[0, 0], [2, 2], [2, 2], [0, 0]], mode="REFLECT")
    case("SPACE_TO_BATCH_ND", (MAP,), [2, 2], [[2, 2], [2, 2]])
    case("BATCH_TO_SPACE_ND", ((4, 28, 28, 64),), [2, 2], [[0, 0], [0, 0]])
    case("REVERSE_V2", (MAP,), [2])
    case("RSQRT", Fed(np.abs(noise(MAP))))
    case("ATAN2", (MAP,), (MAP,))
    case("FLOOR_DIV", (MAP,), (MAP,))
    case("L2_NORMALIZATION", (ROWS,))
    case("L2_POOL_2D", (MAP,), filter_height=2, filter_width=2, stride_h=2, stride_w=2)
    case("ADD_N", *[(MAP,)] * 3)
    case("FAKE_QUANT", (MAP,), min=-2.0, max=2.0, num_bits=8)
    case("BUCKETIZE", (ROWS,), dtype="int32", boundaries=np.linspace(-2, 2, 31).tolist())
    case("LOCAL_RESPONSE_NORMALIZATION", (MAP,), radius=2, bias=1.0, alpha=1e-4, beta=0.75)
    case("MATRIX_DIAG", ((16, 128),))
    case("MATRIX_SET_DIAG", ((16, 128, 128),), ((16, 128),))
    case("PACK", *[(ROWS,)] * 2, values_count=2, axis=2)
    case("UNPACK", ((*ROWS, 2),), gives=["float32"] * 2, num=2, axis=2)
    case("CONV_3D", ((1, 8, 28, 28, 16),), noise((3, 3, 3, 16, 32)), noise((32,)))
    case("EMBEDDING_LOOKUP", Fed(segments[::16].copy()), noise((100, 768)), dtype="float32")
    case(
        "SPARSE_TO_DENSE",
        Fed(np.arange(0, 100_000, 20, np.int32)),
        [100_000],
        ((5000,),),
        np.float32(0),
        dtype="float32",
    )
    case("SCATTER_ND", Fed(segments[:, None].copy()), ((2000, 64),), [100, 64], dtype="float32")
    case("DYNAMIC_UPDATE_SLICE", ((1, 512, 8, 64),), ((1, 1, 8, 64),), Fed(np.int32([0, 100, 0, 0])))


_quantized()
_own()
