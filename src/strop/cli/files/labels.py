"""Matches a list of labels to a model's classes."""

import csv
import itertools
import logging
import re
from contextlib import suppress

from strop.cli.files import read_text
from strop.cli.files.label_formats import Listing, parse_labels, unquoted
from strop.errors import Error

_BACKGROUND = {"background", "__background__", "_background_", "???", "dummy", "unlabeled"}
_TITLE = re.compile(r"(?:.*[\s_-])?(?:labels|classes|names|categories)\b.*|.{2,}:", re.IGNORECASE)
_COLUMN_TITLE = re.compile(r"(?:class|label|display)?[\s_]?name|label|class|category|#.+|0", re.IGNORECASE)

logger = logging.getLogger(__name__)


class Labels:
    """The names of a model's classes, from a label file or the model's metadata, which `source` names.

    A list may or may not count a background class, so the match depends on how many classes the model has.
    """

    def __init__(self, source: str, listing: Listing) -> None:
        self._source = source
        self._numbered = listing if isinstance(listing, dict) else {}
        self._lines = listing if isinstance(listing, list) else []
        self._written = [line for line in self._lines if line]
        if not (self._numbered or self._written):
            raise Error(f"{source} holds no labels; write one on each line")

    def for_classes(self, count: int) -> dict[int, str] | None:
        """The name of each of `count` classes, or None if there is some other number of labels."""
        if numbered := self._numbered:
            has_spare_background = _is_background(numbered.get(0, "background"))
            if max(numbered) == count and min(numbered) <= 1 and has_spare_background:
                return {index - 1: name for index, name in numbered.items() if index}
            return numbered if max(numbered) == count - 1 else None
        written = self._written
        if len(written) == 1 and count > 1:
            delimiter = next((d for d in ";\t" if d in written[0]), ",")
            with suppress(csv.Error):  # it is no row of names, and so stays one label
                written = next(csv.reader(written, delimiter=delimiter, skipinitialspace=True))
        if (titles := self._title_lines()) and (names := self._fitted(written[titles:], count)):
            return names
        if len(written) == count + 1 and _COLUMN_TITLE.fullmatch(unquoted(written[0])):
            return _named(written[1:])
        for lines in (written, _without_last_blanks(self._lines)):
            if len(lines) == count:
                if _TITLE.fullmatch(unquoted(lines[0])):
                    logger.warning("%s: taking %r as class 0; if it is a title, one is missing", self._source, lines[0])
                return _named(lines)
        return self._fitted(written, count)

    def for_detections(self) -> dict[int, str]:
        """A detector's outputs do not say how many classes it has, and never count the background."""
        if numbered := self._numbered:
            first = min(numbered) + (0 in numbered and _is_background(numbered[0]))
            return {index - first: name for index, name in numbered.items()}
        titles = self._title_lines() or int(bool(_COLUMN_TITLE.fullmatch(unquoted(self._written[0]))))
        if titles:
            logger.warning("%s: taking %r as a title, not as a class", self._source, self._written[0])
        if not (written := self._written[titles:]):
            raise Error(f"{self._source} holds no labels; write one on each line")
        start = [position for position, line in enumerate(self._lines) if line][titles]
        lines = _without_last_blanks(self._lines[start:])
        if lines != written and (lines[::2] != written or any(lines[1::2])):
            above = lines[lines.index("") - 1]
            raise Error(f"{self._source}: the line under {above!r} is blank; remove it, or write ??? for a class")
        return _named(written[1:] if _is_background(written[0]) else written)

    def __str__(self) -> str:
        return f"{self._source} holds {len(self._numbered or self._written)} label(s)"

    def _title_lines(self) -> int:
        """How many of the first lines are a title: one worded as such, or a phrase set off by a blank line."""
        blocks = [list(lines) for filled, lines in itertools.groupby(self._lines, bool) if filled]
        if len(blocks) == 2 and len(blocks[0]) <= 2 < len(blocks[1]) and " " in blocks[0][0]:
            return len(blocks[0]) + bool(_COLUMN_TITLE.fullmatch(unquoted(blocks[1][0])))
        return int(bool(_TITLE.fullmatch(unquoted(self._written[0]))))

    def _fitted(self, names: list[str], count: int) -> dict[int, str] | None:
        """Drops a background class that the model lacks, or adds ImageNet's."""
        if len(names) == count or (len(names) == count + 1 and _is_background(names[0])):
            return _named(names[-count:])
        if (len(names), count) == (1000, 1001) and not _is_background(names[0]):
            logger.warning("%s holds 1000 labels for 1001 classes; taking class 0 as the background", self._source)
            return _named(["background", *names])
        return None


def read_labels(path: str) -> Labels:
    return Labels(path, parse_labels(path, read_text(path)))


def _without_last_blanks(lines: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda line: not line, lines[::-1]))[::-1]


def _named(lines: list[str]) -> dict[int, str]:
    return dict(enumerate(map(unquoted, lines)))


def _is_background(name: str) -> bool:
    return unquoted(name).lower() in _BACKGROUND
