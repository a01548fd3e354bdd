"""Leaks and cliffs: memory over many runs and loads, growth with a model's depth and size, and the cost of a call.

python -m benchmarks.endurance [runs cycles depth size overhead] [--backend CpuAcc] [--scale 1]

Each measurement has a process of its own. The exit status is 1 if one misses its target.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from onnx import TensorProto, helper, numpy_helper

import strop
from strop.cli.bench.footprint import peak_memory
from strop.cli.bench.latency import sample_inputs

FLAT_MB = 5
"""Growth up to this is the allocator settling."""


def tflite_chain(path, layers, width, rows):
    from tests.support.tflite_writer import ModelWriter  # brings LiteRT, which measured processes must not hold

    model, random = ModelWriter(), np.random.default_rng(0)
    x = model.input((rows, width))
    for _ in range(layers):
        weights = random.standard_normal((width, width), np.float32) * np.float32((2 / width) ** 0.5)
        x = model.op("FULLY_CONNECTED", x, weights, None, shape=(rows, width), fused_activation_function="RELU")
    path.write_bytes(model.finish(x))
    return path


def onnx_chain(path, layers, width, rows):
    random, nodes, constants = np.random.default_rng(0), [], []
    for n in range(layers):
        weights = random.standard_normal((width, width), np.float32) * np.float32((2 / width) ** 0.5)
        constants.append(numpy_helper.from_array(weights, f"w{n}"))
        nodes += [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"y{n}"])]
        nodes += [helper.make_node("Relu", [f"y{n}"], [f"x{n + 1}"])]
    first, last = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, (rows, width)) for n in (0, layers))
    path.write_bytes(
        helper.make_model(helper.make_graph(nodes, "chain", [first], [last], constants)).SerializeToString()
    )
    return path


CHAINS = {"tflite": tflite_chain, "onnx": onnx_chain}


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_mb():
    return psutil.Process().memory_info().rss / 1e6


def growth(action, count):
    """Resident memory after a tenth as many repetitions to warm up, and after all of them."""
    for _ in range(count // 10):
        action()
    before = resident_mb()
    for _ in range(count):
        action()
    return before, resident_mb()


def repeated_runs(path, backends, count):
    session = strop.Session(path, backends)
    inputs = sample_inputs(session)
    return growth(lambda: session.run(inputs), count)


def repeated_loads(path, backends, count):
    def cycle():
        with strop.Session(path, backends) as session:
            sample_inputs(session)

    return growth(cycle, count)


def cold_load(path, backends, warm_up):
    """Seconds to load and run with no kernel cache, and peak memory before and after, imports aside."""
    sample_inputs(strop.Session(warm_up, backends, cache=False))
    before, start = peak_memory(), time.perf_counter()
    sample_inputs(strop.Session(path, backends, cache=False))
    return time.perf_counter() - start, before / 1e6, peak_memory() / 1e6


def call_time(path, backends):
    session = strop.Session(path, backends, threads=1)
    (x,) = sample_inputs(session)
    blocks = []
    for _ in range(50):
        start = time.perf_counter()
        for _ in range(200):
            session.run(x)
        blocks.append((time.perf_counter() - start) / 200)
    return statistics.median(blocks)


def runs(folder, backends, scale):
    count = round(100_000 * scale)
    before, after = alone(repeated_runs, tflite_chain(folder / "small.tflite", 3, 128, 64), backends, count)
    yield f"{count} runs: {before:.1f} to {after:.1f} MB", after - before < FLAT_MB


def cycles(folder, backends, scale):
    count = round(500 * scale)
    for name, write in CHAINS.items():
        before, after = alone(repeated_loads, write(folder / f"small.{name}", 6, 256, 64), backends, count)
        yield f"{count} loads and closes, {name}: {before:.1f} to {after:.1f} MB", after - before < FLAT_MB


def depth(folder, backends, scale):
    for name, write in CHAINS.items():
        costs, warm_up = [], write(folder / f"tiny.{name}", 1, 8, 1)
        counts = [round(200 * scale), round(2000 * scale)]
        for layers in counts:
            seconds, before, after = alone(cold_load, write(folder / f"deep.{name}", layers, 64, 8), backends, warm_up)
            costs.append((seconds, after - before))
        (short_time, short_mb), (long_time, long_mb) = costs
        text = f"{short_time:.2f} to {long_time:.2f} s, {short_mb:.0f} to {long_mb:.0f} MB"
        linear = long_time < 13 * short_time and long_mb < 13 * short_mb + FLAT_MB
        yield f"{counts[0]} to {counts[1]} layers, {name}: {text}", linear


def size(folder, backends, scale):
    for name, write in CHAINS.items():
        path = alone(write, folder / f"large.{name}", max(round(15 * scale), 1), 4096, 1)
        seconds, before, peak = alone(cold_load, path, backends, write(folder / f"tiny.{name}", 1, 8, 1))
        megabytes = path.stat().st_size / 1e6
        path.unlink()
        # At full scale the target counts the interpreter too; a smaller model is charged its share.
        factor = (peak - before * (1 - min(scale, 1))) / megabytes
        yield f"{megabytes:.0f} MB, {name}: loads in {seconds:.1f} s and peaks at {factor:.2f}x its size", factor < 2.5


def overhead(folder, backends, scale):
    for shape, rows in (("fixed", 1), ("free", -1)):
        seconds = alone(call_time, tflite_chain(folder / "tiny.tflite", 1, 8, rows), backends)
        yield f"a run of a tiny model with a {shape} shape: {seconds * 1e6:.1f} us", True


MEASUREMENTS = {function.__name__: function for function in (runs, cycles, depth, size, overhead)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MEASUREMENTS), help=", ".join(MEASUREMENTS))
    parser.add_argument("--backend", default="CpuAcc")
    parser.add_argument("--scale", type=float, default=1, help="a part of the full counts and sizes, for a quick look")
    arguments = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names:
            for line, met in MEASUREMENTS[name](Path(folder), [arguments.backend], arguments.scale):
                print(line if met else f"{line}  MISSED", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
