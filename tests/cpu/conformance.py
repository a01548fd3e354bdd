"""Holds CpuAcc's kernels to CpuRef, with random schedules and with an unreadable page beside every buffer."""

from dataclasses import replace

import numpy as np

from strop.artifact.signature import Signature
from strop.backends.cpu.backend import CpuAcc
from strop.backends.cpu.codegen.phase import Packed
from strop.backends.cpu.kernel_cache import compile_kernels
from strop.backends.cpu.routine import constant_for
from strop.ir.concrete import Concrete, concrete_type
from strop.ir.graph import Value
from strop.ir.size import Assumptions, evaluated
from strop.ops.interpreter import evaluate
from strop.plan.backend import NoCache, Options
from strop.remote.runner import HERE
from tests.cpu.cases import build, build_open, inputs_for
from tests.cpu.guarded import run_phases
from tests.support.contract import assert_meets_contract


def backend_for(target, threads=1, fast_math=False):
    """The thread count is not limited to this machine's."""
    backend = CpuAcc(Options(1, f"cpu:{target}", fast_math=fast_math, system="linux" if target == "armv7" else None))
    backend.machine = replace(backend.machine, threads=threads)
    return backend


def random_schedule(space, rng):
    for _ in range(100):
        changes = {name: values[rng.integers(len(values))] for name, values in space.options.items()}
        if schedule := space.vary(space.default, changes):
            return schedule
    return space.default


def run_guarded(graph, inputs, phases, fusion, at_end, parts, sizes, runner=HERE):
    names, contents = {}, {}

    def buffer(tensor, data=None):
        if tensor not in names:
            if isinstance(tensor, Packed) or tensor.data is not None:
                data = constant_for(tensor).array
            name = names[tensor] = f"buffer {len(names)}"
            contents[name] = int(evaluated(tensor.type.nbytes, sizes)) if data is None else data.ravel().view(np.uint8)
        return names[tensor]

    for value, array in zip(graph.inputs, inputs, strict=True):
        buffer(value, array)
    calls = [
        (
            phase.code,
            [buffer(a) if isinstance(a, Value | Packed) else evaluated(a, sizes) for a in phase.arguments],
            evaluated(phase.scratch_bytes, sizes),
        )
        for phase in phases
        if evaluated(phase.only_if, sizes) > 0
    ]
    outputs = runner.call(run_phases, contents, calls, [buffer(fusion.stored(v)) for v in graph.outputs], at_end, parts)
    return [
        output.view(value.dtype).reshape(concrete_type(value.type, sizes).shape)
        for value, output in zip(graph.outputs, outputs, strict=True)
    ]


def check(case, target, seed, runner=HERE):
    """Returns the families that it ran."""
    graph, inputs = build(case, seed)
    rng = np.random.default_rng(seed)
    backend = backend_for(target, int(rng.choice([1, 2, 3, 8])))
    fusion, kernels = backend.kernels(graph)
    schedules = [random_schedule(k.space(), rng) if seed % 4 else k.space().default for k in kernels]
    phases = [p for each in compile_kernels(list(zip(kernels, schedules, strict=True)), NoCache()) for p in each]
    expected = evaluate(graph, inputs)
    for at_end in (True, False):
        try:
            parts = int(rng.choice([1, 2, 3, 5, 16]))
            assert_meets_contract(run_guarded(graph, inputs, phases, fusion, at_end, parts, {}, runner), expected)
        except AssertionError as error:
            raise AssertionError(f"{case}, seed {seed}, {backend.machine}\n{graph}\n{schedules}\n{error}") from None
    return {kernel.name for kernel in kernels}


OPEN_SIZES = (1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 31, 32, 33, 47, 64, 65)


def check_open(case, target, seed, runs=8, runner=HERE):
    """One compile with open sizes, run at sizes below, at and above the tiles."""
    rng, assumed = np.random.default_rng(seed), Assumptions({})
    backend = backend_for(target, int(rng.choice([1, 2, 3, 8])))
    with assumed.in_force():
        graph, _ = build_open(case, seed, assumed)
        assumed.final = True
        fusion, kernels = backend.kernels(graph)
        schedules = [random_schedule(k.space(), rng) if seed % 4 else k.space().default for k in kernels]
        compiled = compile_kernels(list(zip(kernels, schedules, strict=True)), NoCache())
    signature = Signature(("x",) * len(graph.inputs), tuple(value.type for value in graph.inputs), {}, assumed)
    for run in range(runs):
        sizes = {
            dim: int(rng.choice(OPEN_SIZES)) if run and rng.random() < 0.8 else n for dim, n in assumed.hints.items()
        }
        if run and max(evaluated(node.outputs[0].type.size, sizes) for node in graph.nodes) > 1e6:
            continue
        inputs = inputs_for(case, graph, rng, sizes)
        if isinstance(signature.sizes_for(inputs, {}), str):
            continue
        expected = evaluate(Concrete(sizes)(graph), inputs)
        phases = [
            p
            for k, each in zip(kernels, compiled, strict=True)
            if any(evaluated(value.type.size, sizes) for value in k.groups[-1].outputs)
            for p in each
        ]
        try:
            got = run_guarded(graph, inputs, phases, fusion, run % 2, int(rng.choice([1, 2, 3, 5, 16])), sizes, runner)
            assert_meets_contract(got, expected)
        except AssertionError as error:
            raise AssertionError(
                f"{case}, seed {seed}, {sizes}, {backend.machine}\n{graph}\n{schedules}\n{error}"
            ) from None
