"""Estimates the cycles of one inference on Arm cores, with one thread, for Strop and for LiteRT.

    python -m benchmarks.arm [MODEL...] [--cores cortex-a72 ...] [--steps] [--fp16] [--check]

It needs qemu-user, a C compiler, llvm-mc and llvm-mca 19 or later, STROP_AARCH64 (see .ci/aarch64) and STROP_MODELS.
docs/arm.md explains the method and its error.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from importlib.metadata import version
from pathlib import Path

import numpy as np

import strop
from benchmarks.arm.cycles import cycles
from benchmarks.arm.emulator import CORES, HERE, traces
from benchmarks.speed_set import FOLDER, REFERENCE, load_case
from tests.support.contract import relative_error

SOURCE = Path(strop.__file__).parents[1]
PUBLISHED_MS = {"mobilenet_v2_seeded": 46, "mobilenet_v2_224_i8": 17}
"""From XNNPACK's README, as of February 2022: MobileNetV2 on all cores of a Raspberry Pi 4 with a 64-bit system."""
PI_4_CYCLES_PER_MS = 4 * 1.5e6


def litert_for_arm():
    """A folder with LiteRT's AArch64 wheel, of the version that is installed here."""
    folder = FOLDER / f"litert-{version('ai-edge-litert')}-aarch64"
    if not folder.exists():
        wanted = ["--python-version", "3.11", "--only-binary", ":all:", "--platform", "manylinux_2_27_aarch64"]
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, *wanted]
        subprocess.run([*command, f"ai-edge-litert=={version('ai-edge-litert')}"], check=True)
    return folder


def estimate(engine, path, inputs, core, folder):
    """The executed blocks with their cycles, where each step's code lay, and the outputs."""
    arrays = folder / "arrays.npz"
    np.savez(arrays, *inputs)
    modules = [SOURCE] if engine == "strop" else [litert_for_arm()]
    (blocks,) = traces(core, [HERE / "guest.py", engine, path, arrays], modules)
    kernels = json.loads(arrays.with_suffix(".json").read_text())
    return list(zip(blocks, cycles(blocks, core), strict=True)), kernels, list(np.load(arrays).values())


def totals(blocks):
    """Millions of cycles, and of instructions."""
    return np.array([sum(spent for _, spent in blocks), sum(block.instructions for block, _ in blocks)]) / 1e6


def print_steps(blocks, kernels):
    """Steps with the same code do the same work, and share it equally."""
    callers, steps = Counter(start for _, _, start, _ in kernels), defaultdict(float)
    for number, name, start, end in kernels:
        steps[number, name] += totals([each for each in blocks if start <= each[0].address < end]) / callers[start]
    for (number, name), (spent, instructions) in steps.items():
        print(f"| {number}: {name} | | {spent:.2f} | | | {instructions:.2f} | |")


def compare(case, core, by_step):
    """Prints a row, and returns LiteRT's cycles over Strop's, if LiteRT can run the model."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        strop.compile(
            case.path, folder / "model.strop", device=f"cpu:{core}", system="linux", threads=1, shapes=case.shapes
        )
        blocks, kernels, outputs = estimate("strop", folder / "model.strop", case.inputs, core, folder)
        case.check(outputs, strop.Session(case.path, ["CpuRef"], shapes=case.shapes).run(case.inputs))
        ours, theirs = totals(blocks), np.full(2, np.nan)
        if case.path.suffix == ".tflite":
            theirs = totals(estimate("litert", case.path.resolve(), case.inputs, core, folder)[0])
    figures = f"{ours[0]:.1f} | {theirs[0]:.1f} | {theirs[0] / ours[0]:.2f}x | {ours[1]:.1f} | {theirs[1]:.1f}"
    print(f"| {case.name} | {core} | {figures} |".replace("nanx", "").replace("nan |", "|"), flush=True)
    if by_step:
        print_steps(blocks, kernels)
    return theirs[0] / ours[0] if case.path.suffix == ".tflite" else None


def compare_precisions(case, core, by_step):
    """Prints a row, and returns the cycles in float32 over those with `fp16`."""
    expected, spent = strop.Session(case.path, ["CpuRef"], shapes=case.shapes).run(case.inputs), []
    for fp16 in (False, True):
        with tempfile.TemporaryDirectory() as name:
            path, keywords = Path(name) / "model.strop", {"threads": 1, "shapes": case.shapes, "fp16": fp16}
            strop.compile(case.path, path, device=f"cpu:{core}", system="linux", **keywords)
            blocks, kernels, outputs = estimate("strop", path, case.inputs, core, path.parent)
        spent.append(totals(blocks)[0])
    figures = f"{spent[0]:.1f} | {spent[1]:.1f} | {spent[0] / spent[1]:.2f}x | {relative_error(outputs, expected):.0e}"
    print(f"| {case.name} | {core} | {figures} |", flush=True)
    if by_step:
        print_steps(blocks, kernels)
    return spent[0] / spent[1]


def check():
    """Prints LiteRT's estimated times, if its threads shared the work perfectly, beside the published ones."""
    print(
        "| Raspberry Pi 4, four threads | Estimated ms | Published ms | Published over estimated |\n|---|--:|--:|--:|"
    )
    for name, published in PUBLISHED_MS.items():
        case = load_case(name)
        inputs = [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if case.twin else x for x in case.inputs]
        with tempfile.TemporaryDirectory() as folder:
            blocks, _, _ = estimate("litert", (case.twin or case.path).resolve(), inputs, "cortex-a72", Path(folder))
        estimated = totals(blocks)[0] * 1e6 / PI_4_CYCLES_PER_MS
        print(f"| {name} | {estimated:.1f} | {published} | {published / estimated:.2f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=REFERENCE, help="paths, or names in STROP_MODELS")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=["cortex-a53", "cortex-a72", "neoverse-n1"])
    parser.add_argument("--steps", action="store_true", help="list each of Strop's steps too")
    parser.add_argument("--fp16", action="store_true", help="compare Strop's float32 with its fp16, not with LiteRT")
    parser.add_argument("--check", action="store_true", help="only compare the method with published timings")
    arguments = parser.parse_args()
    if arguments.check:
        check()
        return
    cases = [load_case(name, twins=False) for name in arguments.models]
    columns = ["Strop's cycles", "LiteRT's", "Ratio", "Strop's instructions", "LiteRT's"]
    columns = ["Cycles in float32", "With fp16", "Ratio", "Error"] if arguments.fp16 else columns
    print(f"| Estimated millions | Core | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    row = compare_precisions if arguments.fp16 else compare
    for core in arguments.cores:
        ratios = list(filter(None, (row(case, core, arguments.steps) for case in cases)))
        if len(ratios) > 1:
            print(f"| Geometric mean | {core} | | | {statistics.geometric_mean(ratios):.2f}x | | |", flush=True)


if __name__ == "__main__":
    main()
