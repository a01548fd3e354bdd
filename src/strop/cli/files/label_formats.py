"""The ways in which people write down a model's classes: lines, tables, JSON, YAML and TensorFlow's label maps."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from strop.errors import Error

Listing = dict[int, str] | list[str]
"""Names by the numbers that the file gives them, or else its lines in order, blank ones too."""

_NUMBER = r"[\"']?(?P<number>\d{1,9})(?:\.0+)?[\"']?"
_NUMBER_FIRST = re.compile(rf"{_NUMBER}[.)]?\s*[\s:,;=|]\s*(?P<name>.+)")
_NUMBER_LAST = re.compile(rf"(?P<name>.+?)\s*[\s:,;=|]\s*{_NUMBER}")
_COMMENT = re.compile(r"(?:#+|//)\s+\w.*|\"?sep=.?\"?|```\w*", re.IGNORECASE)  # a lone "#", or "##ing", is a label
_MOST_TITLE_LINES = 4

# Column titles and keys, the most telling first.
_NUMBER_TITLES = ("index", "id", "class_id", "label_id", "class_index", "idx", "number", "class", "label")
_NAME_TITLES = ("display_name", "name", "class_name", "label_name", "label", "class", "category", "description")
_LIST_KEYS = ("id2label", "label2id", "labels", "names", "classes", "class_names", "categories")


def parse_labels(source: str, text: str) -> Listing:
    """`source` names the text in a refusal."""
    text = "\n".join(line for line in text.split("\n") if not _COMMENT.fullmatch(_trimmed(line)))
    lines = [_trimmed(line) for line in text.split("\n")]
    structured = _from_literal(source, text) or _from_label_map(source, text) or _from_yaml(source, text)
    return structured or _from_table(source, text) or _from_numbered_lines(source, lines) or lines


def unquoted(name: str) -> str:
    name = " ".join(name.split())
    quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"') if quoted else name


def _trimmed(line: str) -> str:
    """Without the separators that a spreadsheet writes for empty cells."""
    return line.strip().strip(",;").strip()


def _from_literal(source: str, text: str) -> Listing | None:
    """JSON, or a list or dict as Python prints it."""
    text = text.strip()
    if not re.match(r"[\[{]\s*[\"'\d\[{]", text):  # "[PAD]" begins a vocabulary
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return _from_value(source, value)
    if '"' in text or "'" in text:
        raise Error(f"{source} begins as JSON, but is not valid JSON; mend it, or write one label on each line")
    return None


def _from_value(source: str, value: Any) -> Listing:
    if isinstance(value, dict):
        if inner := next((value[key] for key in _LIST_KEYS if isinstance(value.get(key), dict | list)), None):
            return _from_value(source, inner)
        if all(type(number) is int for number in value.values()):
            return _by_number(source, ((number, str(name)) for name, number in value.items()))
        if all(map(_is_number, value)):  # Keras gives [WordNet id, name]
            pairs = ((n, name[-1] if name and isinstance(name, list) else name) for n, name in value.items())
            return _by_number(source, ((number, str(name)) for number, name in pairs))
        if all(map(_is_number, value.values())):
            return _by_number(source, ((number, str(name)) for name, number in value.items()))
    elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
        titles = list(value[0])
        rows = [[str(item.get(title, "")) for title in titles] for item in value]
        if listing := _from_rows(source, [str(title) for title in titles], rows):
            return listing
    elif isinstance(value, list) and all(isinstance(item, list) for item in value):
        lines = [" ".join(map(str, item)) for item in value]
        return _from_numbered_lines(source, lines) or lines
    elif isinstance(value, list):
        return list(map(str, value))
    raise Error(f"{source} holds neither a list of names nor names with their numbers; write one label on each line")


def _from_label_map(source: str, text: str) -> Listing | None:
    """TensorFlow's `item { id: 1 name: "person" }`."""
    items = re.findall(r"\bitem\s*:?\s*\{([^{}]*)", text)
    fields = [re.findall(r"(\w+)\s*:\s*(\"[^\"]*\"|'[^']*'|\w+)", item) for item in items]
    return _from_value(source, [{key: unquoted(value) for key, value in f} for f in fields]) if items else None


