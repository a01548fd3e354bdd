"""Checks the estimate that picks a product's untuned schedule against timings of many schedules.

    python -m benchmarks.gpu.estimates [--device D] [--candidates N] [--save FILE]

For each layer it prints the time of the default schedule, and of the best one that it measured.
"""

import argparse
import json
import multiprocessing
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict

import numpy as np

from strop.artifact.schedule import choose_default
from strop.backends.gpu.assembly import assemble
from strop.backends.gpu.devices import open_device
from strop.backends.gpu.families.matrix_space import algorithms, ranked
from strop.backends.gpu.lowering import lower
from strop.ir.primitives import Rounding
from strop.ir.types import F32, I8, I32, TensorType
from strop.ops.arithmetic import Add, Clamp, Requantize
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.window import Window
from strop.plan.backend import NoCache
from strop.runtime.gpu.executable import GpuExecutable
from strop.runtime.gpu.loaded import Loaded
from tests.support.contract import random_array

# The output's height and width, input channels, output channels and the window's size.
SMALL = [(112, 112, 16, 96, 1), (56, 56, 144, 24, 1), (28, 28, 32, 192, 1), (14, 14, 576, 96, 1), (7, 7, 160, 960, 1)]
SMALL += [(7, 7, 960, 160, 1), (1, 1, 1280, 1000, 1), (28, 28, 128, 128, 3), (1, 128, 768, 2304, 1)]
MIDDLE = [(56, 56, 64, 64, 3), (7, 7, 512, 512, 3), (14, 14, 256, 1024, 1), (1, 128, 3072, 768, 1)]
MIDDLE += [(1, 197, 768, 3072, 1), (1, 197, 768, 768, 1), (1, 1500, 384, 1152, 1), (1, 1500, 1536, 384, 1)]
LARGE = [(1, 4096, 768, 2304, 1), (1, 4096, 3072, 768, 1), (1, 6304, 768, 768, 1), (1792, 56, 64, 256, 1)]
LARGE += [(1792, 56, 64, 64, 3), (448, 14, 256, 256, 3), (448, 14, 1024, 256, 1), (224, 7, 512, 512, 3)]
LAYERS = [("fp16", *layer) for layer in SMALL + MIDDLE + LARGE]
LAYERS += [("float32", *layer) for layer in SMALL] + [("int8", *layer) for layer in SMALL[::2]]


def step_of(layer, target):
    """The layer as a step between two others, so that its tensors are stored as they are inside a model."""
    precision, height, width, inputs, outputs, size = layer
    b, rng, dtype = Builder(), np.random.default_rng(0), I8 if precision == "int8" else F32
    x = b.input(TensorType(dtype, (1, height, width, 8)))
    for channels, side in ((inputs, 1), (outputs, size), (8, 1)):
        weights = random_array(rng, dtype, (channels, side, side, x.shape[3]))
        x = b.add(Conv(Window.valid((side, side)).same((height, width))), x, constant(weights))
        x = b.add(Add(), x, constant(random_array(rng, x.dtype, channels)))
        if dtype == I8:
            scale = constant(rng.integers(2**30, 2**31, channels), I32), constant(np.full(channels, -9), I32)
            x = b.add(Requantize(Rounding.TWICE, 0, -128, 127, I8), x, *scale)
        else:
            x = b.add(Clamp(0, 6), x)
    return lower(b.finish([x]), target, choose_default, precision == "fp16").steps[1]


def candidates(step, target, count):
    """The default, then for each algorithm the best by the estimate, and others drawn from further down."""
    product, rng = step.family.product, random.Random(0)
    usable = algorithms(product, target)
    usable = usable[2:] or usable  # with tensor cores, the others have no chance
    found, share = [step.tunable.schedule], count // len(usable)
    for algorithm in usable:
        schedules = [schedule for _, schedule in ranked(product, target, algorithm, 6 * share)]
        first, rest = schedules[: share // 3], schedules[share // 3 :]
        found += first + rng.sample(rest, min(share - len(first), len(rest)))
    return list(dict.fromkeys(found))


def compiled(address, layer, count, part, parts):
    """In a worker process: one part of a layer's candidates, each with its partition."""
    device = open_device(address)
    step = step_of(layer, device.target)
    schedules = candidates(step, device.target, count)[part::parts]
    lowered = (lower(step.graph, device.target, lambda *_, s=schedule: s) for schedule in schedules)
    return [(s, assemble(each, device, NoCache())) for s, each in zip(schedules, lowered, strict=True)]


def microseconds(partition, device, inputs):
    executable = GpuExecutable(Loaded(partition, device))
    stopwatch = executable.stopwatch(inputs)
    seconds = statistics.median(stopwatch() for _ in range(3))
    executable.close()
    return 1e6 * seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device")
    parser.add_argument("--candidates", type=int, default=36, help="schedules to time for each layer")
    parser.add_argument("--save", help="append every timing to this file, as lines of JSON")
    arguments = parser.parse_args()
    device, losses, parts = open_device(arguments.device), [], 2
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = [
            [pool.submit(compiled, device.address, layer, arguments.candidates, part, parts) for part in range(parts)]
            for layer in LAYERS
        ]
        for layer in LAYERS:
            built = [each for job in jobs.pop(0) for each in job.result()]
            inputs = [random_array(np.random.default_rng(0), x.stored, x.type.shape) for x in built[0][1].inputs]
            times = {schedule: microseconds(partition, device, inputs) for schedule, partition in built}
            default, best = next(iter(times.values())), min(times, key=times.get)
            losses.append(default / times[best])
            print(*layer, f": default {default:.1f} us, best {times[best]:.1f} us:", *asdict(best).values(), flush=True)
            if arguments.save:
                with open(arguments.save, "a") as file:
                    print(json.dumps([layer, [(asdict(s), time) for s, time in times.items()]]), file=file)
    print(f"The default takes {statistics.geometric_mean(losses):.2f}x the best time, and at worst {max(losses):.2f}x")


if __name__ == "__main__":
    main()
