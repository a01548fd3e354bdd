"""Makes a Session from Arm NN's backend options, which both its Python API and its TFLite delegate take."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from strop.api.session import Session
from strop.api.tune import tune
from strop.backends import create_backend
from strop.errors import Error, Unavailable
from strop.ir.model import Model
from strop.ir.types import Shape
from strop.plan.backend import Options
from strop.tuning.entries import Tuning
from strop.tuning.file import read_tuning, update_tuning

logger = logging.getLogger(__name__)


@dataclass
class Settings:
    """Arm NN's backend options. `tuned` holds tuning results in memory, in the place of `tuning_file`."""

    threads: int = 0
    fp16: bool = False
    fast_math: bool = False
    tuning_level: int = 0
    tuning_file: str = ""
    tuned: Tuning | None = None
    cached_network: str = ""
    save_cached_network: bool = False
    plugins: str = ""

    def session(self, model: Model, backends: Sequence[str], shapes: Sequence[Shape], **others: Any) -> Session:
        """Tunes first, if asked to. `others` are further keywords of Session."""
        keywords: dict[str, Any] = {"threads": self.threads, "fp16": self.fp16, "fast_math": self.fast_math}
        keywords |= {"backends": backends, "shapes": shapes, "plugins": self.plugins or None}
        if self.save_cached_network and not self.cached_network:
            raise Error("a cached network cannot be saved without a path; give CachedNetworkFilePath")
        with self._tuning_path() as path:
            if self.tuning_level:
                shared = {name: value for name, value in others.items() if name not in ("tuning", "cached_network")}
                tune(model, path, self.tuning_level, **keywords | shared)
            keywords["tuning"] = _readable(path)
            keywords["cached_network"] = None if self.save_cached_network else self.cached_network or None
            session = Session(model, **keywords | others)
        if self.save_cached_network:
            session.save_cached_network(self.cached_network)
        return session

    @contextmanager
    def _tuning_path(self) -> Iterator[str]:
        """Tuning that has no file of the user's goes through a temporary one."""
        if self.tuned is None and (self.tuning_file or not self.tuning_level):
            yield self.tuning_file
            return
        with tempfile.TemporaryDirectory() as folder:
            path, tuned = str(Path(folder, "tuning.json")), self.tuned or Tuning()
            update_tuning(path, tuned)
            yield path
            tuned.merge(read_tuning(path))


def _readable(path: str) -> str | None:
    """As in Arm NN, a tuning file that is only read may be missing or foreign."""
    try:
        return path if path and read_tuning(path) else None
    except Error as error:
        logger.warning("%s. Running untuned", error)
        return None


def is_usable(name: str, plugins: str = "") -> bool:
    """Whether a known backend can run on this machine."""
    try:
        create_backend(name, Options(), plugins or None)
    except Unavailable:
        return False
    return True
