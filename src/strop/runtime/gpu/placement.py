"""Finds the device that can run a partition which was compiled earlier, perhaps on another machine."""

from dataclasses import replace

from strop.artifact.gpu import GpuPartition, GpuTarget
from strop.errors import Unavailable
from strop.runtime.gpu.drivers import survey
from strop.runtime.gpu.drivers.protocol import BadImage, Device
from strop.runtime.gpu.executable import GpuExecutable
from strop.runtime.gpu.loaded import Loaded

_LIMITS = ("max_threads", "local_bytes", "max_arguments", "image_pixels")


def device_for(partition: GpuPartition) -> Device:
    """The device that it was compiled for, or else another one that suits it. Raises Unavailable."""
    language = partition.target.language
    found = survey(language)
    reasons = [found.missing] * (not found.devices)
    for device in sorted(found.devices, key=lambda device: device.address != partition.address):
        if not (differences := _differences(partition.target, device.target)):
            return device
        reasons.append(f"{device.address} ({device.name}) has {' and '.join(differences)}")
    raise Unavailable(f"it is for another {language} device than this machine has: {'; '.join(reasons)}")


def _differences(wanted: GpuTarget, found: GpuTarget) -> list[str]:
    """Code suits any device that has the features which it was written for, and at least its limits."""
    have = vars(found)
    return [
        f"{name} {have[name]} in place of {value}"
        for name, value in vars(wanted).items()
        if name != "compute_units" and (have[name] < value if name in _LIMITS else have[name] != value)
    ]


def load_partition(partition: GpuPartition) -> GpuExecutable:
    device = device_for(partition)
    try:
        return GpuExecutable(Loaded(partition, device))
    except BadImage:
        if not partition.programs:
            raise
        from_source = tuple(replace(program, built_by="") for program in partition.programs)
        return GpuExecutable(Loaded(replace(partition, programs=from_source), device))
