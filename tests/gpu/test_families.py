"""Every family, under its default and under arbitrary schedules, against the operators' NumPy meaning."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from strop.artifact.gpu import GpuTarget
from strop.artifact.schedule import choose_default
from strop.backends.gpu.families import FAMILIES
from strop.backends.gpu.families.tile import TENSOR_ALGORITHMS
from strop.backends.gpu.lowering import lower
from strop.backends.gpu.render.dialect import program
from strop.plan.backend import NoCache
from strop.runtime.gpu.drivers import survey
from tests.gpu.cases import CASES, build
from tests.gpu.conformance import check, random_chooser

SAMPLE = (
    *("ragged-float", "padded-uint8", "grouped-int8", "transposed_stem", "product"),
    *("depthwise-uint8", "depthwise_strided-float", "mean", "row_sum", "softmax", "norm", "small_steps"),
    *("causal_attention", "windowed_attention", "packed-4", "heads", "appended"),
)
FOR_TENSOR_CORES = ("pointwise-float", "pointwise-int8", "grouped-float", "ragged-uint8", "stem-float", "concatenated")
H100 = GpuTarget("cuda", 132, 1024, 227 << 10, 90, dot="ptx")
TARGETS = {
    "H100": H100,
    "Orin": GpuTarget("cuda", 8, 1024, 163 << 10, 87, dot="ptx"),
    "Turing": GpuTarget("cuda", 40, 1024, 64 << 10, 75, dot="ptx"),
    "Maxwell": GpuTarget("cuda", 16, 1024, 48 << 10, 52),
    "Mali": GpuTarget("opencl", 4, 256, 31 << 10, fast_local=False, dot="arm", float64=False, image_pixels=1 << 16),
    "Adreno": GpuTarget(
        "opencl", 2, 192, 15 << 10, fused_multiply_add=False, exact_division=False, float64=False, int64=False
    ),
    "one thread": GpuTarget("opencl", 8, 1, 31 << 10, is_gpu=False),
}


def test_default_schedules(gpu):
    steps = check(gpu(), *build(*CASES), choose_default)
    assert {step.kernel for step in steps} == {family.name for family in FAMILIES}


@pytest.mark.parametrize("algorithm", ["registers", "local", "tensor", "pipeline", "warpgroup"])
def test_other_schedules(gpu, algorithm):
    tensor = algorithm in TENSOR_ALGORITHMS
    backend = gpu(fp16=tensor)
    if tensor and not (
        backend.device.target.warpgroups if algorithm == "warpgroup" else backend.device.target.tensor_cores
    ):
        pytest.skip("the device has no such tensor cores")
    steps = check(backend, *build(*(CASES if backend.is_gpu else SAMPLE)), random_chooser(1, algorithm), tensor)
    assert algorithm in {step.tunable.schedule.algorithm for step in steps if step.kernel == "matrix"}


def conformance(*arguments, through=(), **environment):
    """What the conformance program says in a process of its own."""
    command = [*through, sys.executable, "-m", "tests.gpu.conformance", *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_small_work_groups(opencl):
    arguments = "--device opencl:0 --algorithms local -- pointwise-int8 depthwise-float row_sum softmax"
    assert "passed" in conformance(*arguments.split(), POCL_MAX_WORK_GROUP_SIZE="32").stdout


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize(
    ("arguments", "reached"),
    [
        (
            ["--algorithms", "registers", "local", "--", *SAMPLE],
            "append chain depthwise formula images local packed registers rows scalar",
        ),
        (
            ["--algorithms", "tensor", "pipeline", "--fp16", "--emulate-tensor-cores", *FOR_TENSOR_CORES],
            "pipeline tensor",
        ),
        (["--algorithms", "tensor", "--fp16", "--emulate-tensor-cores", "projected_attention"], "tensor"),
        (["--algorithms", "warpgroup", "--fp16", "--emulate-tensor-cores", "wide_layers"], "warpgroup"),
    ],
    ids=["portable", "tensor cores", "attention", "warpgroups"],
)
def test_no_bad_access_or_race(arguments, reached):
    done = conformance(
        "--device",
        "opencl:0",
        *arguments,
        through=["oclgrind", "--data-races", "--uniform-writes", "--local-mem-size", "65536"],
    )
    assert done.stderr == ""
    assert {"Oclgrind", *reached.split()} <= set(done.stdout.split())


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
def test_no_bad_access_or_race_on_cuda(tool):
    if not (shutil.which("compute-sanitizer") and survey("cuda").devices):
        pytest.skip("compute-sanitizer needs a CUDA device")
    done = conformance(
        "--device", "cuda:0", "--fp16", through=["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    )
    assert {*TENSOR_ALGORITHMS[:2], "local", "packed", "rows", "scalar"} <= set(done.stdout.split())
    assert "0 errors" in done.stdout


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("H100", "pipeline"),
        ("H100", "warpgroup"),
        ("H100", "local"),
        ("Orin", "tensor"),
        ("Turing", "registers"),
        ("Maxwell", "local"),
    ],
)
def test_cuda_kernels_compile(name, algorithm):
    pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")
    from strop.backends.gpu.nvrtc import compile_all, supports

    if not supports(TARGETS[name].capability):
        pytest.skip(f"{name} needs the cuda12 extra")

    graph, _ = build(*(SAMPLE if algorithm in ("local", "registers") else (*FOR_TENSOR_CORES, "projected_attention")))
    sources = lower(graph, TARGETS[name], random_chooser(0, algorithm), fp16=True).sources
    images = compile_all(sources, TARGETS[name], NoCache())
    assert any(source.name.startswith(algorithm) for source in sources)
    assert all(images[source.name].startswith(b"\x7fELF") for source in sources)


@pytest.mark.parametrize("name", TARGETS)
def test_defaults_and_seeds_respect_the_device(name):
    target = TARGETS[name]
    lowered = lower(build(*CASES)[0], target, choose_default, fp16=True)
    for source in lowered.sources:
        assert source.threads <= target.max_threads
        assert source.local_bytes <= target.local_bytes
    for space in (step.tunable.space for step in lowered.steps if step.tunable):
        for schedule in (space.default, *space.seeds):
            assert space.vary(space.default, schedule.choices()) == schedule
    text = program(target, [source.text for source in lowered.sources])
    assert target.int64 or not re.search(r"\b([iu]64|u?long|double)\b", text)
    assert target.fast_local or not any(source.name.startswith("local") for source in lowered.sources)


def test_a_step_alone_is_the_same_kernel():
    """The tuner times a step on its own, and must be timing what the model will run."""
    target = replace(H100, compute_units=4)
    whole = lower(
        build("two_layers", "transposed_stem", "viewed", "mean", "norm", "separable-float", "projected_attention")[0],
        target,
        choose_default,
        fp16=True,
    )
    assert whole.settings.precision.storage.halves
    for step, source in zip(whole.steps, whole.sources, strict=True):
        alone = lower(step.graph, target, choose_default)
        assert [each.text for each in alone.sources] == [source.text]
        assert not step.tunable or alone.steps[0].tunable.problem == step.tunable.problem
