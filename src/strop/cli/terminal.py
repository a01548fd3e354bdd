"""Log lines on the terminal. Names come from models, so they must not move the cursor or break a line."""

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
