"""Times GpuAcc beside PyTorch, and on the reference models untuned and tuned. Outputs are checked first.

    python -m benchmarks.gpu [--tables peers int8 reference] [--budget SECONDS] [--tuning FILE]

The peers need an NVIDIA GPU, torch and torchvision. The other tables need STROP_MODELS to name the real models.
"""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

import strop
from benchmarks.gpu.timing import measure, strop_engine
from strop.runtime.gpu.drivers import DRIVERS, survey
from tests.support.contract import FLOAT_TOLERANCE, assert_meets_contract, relative_error

FP16_TOLERANCE = 1e-2
WORKS = (
    # architecture, batch, fp16, and the target on each driver
    ("mobilenet_v2", 1, False, {"cuda": 2.5, "opencl": 1.2}),
    ("mobilenet_v2", 1, True, {"cuda": 1.5}),
    ("resnet50", 1, True, {"cuda": 1.0}),
    ("resnet50", 32, True, {"cuda": 0.6}),
)
REFERENCE = {
    "mobilenet_v1_025_224_f32": ("IC", "parrot.jpg"),
    "mobilenet_v2_224_i8": ("IC_Q", "parrot.jpg"),
    "mobilenet_v2_224_u8": ("IC_Q", "parrot.jpg"),
    "ssd_mobilenet_v1_u8": ("OD", "grace_hopper.bmp"),
    "blazeface_short_f16": ("FD", "grace_hopper.bmp"),
    "movenet_lightning_i8": ("PE", "squat.bmp"),
}


class Bench:
    def __init__(self, arguments, folder):
        self.arguments, self.folder = arguments, folder
        self.tuning = arguments.tuning or folder / "gpu.tuning.json"
        self.sessions = ExitStack()

    def three_passes(self, model, inputs, driver, fp16=False):
        """Tune, then load untuned and tuned. Returns the seconds of tuning and the two engines."""
        keywords = {"backends": ["GpuAcc", "CpuRef"], "device": driver, "fp16": fp16}
        report = strop.tune(
            model, self.tuning, self.arguments.level, budget=self.arguments.budget, inputs=inputs, **keywords
        )
        engines = {}
        for name, tuning in (("untuned", None), ("tuned", self.tuning)):
            session = self.sessions.enter_context(strop.Session(model, tuning=tuning, **keywords))
            engines[name] = strop_engine(session, inputs)
            assert not session.kept_in_float32
        return report.seconds, engines

    def peers(self):
        from benchmarks.gpu import peers

        head("Work", "Driver", "Untuned", "Tuned", "cuDNN", "torch.compile", "Ratio", "Target", "Error", "Peer's error")
        for architecture, batch, fp16, targets in WORKS:
            images = np.random.default_rng(0).standard_normal((batch, *peers.IMAGE), np.float32)
            model, exact = peers.export(architecture, batch, self.folder), peers.exact_outputs(architecture, images)
            rivals = peers.engines(architecture, images, fp16)
            for driver in filter(targets.__contains__, self.arguments.drivers):
                with self.sessions:
                    _, ours = self.three_passes(model, [images], driver, fp16)
                    errors = {name: relative_error(engine.run(), exact) for name, engine in (ours | rivals).items()}
                    assert all(errors[name] <= (FP16_TOLERANCE if fp16 else FLOAT_TOLERANCE) for name in ours), errors
                    times = measure(ours | rivals)
                best = min(rivals, key=lambda name: times[name].resident)
                row(
                    f"{architecture}, batch {batch}, {'fp16' if fp16 else 'float32'}",
                    driver,
                    *map(spelt, times.values()),
                    f"{times[best].resident / times['tuned'].resident:.2f}x",
                    f"{targets[driver]}x",
                    f"{errors['tuned']:.0e}",
                    f"{errors[best]:.0e}",
                )

    def int8(self):
        from benchmarks.gpu import peers

        head("Work", "Driver", "Tuned", "Our float32 MobileNetV2", "Ratio", "Target")
        model, inputs, expected = reference_case("mobilenet_v2_224_i8")
        floats = peers.export("mobilenet_v2", 1, self.folder)
        images = np.random.default_rng(0).standard_normal((1, *peers.IMAGE), np.float32)
        for driver in self.arguments.drivers:
            with self.sessions:
                exact = self.three_passes(model, inputs, driver)[1]["tuned"]
                assert_meets_contract(exact.run(), expected)
                times = measure({"int8": exact, "float": self.three_passes(floats, [images], driver)[1]["tuned"]})
            ratio = times["float"].resident / times["int8"].resident
            row(f"{model.stem}, exact", driver, *map(spelt, times.values()), f"{ratio:.2f}x", "1.0x")

    def reference(self):
        head("Class", "Model", "Driver", "Tuning", "Untuned", "Tuned", "Speed-up", "Error")
        for name, (kind, _) in REFERENCE.items():
            model, inputs, expected = reference_case(name)
            for driver in self.arguments.drivers:
                with self.sessions:
                    seconds, engines = self.three_passes(model, inputs, driver)
                    for engine in engines.values():
                        assert_meets_contract(engine.run(), expected)
                    worst = max(relative_error(engine.run(), expected) for engine in engines.values())
                    times = measure(engines)
                gain = times["untuned"].resident / times["tuned"].resident
                cells = (
                    f"{seconds:.0f} s",
                    *map(spelt, times.values()),
                    f"{gain:.2f}x",
                    f"{worst:.0e}" if worst else "0",
                )
                row(kind, name, driver, *cells)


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
    tables = ["peers", "int8", "reference"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--drivers", nargs="+", choices=list(DRIVERS), help="default: each that has a device")
    parser.add_argument("--level", default="normal", help="the tuning level")
    parser.add_argument("--budget", type=float, help="the most seconds for each tuning")
    parser.add_argument("--tuning", help="a tuning file to keep and to go on from")
    arguments = parser.parse_args()
    arguments.drivers = [driver for driver in arguments.drivers or DRIVERS if survey(driver).devices]
    if not arguments.drivers:
        raise SystemExit("there is no device to time; see `strop devices`")
    for driver in arguments.drivers:
        print(f"{driver}: {survey(driver).devices[0].identity}")
    print("Times are microseconds, device-resident (and NumPy to NumPy). Ratios are of device-resident times.")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for table in arguments.tables:
            getattr(bench, table)()


if __name__ == "__main__":
    main()
