import numpy as np
import pytest

import strop
from strop.importers import load_model
from tests.support.contract import assert_meets_contract
from tests.support.tflite_cases import HOST_BACKENDS, assert_gives, assert_like_litert, noise
from tests.support.tflite_writer import ModelWriter, SubgraphWriter, invoke, litert


def assert_runs_like_litert(data, *runs):
    """Several runs of one session."""
    interpreter = litert(data)
    for backends in HOST_BACKENDS:
        with strop.Session(data, backends, threads=1) as session:
            for inputs in runs:
                assert_meets_contract(session.run(inputs), invoke(interpreter, inputs))


def counting_loop(model, limit, x, step, increment=1):
    """Applies `step(body, counter, x)` while a counter is below `limit`."""
    condition, body = model.subgraph(), model.subgraph()
    (i, n, _), (j, m, y) = ([g.input((), "int32"), g.input((), "int32"), g.input((-1,))] for g in (condition, body))
    condition.returns(condition.op("LESS", i, n, dtype="bool"))
    body.returns(body.op("ADD", j, body.constant(increment)), m, step(body, j, y))
    outputs = [model.tensor((), "int32"), model.tensor((), "int32"), model.tensor((-1,))]
    options = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    return model.op("WHILE", model.constant(0), limit, x, outputs=outputs, **options)[2]


def damped(body, _, x):
    return body.op("ADD", body.op("MUL", x, [0.9]), [1.0])


def grown(body, _, x):
    return body.op("CONCATENATION", x, body.op("SUM", x, [0], keep_dims=True))


def test_if_follows_its_condition_from_run_to_run():
    model = ModelWriter()
    x, then, otherwise = model.input((4,)), model.subgraph(), model.subgraph()
    then.returns(then.op("TANH", then.input((4,))))
    otherwise.returns(otherwise.op("TILE", otherwise.input((4,)), [2]))
    positive = model.op("GREATER", model.op("SUM", x, [0]), [0.0], dtype="bool")
    y = model.op("IF", positive, x, dtype="float32", then_subgraph_index=1, else_subgraph_index=2)
    sample = abs(noise((4,)))
    assert_runs_like_litert(model.finish(model.op("ADD", y, [1.0])), [sample], [-sample], [sample * 2])


def test_a_counted_loop_is_generated_code():
    model = ModelWriter()
    data = model.finish(counting_loop(model, model.constant(5), model.input((3,)), damped))
    assert_like_litert(data, [noise((3,))])
    assert {step.backend for step in strop.Session(data).steps} == {"CpuAcc"}


def test_a_loop_too_long_to_unroll():
    model = ModelWriter()
    assert_like_litert(
        model.finish(counting_loop(model, model.constant(700), model.input((3,)), damped)), [noise((3,))]
    )


@pytest.mark.parametrize("step", [damped, grown])
def test_a_loop_whose_count_arrives_at_run_time(step):
    model = ModelWriter()
    y = model.op("NEG", counting_loop(model, model.input((), "int32"), model.input((3,)), step))
    assert_runs_like_litert(model.finish(y), *([np.array(count, "int32"), noise((3,))] for count in (4, 0, 7)))


def loop_over_rows(step, length=-1):
    """A loop with a row of `xs` and of `ys` for each pass. `step(body, counter, xs, ys)` gives the next `ys`."""
    model = ModelWriter()
    condition, body, xs = model.subgraph(), model.subgraph(), model.input((length, 2, 3))
    declared = [((), "int32"), ((), "int32"), ((length, 2, 3), "float32"), ((length, 2, 3), "float32")]
    (i, n, *_), (j, m, rows, ys) = ([g.input(*each) for each in declared] for g in (condition, body))
    condition.returns(condition.op("LESS", i, n, dtype="bool"))
    body.returns(body.op("ADD", j, body.constant(1)), m, rows, step(body, j, rows, ys))
    shape = model.op("SHAPE", xs, dtype="int32", out_type=2)
    count = model.op("STRIDED_SLICE", shape, [0], [1], [1], shrink_axis_mask=1)
    options = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    outputs = [model.tensor(*each) for each in declared]
    return model.finish(
        model.op("WHILE", model.constant(0), count, xs, model.op("NEG", xs), outputs=outputs, **options)[3]
    )


def at(body, first, *others):
    return body.op("CONCATENATION", body.op("RESHAPE", first, [1]), list(others))


def updated(body, i, xs, ys):
    row = body.op("STRIDED_SLICE", xs, at(body, i, 0, 0), at(body, body.op("ADD", i, body.constant(1)), 2, 3), [1] * 3)
    total = body.op("ADD", row, body.op("SLICE", ys, at(body, i, 0, 0), [1, -1, -1]))
    return body.op("DYNAMIC_UPDATE_SLICE", ys, body.op("ADD", total, body.op("MEAN", ys, [0])), at(body, i, 0, 0))


