"""Makes the backends that a user asked for."""

import logging
import numbers
import os
from collections.abc import Sequence

from strop.backends import create_backend
from strop.errors import Error, Unavailable
from strop.plan.backend import Backend, Options

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
AUTO = ("auto",)
DRIVERS = ("cpu", "opencl", "cuda")
MAX_THREADS = 1024

logger = logging.getLogger(__name__)


def backend_names(backends: str | Sequence[str] | None) -> tuple[str, ...]:
    """The value of a `backends` keyword, without repeats. A string is a comma list."""
    if backends is None:
        return DEFAULT_BACKENDS
    names = [name.strip() for name in backends.split(",")] if isinstance(backends, str) else backends
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise Error(f"backends is a list of names such as ['CpuAcc', 'CpuRef'], or 'auto', not {backends!r}")
    return tuple(dict.fromkeys(names))


def checked_options(threads: int | None, device: str | None, fp16: bool, fast_math: bool) -> Options:
    """Zero threads, as in Arm NN, leaves the number to the backend."""
    if threads is not None and not (isinstance(threads, numbers.Integral) and 0 <= threads <= MAX_THREADS):
        raise Error(f"threads is a whole number from 1 to {MAX_THREADS}, or 0 to let Strop choose, not {threads!r}")
    if device is not None:
        drivers = [entry.strip().partition(":")[0] for entry in str(device).split(",")]
        if not set(drivers) <= set(DRIVERS):
            raise Error(f"unknown device {device!r}; name one as cuda:0, opencl:0 or cpu:avx2 (see `strop devices`)")
        if len(drivers) > len({driver == "cpu" for driver in drivers}):
            raise Error(f"device {device!r} names two devices for one backend; give at most one CPU and one GPU")
    return Options(int(threads) if threads else None, device, bool(fp16), bool(fast_math))


def create_backends(
    names: Sequence[str], options: Options, plugins: str | os.PathLike[str] | None = None
) -> list[Backend]:
    """The backends that can run here, in order. Each of the others is a warning, or an error if none is left."""
    backends, reasons = [], []
    for name in names:
        try:
            backends.append(create_backend(name, options, plugins))
        except Unavailable as error:
            reasons.append(f"{name} is unavailable: {error}")
    if not backends:
        raise Unavailable("; ".join(reasons))
    for reason in reasons:
        logger.warning("%s. Going on with %s", reason, ", ".join(backend.name for backend in backends))
    return backends
