"""Makes the backends that a user asked for."""

import logging
import numbers
import os
from collections.abc import Mapping, Sequence

from strop.backends import create_backend
from strop.errors import Error, Unavailable
from strop.ir.size import LARGEST_SIZE
from strop.ir.types import TensorInfo
from strop.plan.backend import Backend, Options
from strop.runtime.cpu.host import host_features
from strop.runtime.cpus import checked_threads

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
AUTO = ("auto",)
DRIVERS = ("cpu", "opencl", "cuda")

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
    threads = checked_threads(threads)
    if device is not None:
        drivers = [entry.strip().partition(":")[0] for entry in str(device).split(",")]
        if not set(drivers) <= set(DRIVERS):
            raise Error(f"unknown device {device!r}; name one as cuda:0, opencl:0 or cpu:avx2 (see `strop devices`)")
        if len(drivers) > len({driver == "cpu" for driver in drivers}):
            raise Error(f"device {device!r} names two devices for one backend; give at most one CPU and one GPU")
    return Options(threads, device, bool(fp16), bool(fast_math))


def warn_if_fp16_is_idle(names: Sequence[str], options: Options) -> None:
    """Where the host lacks half precision, this needs no compiler, which a session from the cache never imports."""
    if not options.fp16 or not {*names} <= {*DEFAULT_BACKENDS}:
        return
    if "CpuAcc" in names and (options.system or "fullfp16" in host_features()):
        from strop.backends.cpu.target import has_float16

        if has_float16(options.device_among("cpu"), options.system):
            return
    logger.warning("fp16 has no effect: it needs GpuAcc, or CpuAcc on an Arm core with half-precision arithmetic")


def checked_max_sizes(max_sizes: Mapping[str, int] | None) -> dict[str, int]:
    sizes = {} if max_sizes is None else max_sizes
    if not (isinstance(sizes, Mapping) and all(isinstance(n, numbers.Integral) and n >= 1 for n in sizes.values())):
        raise Error(f"max_sizes gives free dimensions their greatest values, as {{'length': 512}}, not {max_sizes!r}")
    return {name: min(int(size), LARGEST_SIZE) for name, size in sizes.items()}


def check_max_sizes_are_named(max_sizes: Mapping[str, int], inputs: Sequence[TensorInfo]) -> None:
    names = dict.fromkeys(name for info in inputs for name in info.free_dimensions.values())
    if unknown := [name for name in max_sizes if name not in names]:
        known = ", ".join(map(repr, names)) or "none"
        raise Error(f"max_sizes names {unknown[0]!r}, which is not a free dimension; the model has {known}")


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
