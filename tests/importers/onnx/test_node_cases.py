"""ONNX's own tests of each operator."""

import os
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import strop
from strop.errors import Unsupported
from tests.support.open_sizes import assert_open_sizes_agree, at_other_sizes, with_free_dimensions

REFUSED = {
    "test_dequantizepacked_": "GGUF's block formats",
    "test_image_decoder_": "decoding pictures is not inference",
    "test_tfidfvectorizer_": "text features",
    "test_training_dropout": "training",
}
DIFFERENT = {
    "test_bernoulli": "it expects NumPy's random numbers",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the overhang of ceil_mode as padding; the other cases and ONNX Runtime do not"
    ),
}
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
TYPES = {TensorProto.DataType.Value(name) for name in ("BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS)}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases() if "expanded" not in case.name and in_default_domain(case)]


def in_default_domain(case):
    return all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)


def is_plain(case):
    return all(v.type.tensor_type.elem_type in TYPES for v in (*case.model.graph.input, *case.model.graph.output))


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, backends):
    try:
        with strop.Session(case.model.SerializeToString(), backends) as session:
            for inputs, outputs in case.data_sets:
                for got, want in zip(session.run(list(map(as_array, inputs))), map(as_array, outputs), strict=True):
                    if want.dtype.kind == "f":
                        np.testing.assert_allclose(got, want, case.rtol, case.atol, strict=True)
                    else:
                        np.testing.assert_array_equal(got, want, strict=True)
    except Unsupported:
        return "refused"
    except AssertionError:
        return "different"
    return "passed"


def test_every_case_passes_or_is_listed(cases):
    outcomes = {case.name: outcome(case, ["CpuRef"]) for case in filter(is_plain, cases)}
    listed = {"refused": tuple(REFUSED), "different": tuple(DIFFERENT)}
    assert {n: how for n, how in outcomes.items() if how != "passed" and not n.startswith(listed[how])} == {}
    assert list(outcomes.values()).count("passed") >= 1332


def test_cases_with_other_types_are_refused(cases):
    assert {outcome(case, ["CpuRef"]) for case in cases if not is_plain(case)} == {"refused"}


def test_one_case_of_each_operator_passes_with_generated_kernels(cases):
    usable = (case for case in cases if is_plain(case) and not case.name.startswith((*REFUSED, *DIFFERENT)))
    chosen = {case.model.graph.node[-1].op_type: case for case in reversed(list(usable))}
    assert [case.name for case in chosen.values() if outcome(case, ["CpuAcc", "CpuRef"]) != "passed"] == []


def with_constant_settings(case):
    """The case's model and inputs, but for axes, sizes and scales, which become constants as in a real model."""
    model, inputs = onnx.ModelProto(), []
    model.CopyFrom(case.model)
    first, *_ = arrays = list(map(as_array, case.data_sets[0][0]))
    for value, array in zip(list(model.graph.input), arrays, strict=True):
        if inputs and array.ndim <= 1 and (array.dtype == np.int64 != first.dtype or "resize" in case.name):
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
            model.graph.input.remove(value)
        else:
            inputs.append(array)
    return model.SerializeToString(), inputs


def test_cases_with_free_dimensions_agree_with_fixed_shapes_at_other_sizes(cases):
    """One case of each operator, unless STROP_ALL_CASES is set."""
    usable = [c for c in cases if is_plain(c) and c.model.graph.input and not c.name.startswith((*REFUSED, *DIFFERENT))]
    chosen = {case.model.graph.node[-1].op_type: case for case in reversed(usable)}
    failures = {}
    for case in usable if "STROP_ALL_CASES" in os.environ else chosen.values():
        data, inputs = with_constant_settings(case)
        others = at_other_sizes(inputs)[:6]
        if case.name.startswith("test_sce_"):  # the standard's definition cannot reshape a fixed shape that is empty
            others = [arrays for arrays in others if arrays[0].size]
        try:
            assert_open_sizes_agree(with_free_dimensions(data), [inputs, *others])
        except AssertionError as error:
            failures[case.name] = str(error)
    assert failures == {}
