"""Cached networks: what one session has compiled, in a file that spares another session the work."""

import logging
from pathlib import Path

from strop.artifact.compiled import CompiledModel
from strop.artifact.container import MAGIC, Damaged
from strop.errors import Error
from strop.files import FilePath, checked_path, writing
from strop.runtime.files import NotCompiled, read_compiled

_FIRST_MAGIC = b"STROPKC"
"""That of the first release, whose cached networks hold kernels that only its own compiler can use."""

logger = logging.getLogger(__name__)


def read_cached_network(path: FilePath) -> CompiledModel | None:
    """A damaged or outdated file gives a warning and None."""
    try:
        compiled = read_compiled(path, "the cached network")
    except Damaged as error:
        reason = str(error)
    except NotCompiled:
        _check_is_cached_network(Path(path))
        reason = "it was saved by an earlier release; save it again"
    else:
        if compiled.origin:
            return compiled
        raise Error(
            f"{path} is a compiled file, not a cached network; open it with strop.load, or give it to --compiled"
        )
    logger.warning("the cached network %s is not used, since %s", path, reason)
    return None


def write_cached_network(path: FilePath, compiled: CompiledModel) -> None:
    """Replaces only an empty file or an earlier one of its kind, so that a mistyped path costs nothing."""
    if (file := checked_path(path, "a cached network")).exists():
        _check_is_cached_network(file)
    with writing(path, "the cached network") as stream:
        compiled.write(stream)


def _check_is_cached_network(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(_FIRST_MAGIC))
        if _FIRST_MAGIC.startswith(start) or MAGIC.startswith(start):
            return
    raise Error(f"{path} is not a cached network of Strop's; save one under a new name")
