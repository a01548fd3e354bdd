"""Non-maximum suppression, and SSD's detection post-processing."""

from collections.abc import Sequence

from strop.errors import require
from strop.importers.tflite.call import Call, lowers
from strop.importers.tflite.flexbuffer import settings
from strop.importers.tflite.quantized import dequantized, single
from strop.ir.graph import Value
from strop.ir.types import F32
from strop.ops.builder import constant
from strop.ops.detection import SelectDetections, SoftSuppression
from strop.ops.recipes.statistics import reduce

_DIVISORS = ("y_scale", "x_scale", "h_scale", "w_scale")


@lowers("TFLite_Detection_PostProcess")
def post_process(call: Call) -> Sequence[Value]:
    b, offsets, scores, anchors = call.b, call.input(0), call.input(1), call.input(2)
    options = settings(
        call.operator.custom_options,
        **dict.fromkeys(("max_detections", "max_classes_per_detection", "num_classes"), int),
        **dict.fromkeys(("nms_score_threshold", "nms_iou_threshold", *_DIVISORS), float),
        detections_per_class=100,
        use_regular_nms=False,
    )
    fits = offsets.rank == scores.rank == 3 and offsets.shape[0] == scores.shape[0] == 1 and scores.type.size
    require(fits, f"it takes the boxes and scores of one image, not {offsets.type} and {scores.type}")
    background = scores.shape[2] - options["num_classes"]
    require(background in (0, 1), f"{scores.type} does not hold {options['num_classes']} classes")
    offsets = b.slice(b.reshape(offsets, offsets.shape[1:]), [slice(None), slice(4)])  # key points may follow
    offsets, anchors = (
        x if x.dtype == F32 else dequantized(b, x, call.scaling(i)) for i, x in ((0, offsets), (2, anchors))
    )
    scores = b.reshape(scores, scores.shape[1:])
    best = b.reshape(reduce(b, "max", b.slice(scores, [slice(None), slice(background, None)]), [1]), (-1,))
    op = SelectDetections(
        options["max_detections"],
        options["max_classes_per_detection"],
        options["detections_per_class"] if options["use_regular_nms"] else None,
        single(options["nms_score_threshold"]),
        single(options["nms_iou_threshold"]),
        tuple(single(options[name]) for name in _DIVISORS),
        background,
        *(() if scores.dtype == F32 else call.scaling(1)[:2]),
    )
    return b.add_many(op, offsets, anchors, scores, best)


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(call: Call) -> Sequence[Value]:
    b, op, soft = call.b, SoftSuppression(call.integer(2)), call.kind.endswith("5")
    thresholds = (call.input(3), call.input(4), call.input(5) if soft else constant(0, F32))
    indices, scores, count = b.add_many(op, call.input(0), call.input(1), *(b.reshape(x, ()) for x in thresholds))
    return (indices, scores, count) if soft else (indices, count)
