import numpy as np
import pytest

import strop
from tests.support.tflite_cases import Fed, assert_gives, assert_like_litert, check, fed, noise, one_operator
from tests.support.tflite_writer import ModelWriter


def with_body(operator, body, inputs, constants=(), dtype="float32", **options):
    """A model whose operator has a subgraph that applies `body` to two scalars, or without it returns the second."""
    model = ModelWriter()
    inner = model.subgraph()
    pair = inner.input((), dtype), inner.input((), dtype)
    index = inner.returns(inner.op(body, *pair) if body else pair[1])
    options["body_subgraph_index" if "WINDOW" in operator else "update_computation_subgraph_index"] = index
    return model.finish(model.op(operator, *(model.input(x.shape, x.dtype) for x in inputs), *constants, **options))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("name", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
def test_arithmetic(name, dtype):
    check(f"STABLEHLO_{name}", fed((3, 5), dtype), fed((3, 5), dtype, seed=1))


def test_bits():
    check("STABLEHLO_AND", fed((9,), "int32"), fed((9,), "int32", seed=1))
    check("STABLEHLO_AND", Fed(noise((9,), "bool")), Fed(noise((9,), "bool", seed=1)))
    check("STABLEHLO_SHIFT_LEFT", fed((9,), "int32"), Fed(np.arange(9, dtype=np.int32)), shape=(9,))


@pytest.mark.parametrize(("low", "high", "between"), [((1, 0), (2, 3), (0, 0)), ((-1, 2), (1, -3), (2, 1))])
def test_pad(low, high, between):
    options = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": between}
    check("STABLEHLO_PAD", fed((4, 5)), np.float32(7), **options)


@pytest.mark.parametrize("body", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize(
    "window",
    [
        ((1, 3, 2, 1), (1, 2, 1, 1), (1, 1, 1, 1), (1, 1, 2, 1), (0, 0, 1, 1, 0, 2, 0, 0)),
        ((2, 1, 1, 2), (1, 1, 3, 1), (1, 2, 1, 2), (1, 1, 1, 1), (1, 0, -1, 0, 0, 0, 0, -1)),
    ],
)
def test_reduce_window(body, window):
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding")
    x, options = noise((2, 6, 7, 3)), dict(zip(names, window, strict=True))
    assert_like_litert(
        with_body("STABLEHLO_REDUCE_WINDOW", f"STABLEHLO_{body}", [x], [np.float32(0.5)], **options), [x]
    )


@pytest.mark.parametrize("function", [1, 2, 3, 4])
def test_the_builtin_reduce_window(function):
    window = np.int64([2, 3]), np.int64([2, 1]), np.int64([1, 2])
    check("REDUCE_WINDOW", fed((5, 8)), np.float32(0.5), *window, reduce_function=function)


@pytest.mark.parametrize(
    ("indices", "offsets", "collapsed", "indexed", "vector", "sizes"),
    [
        ((2, 3, 2), (2, 3), (0,), (1, 0), 2, (1, 2, 2)),
        ((4, 1), (0, 2), (1,), (1,), 1, (5, 1, 3)),
        ((3, 4), (1,), (0, 2), (2, 0, 1), 0, (1, 3, 1)),
    ],
)
def test_gather(indices, offsets, collapsed, indexed, vector, sizes):
    """Some windows reach beyond the end, and are moved back."""
    options = {"offset_dims": offsets, "collapsed_slice_dims": collapsed, "start_index_map": indexed}
    starts = Fed(abs(noise(indices, "int32")) % 6)
    options["shape"] = (1,) * (len(indices) - (vector < len(indices)) + len(offsets))  # LiteRT needs the rank
    check("STABLEHLO_GATHER", fed((5, 6, 3)), starts, **options, index_vector_dim=vector, slice_sizes=sizes)


def test_gather_moves_a_negative_start_to_zero():
    x, options = noise((4, 3)), {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0]}
    model = one_operator(
        "STABLEHLO_GATHER", Fed(x), Fed(np.int64([-2, 2**40])), **options, index_vector_dim=1, slice_sizes=[1, 3]
    )
    assert_gives(*model, [x[[0, 3]]])


@pytest.mark.parametrize("body", [None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM"])
@pytest.mark.parametrize(
    ("indices", "updates", "inner", "inserted", "indexed", "vector"),
    [((2, 3, 2), (2, 3, 2, 2), (2, 3), (0,), (1, 0), 2), ((4, 1), (5, 4, 3), (0, 2), (1,), (1,), 1)],
)
def test_scatter(body, indices, updates, inner, inserted, indexed, vector):
    inputs = [noise((5, 6, 3)), abs(noise(indices, "int32")) % 4, noise(updates)]
    options = {"update_window_dims": inner, "inserted_window_dims": inserted, "scatter_dims_to_operand_dims": indexed}
    assert_like_litert(with_body("STABLEHLO_SCATTER", body, inputs, **options, index_vector_dim=vector), inputs)


def test_scatter_drops_what_falls_outside():
    inputs = [np.zeros(4, np.float32), np.int32([[-1], [3], [9]]), np.float32([[1, 2], [3, 4], [5, 6]])]
    options = {"update_window_dims": [1], "inserted_window_dims": [], "scatter_dims_to_operand_dims": [0]}
    data = with_body("STABLEHLO_SCATTER", "STABLEHLO_ADD", inputs, **options, index_vector_dim=1)
    assert_gives(data, inputs, [np.float32([2, 0, 0, 3])])


def test_a_body_that_is_not_one_reduction_is_refused():
    data = with_body("STABLEHLO_REDUCE_WINDOW", "SUB", [noise((4,))], [np.float32(0)], window_dimensions=[2])
    with pytest.raises(strop.Error, match="one sum, product, minimum or maximum"):
        strop.Session(data)


@pytest.mark.parametrize("index", [0, 1, 2, 7, -1])
def test_case(index):
    model, branches = ModelWriter(), []
    for kind in ("NEG", "ABS", "SQUARE"):
        inner = model.subgraph()
        branches.append(inner.returns(inner.op(kind, inner.input((3,)), shape=(3,))))
    operands = model.input((), "int32"), model.input((3,))
    y = model.op("STABLEHLO_CASE", *operands, dtype="float32", shape=(3,), branch_subgraph_indices=branches)
    assert_like_litert(model.finish(y), [np.array(index, np.int32), noise((3,))])


@pytest.mark.parametrize(("direction", "expected"), [(3, [4, 1, 5, 3, 2, 0]), (5, [0, 2, 3, 1, 5, 4])])
def test_sort_in_the_total_order(direction, expected):
    """PyTorch's topk is converted to this, which LiteRT cannot run."""
    keys = np.float32([[-3, 2, -0.0, 0.0, np.nan, 2]] * 2).T.copy()
    values, model = np.arange(12, dtype=np.int32).reshape(6, 2), ModelWriter()
    inner = model.subgraph()
    pair = [inner.input((), dtype) for dtype in ("float32", "float32", "int32", "int32")][:2]
    test = inner.returns(
        inner.op("STABLEHLO_COMPARE", *pair, dtype="bool", comparison_direction=direction, compare_type=2)
    )
    inputs, outputs = ([make((6, 2), dtype) for dtype in ("float32", "int32")] for make in (model.input, model.tensor))
    model.op("STABLEHLO_SORT", *inputs, outputs=outputs, dimension=0, comparator_subgraph_index=test)
    assert_gives(model.finish(*outputs), [keys, values], [keys[expected], values[expected]])
