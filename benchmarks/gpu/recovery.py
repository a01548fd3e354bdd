"""Shows how much of a poor start tuning wins back.

    python -m benchmarks.gpu.recovery MODEL [--device D] [--fp16] [--compute-units N] [--level L] [--budget SECONDS]

The device is described wrongly, as a GPU of another size, so that the untuned schedules suit it badly. The model is
timed with the true description, with the wrong one, and with the wrong one after tuning.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import strop
from benchmarks.gpu.timing import measure, strop_engine
from strop.backends.gpu.devices import open_device
from tests.support.contract import random_array


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="one with fixed shapes")
    parser.add_argument("--device")
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--compute-units", type=int, help="the wrong number; by default 4 for a large device, or 132")
    parser.add_argument("--level", default="normal", help="of tuning; a driver that compiles slowly needs exhaustive")
    parser.add_argument("--budget", type=float, help="the most seconds of tuning")
    arguments = parser.parse_args()
    device = open_device(arguments.device)
    units = arguments.compute_units or (4 if device.target.compute_units > 24 else 132)
    options = {"backends": ["GpuAcc", "CpuRef"], "device": device.address, "fp16": arguments.fp16, "cache": False}
    sessions = {"True description, untuned": strop.Session(arguments.model, **options)}
    device.target = replace(device.target, compute_units=units, is_gpu=True)
    poor = sessions[f"As {units} compute units, untuned"] = strop.Session(arguments.model, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tuning.json"
        print(strop.tune(arguments.model, path, arguments.level, budget=arguments.budget, **options).lines()[0])
        sessions["The same, tuned"] = strop.Session(arguments.model, tuning=path, **options)
    inputs = [random_array(np.random.default_rng(0), each.dtype, each.shape) for each in poor.inputs]
    for name, times in measure({name: strop_engine(each, inputs) for name, each in sessions.items()}).items():
        print(f"{name}: {times.resident:,.0f} us on {device.name}")


if __name__ == "__main__":
    main()
