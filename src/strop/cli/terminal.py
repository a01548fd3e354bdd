"""Prints lines and warnings, with the control characters that a model's names may hold escaped."""

import logging
import sys

from strop.profiling.text import printable

__all__ = ["LogLines", "printable", "say"]


def say(*lines: str) -> None:
    """Print lines in one write, so that those of several threads never mix."""
    sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))


class LogLines(logging.Handler):
    """Shows the library's warnings on standard error, as `Warning: text`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"{record.levelname.capitalize()}: {printable(record.getMessage())}\n")
