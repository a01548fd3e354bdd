import numpy as np

from strop.backends.cpu.backend import CpuAcc
from strop.backends.reference.backend import CpuRef
from strop.ir.types import F32, TensorType
from strop.ops.arithmetic import Add, Mul
from strop.ops.builder import Builder
from strop.ops.recipes.recurrence import scan
from strop.plan.backend import Options
from strop.plan.program import compile_program


def test_a_long_recurrence_runs_its_step_on_the_preferred_backend():
    b = Builder()

    def step(states, rows):
        return [b.add(Add(), b.add(Mul(), states[0], 0.5), rows[0])] * 2

    graph = b.finish(scan(b, step, [b.input(TensorType(F32, (3,)))], [b.input(TensorType(F32, (100, 3)))]))
    program = compile_program(graph, [CpuAcc(Options(1)), CpuRef(Options())])
    last, rows = program.run([np.zeros(3, F32), np.ones((100, 3), F32)])
    assert [(step.backend, step.repeats) for step in program.steps] == [("CpuAcc", 100)]
    np.testing.assert_allclose(rows[:, 1], 2 - 0.5 ** np.arange(100), rtol=1e-6)
    assert last.tolist() == [2, 2, 2]
