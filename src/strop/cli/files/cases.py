"""ExecuteNetwork's test-case CSV: each row is a command line, and each cell one of its words."""

import csv
import re

from strop.cli.files import read_text
from strop.errors import Error

_FIRST_SEPARATOR = re.compile(r"[,;\t]")
_FLAG_AND_VALUE = re.compile(r"(--?[A-Za-z][\w-]*)\s+(.+)")


def read_cases(path: str) -> dict[int, list[str]]:
    """The words of each row, by line number. A row starts with a flag, so its first separator is the file's."""
    cases = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        separator = _FIRST_SEPARATOR.search(line.strip())
        rows = csv.reader(
            [line.strip()], delimiter=separator[0] if separator else ",", escapechar="\\", skipinitialspace=True
        )
        try:
            cells = [cell.strip() for cell in next(rows) if cell.strip()]
        except csv.Error as error:
            raise Error(f"{path}, line {number}: {error}") from None
        if cells and not cells[0].startswith("-"):
            raise Error(f"{path}, line {number} starts with {cells[0][:40]!r}, not a flag; remove titles and headers")
        if cells:
            cases[number] = [word for cell in cells for word in _words(cell)]
    if not cases:
        raise Error(f"{path} holds no test cases; write one command line on each row, such as -m,model.tflite")
    return cases


def _words(cell: str) -> tuple[str, ...]:
    both = _FLAG_AND_VALUE.fullmatch(cell)
    return both.groups() if both else (cell,)
