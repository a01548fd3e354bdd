"""Finds devices. Each driver is imported only when it is asked for, and each device is opened once in a process."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from strop.errors import Error, Unavailable
from strop.runtime.gpu.drivers.protocol import Device

DRIVERS = {"cuda": "pip install 'strop[cuda]', or 'strop[cuda12]' for CUDA 12", "opencl": "pip install pyopencl"}
"""In order of preference, each with how to get its Python side."""

_opening = threading.Lock()


@dataclass(frozen=True)
class Survey:
    """One driver's devices, or why it has none."""

    devices: tuple[Device, ...]
    missing: str = ""


def survey(driver: str) -> Survey:
    try:
        with _opening:
            return Survey(import_module(f"{__name__}.{driver}").devices())
    except ImportError as error:
        return Survey((), f"{error.name} cannot be imported; {DRIVERS[driver]}")
    except Unavailable as error:
        return Survey((), str(error))


def open_device(address: str | None, survey: Callable[[str], Survey] = survey) -> Device:
    """The device at `address`, such as "cuda:0" or just "opencl". By default the first GPU, or else any device."""
    wanted, _, number = (address or "").partition(":")
    if number and not (number.isascii() and number.isdigit()):
        raise Error(f"unknown device {address!r}; name one by its number, as in {wanted}:0 (see `strop devices`)")
    reasons = []
    for driver in [wanted] if wanted else DRIVERS:
        found = survey(driver)
        if not found.devices:
            reasons.append(f"{driver}: {found.missing}")
        elif int(number or 0) < len(found.devices):
            return found.devices[int(number or 0)]
        else:
            known = ", ".join(f"{device.address} ({device.name})" for device in found.devices)
            raise Unavailable(f"there is no device {address}; choose from {known}")
    raise Unavailable("; ".join(reversed(reasons)))
