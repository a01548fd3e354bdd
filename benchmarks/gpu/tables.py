"""Times GpuAcc beside PyTorch, and on the reference models. Outputs are checked first.

    python -m benchmarks.gpu [--tables peers reference] [--works NAME...] [--budget SECONDS]

The peers need an NVIDIA GPU, torch, torchvision and transformers. The other table needs STROP_MODELS to name the real
models. With a budget, each model is also tuned.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

import strop
from benchmarks.gpu.timing import measure, strop_engine
from strop.backends.gpu.devices import identity, survey
from strop.runtime.gpu.drivers import DRIVERS
from tests.support.contract import FLOAT_TOLERANCE, assert_meets_contract, relative_error

FP16_TOLERANCE = 1e-2
WORKS = (
    # architecture, batch, fp16
    ("mobilenet_v2", 1, False),
    ("mobilenet_v2", 1, True),
    ("resnet50", 1, True),
    ("resnet50", 32, True),
    ("bert", 1, True),
    ("bert", 32, True),
    ("vit", 1, True),
    ("vit", 32, True),
    ("whisper", 1, True),
    ("smollm2", 1, True),
)
REFERENCE = {
    "mobilenet_v1_025_224_f32": ("IC", "parrot.jpg"),
    "mobilenet_v2_224_i8": ("IC_Q", "parrot.jpg"),
    "mobilenet_v2_224_u8": ("IC_Q", "parrot.jpg"),
    "ssd_mobilenet_v1_u8": ("OD", "grace_hopper.bmp"),
    "blazeface_short_f16": ("FD", "grace_hopper.bmp"),
    "movenet_lightning_i8": ("PE", "squat.bmp"),
}


def engines(sessions, model, inputs, driver, fp16, budget):
    """The seconds of a load with no cache, and an engine untuned and, with a budget, tuned."""
    keywords = {"backends": ["GpuAcc", "CpuRef"], "device": driver, "fp16": fp16}
    began = time.perf_counter()
    made = {"untuned": sessions.enter_context(strop.Session(model, cache=False, **keywords))}
    made["untuned"].run(inputs)
    seconds = time.perf_counter() - began
    if budget:
        tuning = Path(sessions.enter_context(tempfile.TemporaryDirectory()), "tuning.json")
        strop.tune(model, tuning, budget=budget, inputs=inputs, **keywords)
        made["tuned"] = sessions.enter_context(strop.Session(model, tuning=tuning, **keywords))
    assert not any(session.kept_in_float32 for session in made.values())
    return seconds, {name: strop_engine(session, inputs) for name, session in made.items()}


def peer_rows(work, arguments, prepared, turn):
    """In a process of its own. All prepare at once, which takes minutes, and then have the machine in turn."""
    architecture, batch, fp16 = work
    with tempfile.TemporaryDirectory() as folder:
        try:
            from benchmarks.gpu import peers

            module, tensors = peers.seeded(architecture, batch)
            peers.export(module, tensors, model := Path(folder, "model.onnx"))
            inputs, exact = [x.cpu().numpy() for x in tensors], peers.exact_outputs(module, tensors)
            rivals = peers.engines(module, tensors, fp16, turn)
        finally:
            prepared.wait()
        # OpenCL has no tensor cores, so it is timed in float32 only.
        for driver in (driver for driver in arguments.drivers if driver == "cuda" or not fp16):
            with turn, ExitStack() as sessions:
                seconds, ours = engines(sessions, model, inputs, driver, fp16, arguments.budget)
                errors = {name: relative_error(engine.run(), exact) for name, engine in (ours | rivals).items()}
                assert all(errors[name] <= (FP16_TOLERANCE if fp16 else FLOAT_TOLERANCE) for name in ours), errors
                times = measure(ours | rivals)
                best = min(rivals, key=lambda name: times[name].resident)
                row(
                    f"{architecture}, batch {batch}, {'fp16' if fp16 else 'float32'}",
                    driver,
                    *map(spelt, times.values()),
                    f"{times[best].resident / times['untuned'].resident:.2f}",
                    f"{seconds:.1f}",
                    f"{errors['untuned']:.0e}",
                    f"{errors[best]:.0e}",
                )


def peers_table(arguments):
    titles = ["Untuned", *["Tuned"] * bool(arguments.budget), "Eager", "torch.compile", "Faster peer / untuned"]
    head("Work", "Driver", *titles, "Cold load, s", "Error", "Peer's error")
    works = [work for work in WORKS if not arguments.works or work[0] in arguments.works]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(works), context) as pool:
        shared = manager.Barrier(len(works)), manager.Lock()
        for job in [pool.submit(peer_rows, work, arguments, *shared) for work in works]:
            job.result()


def reference_table(arguments):
    head("Class", "Model", "Driver", "Untuned", *["Tuned"] * bool(arguments.budget), "Cold load, s", "Error")
    for name, (kind, _) in REFERENCE.items():
        model, inputs, expected = reference_case(name)
        for driver in arguments.drivers:
            with ExitStack() as sessions:
                seconds, ours = engines(sessions, model, inputs, driver, False, arguments.budget)
                for engine in ours.values():
                    assert_meets_contract(engine.run(), expected)
                worst = max(relative_error(engine.run(), expected) for engine in ours.values())
                times = map(spelt, measure(ours).values())
            row(kind, name, driver, *times, f"{seconds:.1f}", f"{worst:.0e}" if worst else "0")


def reference_case(name):
    """A reference model, its photograph as an input, and CpuRef's outputs."""
    if not (folder := os.environ.get("STROP_MODELS")):
        raise SystemExit("set STROP_MODELS to the folder of real models")
    model = Path(folder, f"{name}.tflite")
    with strop.Session(model, ["CpuRef"]) as session, Image.open(Path(folder, "inputs", REFERENCE[name][1])) as photo:
        (info,) = session.inputs
        pixels = np.asarray(photo.convert("RGB").resize(info.shape[2:0:-1]))[None]
        inputs = [(pixels / 127.5 - 1 if info.dtype.kind == "f" else pixels).astype(info.dtype)]
        return model, inputs, session.run(inputs)


def spelt(times):
    return f"{times.resident:,.0f} ({times.numpy:,.0f})"


def head(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    tables = {"peers": peers_table, "reference": reference_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--works", nargs="+", choices=sorted({work[0] for work in WORKS}), help="default: all")
    parser.add_argument("--drivers", nargs="+", choices=list(DRIVERS), help="default: each that has a device")
    parser.add_argument("--budget", type=float, help="tune each model too, for at most so many seconds")
    arguments = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVIDIA's own cache would make a cold load warm
    arguments.drivers = [driver for driver in arguments.drivers or DRIVERS if survey(driver).devices]
    if not arguments.drivers:
        raise SystemExit("there is no device to time; see `strop devices`")
    for driver in arguments.drivers:
        print(f"{driver}: {identity(survey(driver).devices[0])}")
    print("Times are microseconds, device-resident (and NumPy to NumPy). Ratios are of device-resident times.")
    for table in arguments.tables:
        tables[table](arguments)
