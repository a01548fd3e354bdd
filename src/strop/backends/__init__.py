"""Finds backends by name: built in, or plugged in. Each is imported only when it is asked for."""

import os
from importlib import import_module

from strop.errors import Error
from strop.plan.backend import Backend, Options

BUILT_IN = {
    "CpuAcc": "strop.backends.cpu.backend",
    "GpuAcc": "strop.backends.gpu.backend",
    "CpuRef": "strop.backends.reference.backend",
}


def backend_names(plugins: str | os.PathLike[str] | None = None) -> list[str]:
    """Every name that `create_backend` knows, whether or not that backend can run on this machine."""
    from strop.backends.plugins import find_plugins

    return list(BUILT_IN | find_plugins(plugins))


def create_backend(name: str, options: Options, plugins: str | os.PathLike[str] | None = None) -> Backend:
    """Raises Error for an unknown name, and Unavailable for a backend that cannot run here.

    `plugins` is a folder of plug-in backends, searched besides the installed ones.
    """
    if name in BUILT_IN:
        backend: Backend = getattr(import_module(BUILT_IN[name]), name)(options)
        return backend
    from strop.backends.plugins import create_plugin, find_plugins  # reading entry points takes time

    found = find_plugins(plugins)
    if name not in found:
        raise Error(f"unknown backend {name!r}; choose from {', '.join(BUILT_IN | found)}")
    return create_plugin(name, found[name], options)