def set_as_in_a_tensor_list(body, i, xs, ys):
    after = at(body, body.op("ADD", i, body.constant(1)), 0, 0)
    row = body.op("STRIDED_SLICE", xs, at(body, i, 0, 0), after, [1] * 3, shrink_axis_mask=1, begin_mask=6, end_mask=6)
    head, tail = body.op("SLICE", ys, [0, 0, 0], at(body, i, -1, -1)), body.op("SLICE", ys, after, [-1, -1, -1])
    return body.op("CONCATENATION", head, body.op("EXPAND_DIMS", body.op("TANH", row), body.constant(0)), tail)


def branching(body, i, xs, ys):
    then, otherwise = SubgraphWriter(body.model), SubgraphWriter(body.model)
    then.returns(then.op("SUB", then.input((-1, 2, 3)), [0.5]))
    otherwise.returns(otherwise.op("ABS", otherwise.input((-1, 2, 3))))
    positive = body.op("GREATER", body.op("SUM", body.op("GATHER", ys, i), [0, 1]), [0.0], dtype="bool")
    return body.op(
        "IF", positive, ys, dtype="float32", then_subgraph_index=then.index, else_subgraph_index=otherwise.index
    )


@pytest.mark.parametrize("step", [updated, set_as_in_a_tensor_list, branching])
def test_a_loop_over_an_open_length_is_one_native_program(step):
    data = loop_over_rows(step)
    session = strop.Session(data, ["CpuAcc"])
    for length in (7, 1, 20):
        inputs = [noise((length, 2, 3))]
        assert_meets_contract(session.run(inputs), assert_like_litert(data, inputs))
    (region,) = (region for region in session.engine.regions if region.data.signature.dims)
    assert [part.backend for part in region.data.program.partitions] == ["CpuAcc"]


def test_a_loop_that_cannot_end_is_an_error():
    model = ModelWriter()
    y = counting_loop(model, model.input((), "int32"), model.input((3,)), lambda body, _, x: body.op("ABS", x), 0)
    with pytest.raises(strop.Error, match="would never end"):
        strop.Session(model.finish(y), "CpuRef").run([1, noise((3,))])


def test_a_branch_with_a_shape_that_depends_on_data():
    model = ModelWriter()
    x, branch = model.input((6,)), model.subgraph()
    branch.returns(branch.op("CAST", branch.op("WHERE", branch.input((6,)), dtype="int64"), dtype="float32"))
    y = model.op("IF", [True], x, dtype="float32", then_subgraph_index=1, else_subgraph_index=1)
    assert_runs_like_litert(model.finish(model.op("NEG", y)), [np.float32([0, 1, 0, 2, 3, 0])], [noise((6,))])


def test_a_composite_runs_its_decomposition():
    model = ModelWriter()
    x, inner = model.input((5,)), model.subgraph()
    inner.returns(inner.op("SQUARE", inner.input((5,))))
    y = model.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=1)
    assert_gives(model.finish(y), [noise((5,))], [noise((5,)) ** 2])


def test_free_dimensions_bind_on_each_run():
    model = ModelWriter()
    x = model.input((-1, -1, -1, 2))
    y = model.op("CONV_2D", x, noise((3, 3, 3, 2)), noise((3,)), stride_h=2)
    batch = model.op("STRIDED_SLICE", model.op("SHAPE", x, dtype="int32", out_type=2), [0], [1], [1])
    data = model.finish(model.op("RESHAPE", y, model.op("CONCATENATION", batch, [-1])))
    assert load_model(data).inputs[0].shape == ("batch", "dim1", "dim2", 2)
    assert_runs_like_litert(data, *([noise(shape)] for shape in [(1, 4, 5, 2), (3, 7, 2, 2), (1, 4, 5, 2)]))


def test_layers_after_a_shape_that_depends_on_data():
    model = ModelWriter()
    x = model.input((9,))
    kept = model.op("GATHER_ND", x, model.op("WHERE", model.op("GREATER", x, [0.0], dtype="bool"), dtype="int64"))
    data = model.finish(model.op("MUL", kept, model.op("SUM", x, [0])), x)
    assert_runs_like_litert(data, [noise((9,))], [abs(noise((9,)))])
    assert_gives(data, [np.zeros(9, "float32")], [np.zeros(0, "float32"), np.zeros(9, "float32")])


def test_a_free_batch_starts_at_its_declared_size_and_takes_others():
    model = ModelWriter()
    session = strop.Session(model.finish(model.op("RELU", model.input((-1, 4)), shape=(-1, 4))))
    assert (session.inputs[0].shape, session.outputs[0].shape) == ((1, 4), (1, 4))
    assert session.run(np.full((3, 4), -1, np.float32))[0].tolist() == [[0] * 4] * 3
