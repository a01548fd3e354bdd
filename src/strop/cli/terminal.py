"""Text for a terminal. Names come from models, so they must not move the cursor or break a line."""

import logging
import sys


def printable(text: str) -> str:
    """`text` with each control character spelled as its escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class LogLines(logging.Handler):
    """Shows the library's warnings on standard error, as `Warning: text`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)

    def emit(self, record: logging.LogRecord) -> None:
        print(f"{record.levelname.capitalize()}: {printable(record.getMessage())}", file=sys.stderr)
