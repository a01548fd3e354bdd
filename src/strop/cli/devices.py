"""`strop devices`: what can run models here, and what is missing for the rest."""

import argparse

from strop.backends.cpu.target import processor_name, runnable_targets
from strop.backends.gpu.devices import identity, survey
from strop.cli.terminal import say
from strop.runtime.cpus import usable_cpus
from strop.runtime.gpu.drivers import DRIVERS
from strop.runtime.gpu.drivers.protocol import Device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Pass a name from the first column to --device. Each backend's first device is its default."


def run(arguments: argparse.Namespace) -> int:
    say("CpuAcc")
    for name in runnable_targets():
        say(f"  {f'cpu:{name}':16}{processor_name()}, {usable_cpus()} usable CPU(s)")
    say("GpuAcc")
    surveys = {driver: survey(driver) for driver in DRIVERS}
    for device in (device for found in surveys.values() for device in found.devices):
        say(f"  {device.address:16}{identity(device)}", f"  {'':16}{_abilities(device)}")
    for driver, found in surveys.items():
        if not found.devices:
            say(f"  {driver:16}unavailable: {found.missing}")
    say("CpuRef", f"  {'':16}NumPy, always available")
    return 0


def _abilities(device: Device) -> str:
    target = device.target
    facts = [
        "GPU" if target.is_gpu else "not a GPU",
        f"{target.compute_units} compute units",
        f"{device.memory_bytes / 2**30:.1f} GiB",
        f"work-groups of up to {target.max_threads}",
    ]
    return ", ".join(facts + ["int8 dot products"] * (target.dot != "plain") + ["tensor cores"] * target.tensor_cores)
