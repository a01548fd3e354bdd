"""Checks every kernel family against CpuRef under several schedules. It is also what the memory checkers run.

python -m tests.gpu.conformance [--device D] [--schedules N] [--fp16] [--emulate-tensor-cores] [CASE...]
"""

import argparse
import random

import numpy as np

from strop.backends.gpu.backend import GpuAcc
from strop.ir.concrete import Concrete, concrete_type
from strop.ir.size import Assumptions, Dim, evaluated, size_of
from strop.ops.builder import Builder
from strop.ops.interpreter import evaluate
from strop.plan.backend import Options
from tests.gpu.cases import CASES, build
from tests.gpu.open_cases import OPEN_CASES
from tests.support.contract import assert_meets_contract, random_array

FP16_TOLERANCE = 4e-3
OPEN_SIZES = ((5, 7), (1, 0), (16, 16), (17, 33), (1, 1), (3, 70), (15, 2), (5, 7))


def random_chooser(seed, algorithm=None):
    """Picks any schedule of each space; for products, one with `algorithm` if the space has it."""
    rng = random.Random(seed)

    def choose(problem, space):
        wanted = {"algorithm": algorithm} if algorithm in space.options.get("algorithm", ()) else {}
        if algorithm == "warpgroup" and not wanted and "algorithm" in space.options:
            wanted = {"algorithm": "registers"}  # the other algorithms are slow to emulate
        for _ in range(20_000):
            changes = {name: rng.choice(values) for name, values in space.options.items()}
            if schedule := space.vary(space.default, changes | wanted):
                return schedule
        return next((s for s in space.seeds if wanted.items() <= s.choices().items()), space.default)

    return choose


def assert_close_in_fp16(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        tolerance = FP16_TOLERANCE * np.nanmax(np.abs(want), initial=0) if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


def check(backend, graph, inputs, choose, fp16=False):
    """Returns the steps that were run."""
    executable = backend.compile(graph, choose)
    try:
        (assert_close_in_fp16 if fp16 else assert_meets_contract)(executable.run(inputs), evaluate(graph, inputs))
    except AssertionError as error:
        schedules = [step.tunable and step.tunable.schedule for step in executable.steps]
        raise AssertionError(f"{error}\nschedules: {schedules}") from None
    finally:
        executable.close()
    return executable.steps


def check_open(backend, case, choose, fp16=False):
    n, m = Dim("n", typical=16), Dim("m", typical=16)
    b, rng, assumed = Builder(), np.random.default_rng(0), Assumptions({n: 5, m: 5})
    with assumed.in_force():
        assert size_of(n) > 0
        graph = b.finish(OPEN_CASES[case](b, rng, size_of(n), size_of(m)))
        assumed.final = True
        executable = backend.compile(graph, choose)
    for sizes in ({n: first, m: second} for first, second in OPEN_SIZES):
        assert all(evaluated(margin, sizes) >= 0 for margin in assumed.margins)
        inputs = [random_array(rng, value.dtype, concrete_type(value.type, sizes).shape) for value in graph.inputs]
        expected = evaluate(Concrete(sizes)(graph), inputs)
        (assert_close_in_fp16 if fp16 else assert_meets_contract)(executable.run(inputs, sizes), expected)
    executable.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--device")
    parser.add_argument("--schedules", type=int, default=1, help="random ones for each case and algorithm")
    parser.add_argument("--algorithms", nargs="+", default=["registers", "local", "tensor", "pipeline", "warpgroup"])
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--emulate-tensor-cores", action="store_true")
    arguments = parser.parse_args()
    backend = GpuAcc(Options(device=arguments.device, fp16=arguments.fp16))
    if arguments.emulate_tensor_cores:
        from tests.gpu.emulation import emulate_tensor_cores

        emulate_tensor_cores(backend.device)
    reached = set()
    for number, algorithm in enumerate(arguments.algorithms * arguments.schedules):
        graph, inputs = build(*arguments.cases, seed=number)
        for step in check(backend, graph, inputs, random_chooser(number, algorithm), arguments.fp16):
            reached.add(getattr(step.tunable and step.tunable.schedule, "algorithm", step.kernel))
            if step.tunable and step.tunable.schedule.choices().get("images", "none") != "none":
                reached.add("images")
    print(f"passed on {backend.device.name}: {' '.join(sorted(reached))}")


if __name__ == "__main__":
    main()
