"""Conformance for AArch64 that compiles here, which is far quicker, and only runs under the emulator."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from strop.artifact.signature import Signature
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.kernel_cache import compile_kernels
from strop.backends.cpu.precision import halved
from strop.ir.concrete import Concrete, concrete_type
from strop.ir.size import Assumptions, evaluated
from strop.ops.interpreter import evaluate
from strop.plan.backend import NoCache, Options
from strop.remote.link import Link
from tests.cpu.conformance import OPEN_SIZES, random_schedule, run_guarded
from tests.support.contract import random_array
from tests.support.pythons import bare_aarch64_python


def runs_of(make_graph, target, seed, fp16=False, is_open=False):
    """For one compile of `make_graph(assumptions)`: each run's arguments, expected outputs and description."""
    rng, assumed = np.random.default_rng(seed), Assumptions({})
    backend = CpuAcc(Options(1, f"cpu:{target}", system="linux"))
    backend.machine = replace(backend.machine, threads=int(rng.choice([1, 2, 3, 8])))
    with assumed.in_force():
        original = make_graph(assumed if is_open else None)
        assumed.final = True
        graph = halved(original, backend.machine).graph if fp16 else original
        fusion, kernels = backend.kernels(graph)
        schedules = [random_schedule(k.space(), rng) if seed % 4 else k.space().default for k in kernels]
        compiled = compile_kernels(list(zip(kernels, schedules, strict=True)), NoCache())
    signature = Signature(("x",) * len(graph.inputs), tuple(value.type for value in graph.inputs), {}, assumed)
    for run in range(4 if is_open else 2):
        sizes = {dim: int(rng.choice(OPEN_SIZES[:12])) if run else n for dim, n in assumed.hints.items()}
        inputs = [random_array(rng, v.dtype, concrete_type(v.type, sizes).shape) for v in graph.inputs]
        is_empty = not all(evaluated(node.output.type.size, sizes) for node in graph.nodes)
        if not (is_empty or isinstance(signature.sizes_for(inputs, {}), str)):
            phases = [phase for each in compiled for phase in each]
            arguments = graph, inputs, phases, fusion, run % 2, int(rng.choice([1, 2, 3, 5])), sizes
            yield arguments, evaluate(Concrete(sizes)(original), inputs), f"seed {seed}, {sizes}\n{graph}\n{schedules}"


def check_emulated(runs, target, folder, assert_close):
    with closing(Link(bare_aarch64_python(folder, target))) as board:
        for arguments, expected, description in runs:
            try:
                assert_close(run_guarded(*arguments, board), expected)
            except AssertionError as error:
                raise AssertionError(f"{description}\n{error}") from None
