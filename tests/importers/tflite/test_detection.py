import numpy as np
import pytest

from tests.support.tflite_cases import Fed, Stored, assert_gives, check, fed, noise, one_operator
from tests.support.tflite_writer import run_litert

OUTPUTS = [("float32",)] * 4
OPTIONS = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "nms_iou_threshold": 0.3}


def detector(boxes, dtype, classes=5, background=1, **options):
    anchors = np.random.default_rng(1).uniform(0.3, 0.7, (boxes, 4)).astype("float32")
    scores = np.random.default_rng(2).random((1, boxes, classes + background), "float32") ** 4
    if dtype == "uint8":
        anchors, scores = Stored((anchors * 255).astype(dtype), (1 / 255, 0)), (scores * 256).astype(dtype)
    operands = fed((1, boxes, 4), dtype), Fed(scores, (1 / 256, 0) if dtype == "uint8" else None), anchors
    options = OPTIONS | {"num_classes": classes, "max_classes_per_detection": 1, "nms_score_threshold": 0.1} | options
    return one_operator("TFLite_Detection_PostProcess", *operands, outputs=OUTPUTS, **options)


def defined_part(outputs, each=1):
    """LiteRT leaves unused places unwritten; Strop's are zero."""
    for output in outputs[:3]:
        output[0, int(outputs[3][0]) * each :] = 0
    return outputs


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(("boxes", "most"), [(3, 10), (700, 4), (700, 100)])
def test_post_process(boxes, most, dtype, regular):
    data, inputs = detector(boxes, dtype, max_detections=most, use_regular_nms=regular, detections_per_class=7)
    assert_gives(data, inputs, defined_part(run_litert(data, inputs)))


def test_several_classes_for_each_box_are_packed_without_gaps():
    data, inputs = detector(2, "float32", 3, 0, max_detections=3, max_classes_per_detection=2, nms_iou_threshold=0.99)
    expected = defined_part(run_litert(data, inputs), 2)
    assert expected[3] == 2 and expected[2][0, :4].all()
    assert_gives(data, inputs, expected)


def test_no_box_reaches_the_threshold():
    data, inputs = detector(9, "uint8", max_detections=2, nms_score_threshold=2.0)
    assert_gives(data, inputs, [np.zeros(shape, "float32") for shape in ((1, 2, 4), (1, 2), (1, 2), (1,))])


@pytest.mark.parametrize("sigma", [None, 0.0, 0.4])
@pytest.mark.parametrize("most", [5, 60])
def test_non_max_suppression(most, sigma):
    operands = [fed((50, 4)), Fed(abs(noise((50,)))), most, 0.4, 0.2]
    if sigma is None:
        check("NON_MAX_SUPPRESSION_V4", *operands, outputs=[("int32",), ("int32",)])
    else:
        check("NON_MAX_SUPPRESSION_V5", *operands, sigma, outputs=[("int32",), ("float32",), ("int32",)])
