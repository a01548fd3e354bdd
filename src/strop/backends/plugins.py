"""Finds and loads plug-in backends: installed ones by entry point, and loose ones in a folder."""

import functools
import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from strop.errors import Error
from strop.plan.backend import Backend, Options

PROTOCOL_VERSION = 1
ENTRY_POINT_GROUP = "strop.backends"
FILE_PATTERN = "*_backend.py"

Loader: TypeAlias = Callable[[], Any]

logger = logging.getLogger(__name__)


def find_plugins(folder: str | os.PathLike[str] | None) -> dict[str, Loader]:
    """What loads each plug-in's class, by backend name. The folder's come first, and the first of a name wins."""
    found: dict[str, Loader] = {}
    if folder is not None:
        if not Path(folder).is_dir():
            raise Error(f"the plug-in folder {folder} does not exist; check the path")
        for path in sorted(Path(folder).resolve().glob(FILE_PATTERN)):
            if (backend := _class_in(path)) is not None:
                found.setdefault(backend.name, functools.partial(_class_in, path))
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, entry.load)
    return found


def create_plugin(name: str, load: Loader, options: Options) -> Backend:
    try:
        backend_class = load()
    except Exception as error:
        raise Error(f"the plug-in backend {name} does not load ({error!r}); reinstall it") from error
    version = getattr(backend_class, "protocol_version", None)
    if version != PROTOCOL_VERSION:
        raise Error(f"the plug-in backend {name} has protocol_version {version}; this Strop needs {PROTOCOL_VERSION}")
    backend: Backend = backend_class(options)
    if backend.name != name:
        raise Error(f"the plug-in backend {name} calls itself {backend.name}; give its entry point that name")
    return backend


@functools.cache
def _class_in(path: Path) -> Any:
    """The file's BACKEND, or None with a warning: one broken file must not take the folder's others with it."""
    spec = importlib.util.spec_from_file_location(f"strop_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not isinstance(module.BACKEND.name, str):
            raise TypeError("BACKEND.name is not a string")
    except Exception as error:
        logger.warning("skipping the plug-in %s: %r", path, error)
        return None
    return module.BACKEND
