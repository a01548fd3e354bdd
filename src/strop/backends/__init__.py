"""The built-in backends. Each is imported only when it is asked for."""

from importlib import import_module

from strop.errors import Error
from strop.plan.backend import Backend, Options

BUILT_IN = {
    "CpuAcc": "strop.backends.cpu.backend",
    "GpuAcc": "strop.backends.gpu.backend",
    "CpuRef": "strop.backends.reference.backend",
}


def create_backend(name: str, options: Options) -> Backend:
    """Raises Error for an unknown name, and Unavailable for a backend that cannot run here."""
    if name not in BUILT_IN:
        raise Error(f"unknown backend {name!r}; choose from {', '.join(BUILT_IN)}")
    backend: Backend = getattr(import_module(BUILT_IN[name]), name)(options)
    return backend
