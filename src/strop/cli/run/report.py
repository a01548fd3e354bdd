"""The two forms of `strop run`'s output: ExecuteNetwork's log, or the answer followed by a few notes."""

import argparse

from strop.cli.files.pictures import is_picture
from strop.cli.terminal import say


class Report:
    """Decides which lines are printed, and when. The answer comes first if there are labels or a picture.

    ExecuteNetwork takes neither, so a command line that it accepts always gets its log.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        self.answer_first = bool(args.labels) or any(map(is_picture, args.input_tensor_data or ()))
        self._notes: dict[str, None] = {}

    def log(self, *lines: str) -> None:
        """Lines that only ExecuteNetwork's log has."""
        if not self.answer_first:
            say(*lines)

    def note(self, *lines: str) -> None:
        """Lines of both forms. Where the answer comes first, they wait for `flush`."""
        if self.answer_first:
            self._notes.update(dict.fromkeys(lines))
        else:
            say(*lines)

    def flush(self) -> None:
        say(*self._notes)
        self._notes.clear()


def time_line(name: str, seconds: float) -> str:
    return f"Info: {name}: {seconds * 1e3:.2f} ms"
