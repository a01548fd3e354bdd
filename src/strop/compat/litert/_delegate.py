"""Arm NN's TFLite delegate, whose options choose Strop's backends. No library is loaded."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from strop.compat._errors import ValueRefusal
from strop.compat._settings import Settings
from strop.compiler.placement import DEFAULT_BACKENDS

logger = logging.getLogger(__name__)


def _switch(text: str) -> bool:
    return ("false", "0", "true", "1").index(text.lower()) > 1


_OPTIONS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "number-of-threads": ("threads", int),
    "reduce-fp32-to-fp16": ("fp16", _switch),
    "enable-fast-math": ("fast_math", _switch),
    "gpu-tuning-level": ("tuning_level", int),
    "gpu-tuning-file": ("tuning_file", str),
    "cached-network-filepath": ("cached_network", str),
    "save-cached-network": ("save_cached_network", _switch),
    "dynamic-backends-path": ("plugins", str),
}


class Delegate:
    """The backends and settings that were given to `load_delegate`."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        if "armnn" not in Path(library).name.lower():
            raise ValueRefusal(f"Failed to load delegate from {library}: Strop stands in only for Arm NN's delegate")
        given = {name: str(value) for name, value in (options or {}).items()}
        names = given.pop("backends", "").replace(",", " ").split() or DEFAULT_BACKENDS
        self.backends = [*names, "CpuRef"]  # TFLite itself ran whatever the delegate declined
        self.settings = Settings()
        for name, text in given.items():
            if name in _OPTIONS:
                field, parse = _OPTIONS[name]
                try:
                    setattr(self.settings, field, parse(text))
                except ValueError:
                    raise ValueRefusal(f"Failed to load delegate from {library}: {name} cannot be {text!r}") from None
            elif name != "logging-severity":
                logger.warning("the delegate's option %s has no effect in Strop", name)


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)
