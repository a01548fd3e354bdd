"""The module's functions for logs, telemetry and libraries."""

import logging
from typing import Any

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def set_default_logger_severity(severity: int) -> None:
    """Set the level of the `strop` logger: 0 is verbose, and 4 is fatal."""
    logging.getLogger("strop").setLevel(_LEVELS[min(max(severity, 0), 4)])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Strop's log has no levels below verbose."""


def disable_telemetry_events() -> None:
    """Strop has no telemetry."""


def enable_telemetry_events() -> None:
    """Strop has no telemetry."""


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """Strop needs neither cuDNN nor cuBLAS, so there is nothing to load."""
