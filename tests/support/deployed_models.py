"""Small models for the tests of compiled files, of C and of remote boards."""

import numpy as np

from tests.support.onnx_models import OnnxWriter, floats, parsed
from tests.support.tflite_writer import ModelWriter


def dense(rows=4, on_reference=False, seed=0):
    """Two dense layers over [rows, 16]; `rows` may be a name. `on_reference` adds an operator that has no kernel."""
    w, rng = OnnxWriter(), np.random.default_rng(seed)
    y = w.MatMul(w.Relu(w.MatMul(w.input(floats(rng, 4, 16)), floats(rng, 16, 64))), floats(rng, 64, 9) / 8)
    size = w.inputs[0].type.tensor_type.shape.dim[0]
    setattr(size, "dim_param" if isinstance(rows, str) else "dim_value", rows)
    return w.model(w.Det(w.Reshape(y, np.int64([-1, 3, 3]))) if on_reference else y)


TWO_LENGTHS = parsed("sum (float[length, 3] a, float[length, 3] b) => (float[length, 3] y) { y = Add(a, b) }")

WINDOWED = parsed(
    """windowed (float[1, 1, height, width] x) => (float[1, 1, ?, ?] y) {
        [pool] y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)
    }"""
)

BRANCHING = parsed(
    """branching (float[4] x) => (float[?] y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = doubled () => (float[8] a) { a = Concat<axis = 0>(x, x) },
            else_branch = negated () => (float[4] b) { b = Neg(x) }
        >
    }"""
)


def reshaping():
    """A TFLite model whose second input is the shape of its output."""
    model = ModelWriter()
    x, shape = model.input((6,), name="x"), model.input((2,), "int32", name="shape")
    return model.finish(model.op("RESHAPE", model.op("NEG", x), shape, shape=(-1, -1), name="y"))


RESHAPING = reshaping()

SUMMING = parsed(
    "summing (float[1, 2] x, float[1, 2] before) => (float[1, 2] y, float[1, 2] after) "
    "{ after = Add(x, before) y = Neg(after) }"
)

SWITCHED = parsed(
    """switched (float[2] x, int64 rate) => (float[?] y) {
        usual = Constant<value_int = 16000>()
        is_usual = Equal(rate, usual)
        y = If(is_usual) <
            then_branch = negated () => (float[2] a) { a = Neg(x) },
            else_branch = doubled () => (float[4] b) { b = Concat<axis = 0>(x, x) }
        >
    }"""
)


def looping(inner):
    """Adds `inner` of a [2, 2] state to that state, `count` times."""
    return parsed(
        f"""looping (float[2, 2] x, int64 count) => (float[2, 2] y) <bool yes = {{1}}> {{
            y = Loop(count, yes, x) <body = pass (int64 i, bool c, float[2, 2] a) => (bool c, float[2, 2] next) {{
                [inner] part = {inner}(a)
                next = Add(a, part)
            }}>
        }}"""
    )
