"""Label files: one class a line, with or without its number."""

import csv
import itertools
import json
import logging
import re

from strop.cli.files import read_text
from strop.errors import Error

_NUMBERED = re.compile(r"\"?(\d{1,9})(?:\.0)?\"?\s*[\s:,;]\s*(.+)")
_BACKGROUND = {"background", "__background__", "_background_", "???", "dummy", "unlabeled"}
_NUMBERS = ("index", "id", "class_id", "number")
_NAMES = ("display_name", "name", "class_name", "label", "class")

logger = logging.getLogger(__name__)


class Labels:
    """A label file. How its lines map to classes may depend on how many classes the model has."""

    def __init__(self, path: str) -> None:
        self._path = path
        text = read_text(path)
        self._lines = (
            _json_lines(text) or _table_lines(text) or [line.strip().strip(",;").strip() for line in text.split("\n")]
        )
        if not any(self._lines):
            raise Error(f"{path} holds no labels; write one on each line")

    def for_classes(self, count: int) -> dict[int, str] | None:
        """The name of each of `count` classes, or None if the file holds some other number of labels."""
        written = [line for line in self._lines if line]
        if numbered := _numbered(written):
            if max(numbered) == count and min(numbered) == 1:
                return {index - 1: name for index, name in numbered.items()}
            return numbered if max(numbered) == count - 1 else None
        if len(written) == 1 and count > 1:
            written = next(csv.reader(written, delimiter=";" if ";" in written[0] else ",", skipinitialspace=True))
        for names in (written, self._without_last_blanks()):
            if len(names) == count:
                return _named(names)
        if len(written) == count + 1 and _is_background(written[0]):
            return _named(written[1:])
        if (len(written), count) == (1000, 1001) and not _is_background(written[0]):
            logger.warning("%s holds 1000 labels for 1001 classes; taking class 0 as ImageNet's background", self._path)
            return _named(["background", *written])
        return None

    def for_detections(self) -> dict[int, str]:
        """A detector's outputs do not say how many classes it has, and never count the background."""
        written = [line for line in self._lines if line]
        if numbered := _numbered(written):
            first = min(numbered) + (0 in numbered and _is_background(numbered[0]))
            return {index - first: name for index, name in numbered.items()}
        lines = list(itertools.dropwhile(lambda line: not line, self._without_last_blanks()))
        if lines != written and (lines[::2] != written or any(lines[1::2])):
            number = self._lines.index("", self._lines.index(written[0])) + 1
            raise Error(f"{self._path}, line {number} is blank; remove it, or write ??? if it stands for a class")
        return _named(written[1:] if _is_background(written[0]) else written)

    def __str__(self) -> str:
        return f"{self._path} holds {sum(map(bool, self._lines))} label(s)"

    def _without_last_blanks(self) -> list[str]:
        return list(itertools.dropwhile(lambda line: not line, self._lines[::-1]))[::-1]


def _json_lines(text: str) -> list[str]:
    """A JSON list of names, or an object of names by number, as lines."""
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if isinstance(names, dict):
        return [f"{index} {name[-1] if name and isinstance(name, list) else name}" for index, name in names.items()]
    return list(map(str, names)) if isinstance(names, list) else []


def _table_lines(text: str) -> list[str]:
    """The names in a table whose header says which column holds them, with their numbers if another holds those."""
    lines = text.strip().split("\n")
    for delimiter in ",;\t":
        header = [cell.strip(' "').lower().replace(" ", "_") for cell in lines[0].split(delimiter)]
        columns = [next((header.index(t) for t in titles if t in header), None) for titles in (_NUMBERS, _NAMES)]
        if len(header) > 1 and columns[1] is not None:
            rows = [row for row in csv.reader(lines[1:], delimiter=delimiter, skipinitialspace=True) if any(row)]
            return [" ".join(row[c].strip() for c in columns if c is not None and c < len(row)) for row in rows]
    return []


def _numbered(lines: list[str]) -> dict[int, str]:
    """The names by number, if every line but a header has its own, and they start from 0 or 1."""
    matches = [_NUMBERED.fullmatch(line.strip("{}")) for line in lines]
    rows = matches if matches[0] else matches[1:]
    names = {int(match[1]): _unquoted(match[2]) for match in rows if match}
    return names if len(names) == len(rows) > 1 and min(names) <= 1 else {}


def _named(lines: list[str]) -> dict[int, str]:
    return dict(enumerate(map(_unquoted, lines)))


def _unquoted(name: str) -> str:
    name = " ".join(name.split())
    quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"') if quoted else name


def _is_background(name: str) -> bool:
    return _unquoted(name).lower() in _BACKGROUND
