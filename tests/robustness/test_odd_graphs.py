"""Legal graphs of odd proportions run, and the code generated for them stays in proportion."""

import functools

import numpy as np
import pytest

import strop
from strop.backends.cpu import kernel_cache as artifact
from strop.plan.memory import plan_arena
from tests.support.contract import assert_meets_contract
from tests.support.onnx_models import OnnxWriter, floats, oracle

MOST_LINES = 20_000
"""Of LLVM IR in one kernel: about two seconds of compilation."""


def noise(*shape):
    return floats(np.random.default_rng(shape), *shape)


def repeated(times, step, x):
    return functools.reduce(lambda y, _: step(y), range(times), x)


GRAPHS = {
    "a window of a million taps": lambda w: w.MaxPool(w.input(noise(1, 1, 1000, 1000)), kernel_shape=[999, 999]),
    "a long depthwise filter": lambda w: w.Conv(w.input(noise(1, 16, 5000)), noise(16, 1, 4001), group=16),
    "a thousand groups": lambda w: w.Conv(w.input(noise(1, 2000, 3, 3)), noise(2000, 2, 3, 3), group=1000),
    "a thousand inputs": lambda w: w.Concat(*[w.input(noise(3, 1 + i % 4)) for i in range(1000)], axis=1),
    "doubling": lambda w: repeated(18, lambda y: w.Concat(y, y, axis=1), w.input(noise(2, 3))),
    "a long chain": lambda w: repeated(1000, lambda y: w.Sub(w.Abs(y), "input0"), w.input(noise(5, 7))),
    "a thousandfold reduction in size": lambda w: w.Resize(
        w.input(noise(1, 1, 40, 3000)), None, None, [1, 1, 3, 3], mode="cubic", antialias=1
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_an_odd_graph(name, monkeypatch):
    lines, start_compiling = [], artifact.start_compiling

    def counted(source, *rest):
        lines.append(source.count("\n"))
        assert lines[-1] < MOST_LINES
        return start_compiling(source, *rest)

    monkeypatch.setattr(artifact, "start_compiling", counted)
    w = OnnxWriter()
    model = w.model(GRAPHS[name](w))
    expected = oracle(model)(w.arrays)
    for backend in ("CpuRef", "CpuAcc"):
        assert_meets_contract(strop.Session(model, backend, cache=False).run(w.arrays), expected)
    assert 0 < len(lines) < 100


@pytest.mark.parametrize(("operator", "reduction"), [("MaxPool", np.max), ("AveragePool", np.mean)])
def test_a_window_far_larger_than_its_input(operator, reduction, backends):
    w, x = OnnxWriter(), noise(1, 1, 4, 5)
    model = w.model(getattr(w, operator)(w.input(x), kernel_shape=[40001] * 2, pads=[20000] * 4))
    assert_meets_contract(strop.Session(model, backends).run(x), [np.full_like(x, reduction(x))])


def test_thousands_of_tensors_alive_at_once_are_kept_apart():
    count = 1500
    arena = plan_arena(dict.fromkeys(range(count), 64), [[key] for key in [*range(count)] * 2], 64)
    assert sorted(arena.offsets.values()) == list(range(0, arena.size, 64))
    assert arena.size == arena.peak_live == 64 * count