def _from_yaml(source: str, text: str) -> Listing | None:
    """The `names:` of a YOLO data set."""
    if not (found := re.search(r"^names:[ \t]*(?:#.*)?(\[[^\]]*\]|(?:\n(?:[ \t-].*)?)+)", text, re.MULTILINE)):
        return None
    if (block := re.sub(r"\s#.*", "", found[1])).startswith("["):
        return _from_literal(source, block) or [name.strip() for name in block.strip("[]").split(",")]
    lines = [line.strip().removeprefix("- ") for line in block.split("\n") if line.strip()]
    return _from_numbered_lines(source, lines) or lines


def _from_table(source: str, text: str) -> Listing | None:
    """A table whose header, which may stand under a title, says which column holds the names."""
    lines = [f"{line}\n" for line in text.split("\n") if _trimmed(line)]
    for start in range(min(len(lines), _MOST_TITLE_LINES + 1)):
        for delimiter in (d for d in ",;\t|" if d in lines[start]):
            try:
                header, *rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            except csv.Error as error:
                raise Error(f"{source} is not a table of labels: {error}") from None
            rows = [row for row in rows if row != header and "".join(row).strip(" -:")]
            if len(header) > 1 and (listing := _from_rows(source, header, rows)):
                return listing
    return None


def _from_rows(source: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Listing | None:
    """A title such as `class` may stand over numbers or over names, so the cells decide."""
    titles = [re.sub(r"[\s-]+", "_", title.strip().lower()) for title in header]
    columns = {title: [row[i].strip() if i < len(row) else "" for row in rows] for i, title in enumerate(titles)}
    numeric = [title for title, cells in columns.items() if all(map(_is_number, cells))]
    names = next((columns[title] for title in _NAME_TITLES if title in columns and title not in numeric), None)
    if names is None:
        return None
    if (title := next((title for title in _NUMBER_TITLES if title in numeric), None)) is None:
        for title in set(_NUMBER_TITLES[:-2]) & set(columns):
            if any(map(_is_number, columns[title])):
                cell, name = next(pair for pair in zip(columns[title], names, strict=True) if not _is_number(pair[0]))
                raise Error(f"{source}: the {title} of {name[:40]!r} is {cell[:40]!r}, not a number; mend that row")
        title = next((title for title in numeric if _counts(columns[title])), None)
    return names if title is None else _by_number(source, zip(columns[title], names, strict=True))


def _from_numbered_lines(source: str, lines: Sequence[str]) -> Listing | None:
    """Lines that each begin, or each end, with a number from 0 or 1 upward. Titles may stand above them."""
    lines = [line.strip("{}") for line in lines if line.strip("{}")]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = list(map(pattern.fullmatch, lines))
        titles = next((position for position, match in enumerate(matches) if match), len(lines))
        pairs = [(match["number"], unquoted(match["name"])) for match in matches if match]
        if titles > _MOST_TITLE_LINES or titles + len(pairs) < len(lines) or len(pairs) <= max(titles, 1):
            continue
        numbers = [int(number) for number, _ in pairs]
        if pattern is _NUMBER_FIRST and min(numbers) <= 1 and len(set(numbers)) == len(numbers):
            return _by_number(source, pairs)
        distinct = len({name for _, name in pairs}) == len(pairs)  # in "level 1", "level 2" the number is of the name
        if pattern is _NUMBER_LAST and distinct and _counts([number for number, _ in pairs]):
            return _by_number(source, pairs)
    return None


def _is_number(cell: object) -> bool:
    return re.fullmatch(_NUMBER, str(cell)) is not None


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells hold each number from 0 or 1 upward, once."""
    numbers = sorted(map(_as_int, cells))
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _as_int(cell: object) -> int:
    return int(float(str(cell).strip("\"'")))


def _by_number(source: str, pairs: Iterable[tuple[object, str]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for cell, name in pairs:
        if names.setdefault(number := _as_int(cell), name := " ".join(name.split())) != name:
            raise Error(f"{source} gives the number {number} to both {names[number]!r} and {name!r}; keep one")
    if names and not any(names.values()):
        raise Error(f"{source} holds numbers, but no names; fill them in")
    return names
