"""Tensors as text: flat values in row-major order."""

import logging
import math
import re

import numpy as np

from strop.cli.files import read_text
from strop.errors import Error
from strop.ir.types import Array, Shape

# What is no value: the header of `-w` or of Excel, comments, and the wrapping of a printed array or tensor.
_HEADER = r"\A[^\n]*?(?:, [A-Za-z]+\d* : |\bsep=.)"
_COMMENT = r"#(?!N/A|[A-Z/0]+[!?]).*"  # but not a spreadsheet's error
_DECORATION = re.compile(rf"{_HEADER}|{_COMMENT}|\b(?:np\.\w+|array|tensor)\(|\bdtype=[\w.]+")
_ACCOUNTING = re.compile(r"\(\s*\d[\d.]*\s*\)|(?:(?<=[;\t])|^)\"?\(\d+,\d+\)\"?(?=[;\t])", re.MULTILINE)
_CELL = re.compile(r"[^\s;:\[\](){}\"']+")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_GROUPED = re.compile(r'(?<=[";])\d{1,3}[, ]\d{3}\b|^\d{1,3} \d{3}\b(?=\S*[,;])', re.MULTILINE)
_WORDS = {"true": "1", "false": "0"}
_OTHER_KINDS = "save it as UTF-8, or give a picture or a .npy, .npz, .pb or raw .bin file"

logger = logging.getLogger(__name__)


def read_numbers(path: str, shape: Shape, purpose: str) -> Array:
    """The file's values in this shape: int64 if all are written as integers, and otherwise float64."""
    expected = math.prod(shape)
    text = _DECORATION.sub(" ", read_text(path, _OTHER_KINDS).replace("\N{MINUS SIGN}", "-"))
    if alone := _ACCOUNTING.search(text):
        line = text.count("\n", 0, alone.start()) + 1
        raise Error(f"{path}, line {line}: {alone[0]} may be a negative number; write a minus sign, or no parentheses")
    rows, written = _table(path, text, expected), text
    text = "\n".join(_delimiter(text).join(row) for row in rows)
    cells = _CELL.findall(text)
    tokens = [token for cell in cells for token in cell.split(",") if token]
    if len(tokens) > expected == len(cells):
        tokens = _with_decimal_commas(path, text, cells) or tokens
    values = _parsed(path, text, tokens)
    if values.size != expected:
        grouped = _GROUPED.search(written) if values.size > expected else None
        hint = f"; if {grouped[0]!r} is one number, write it without a thousands separator" if grouped else ""
        raise Error(f"{path} holds {values.size} values, but {purpose} takes {expected}{hint}")
    widths, sizes = [len(row) for row in rows if any(row)], [size for size in shape if size != 1]
    if len(sizes) == 2 and sizes[0] != sizes[1] and widths == [sizes[0]] * sizes[1]:
        logger.warning("%s has %d rows of %d, unlike %s; it is read row by row", path, *sizes[::-1], purpose)
    return values.reshape(shape)


def _delimiter(text: str) -> str:
    """A comma may be a decimal one, so the others come first."""
    return ";" if ";" in text else "\t" if "\t" in text and not re.search(r",\s|\s,", text) else ","


def _table(path: str, text: str, expected: int) -> list[list[str]]:
    """The cells of each line. A title, a header and the row numbers that pandas writes are left out."""
    delimiter = _delimiter(text)
    rows = [[cell.strip().strip('"') for cell in line.split(delimiter)] for line in text.split("\n")]
    filled = [row for row in rows if any(row)]
    start = next((position for position, row in enumerate(filled) if not _is_heading(row)), 0)
    if len(filled) > start + 1 and _numbers_the_columns(filled[start], filled[start + 1 :], expected):
        start += 1
    headings, body = filled[:start], filled[start:]
    if headings and not headings[-1][0] and all(row[0] for row in body):  # a first column with no title is an index
        for row in body:
            row[0] = ""
    for row in headings:
        row.clear()
    _refuse_empty_cells(path, rows, delimiter)
    return rows


def _is_heading(row: list[str]) -> bool:
    """Whether each cell holds a word that is no number."""
    words = [[word for part in _CELL.findall(cell) for word in part.split(",") if word] for cell in row if cell]
    return all(any(word[0].isalpha() and not _is_number(word) for word in cell) for cell in words)


def _is_number(word: str) -> bool:
    return word.lower() in ("nan", "inf", "infinity", *_WORDS)


def _numbers_the_columns(first: list[str], rest: list[list[str]], expected: int) -> bool:
    """Whether the first row is pandas' header for columns without names, 0, 1, 2..., and the rest alone fits."""
    titles = first if first[0] else first[1:]
    return titles == list(map(str, range(len(titles)))) and len(titles) * len(rest) == expected


def _refuse_empty_cells(path: str, rows: list[list[str]], delimiter: str) -> None:
    """Empty rows, separators at the end of a row, and columns that are empty in all of several rows are harmless."""
    filled = [(line, row) for line, row in enumerate(rows, 1) if any(row)]
    used = {column for _, row in filled for column, cell in enumerate(row) if cell}
    is_table = len(filled) > 1 or any(not row for row in rows)
    for line, row in filled:
        columns = [column for column, cell in enumerate(row) if cell]
        for column in range(columns[0] if delimiter == "\t" else 0, columns[-1]):  # tabs also indent
            if not row[column] and (column in used or not is_table):
                raise Error(f"{path}, line {line}: cell {column + 1} is empty; write its value, or remove the cell")


def _with_decimal_commas(path: str, text: str, cells: list[str]) -> list[str] | None:
    """For a file whose count is right only if its commas lie inside numbers."""
    split = [cell for cell in cells if "," in cell]
    if all(map(_THOUSANDS.fullmatch, split)):
        raise Error(
            f"{_place(path, text, split[0])}: the comma in {split[0]!r} may mark decimals or thousands; "
            "write decimal points, and no thousands separators"
        )
    if "." in text or not all(map(_DECIMAL_COMMA.fullmatch, split)):
        return None
    return [cell.replace(",", ".") for cell in cells]


def _parsed(path: str, text: str, tokens: list[str]) -> Array:
    try:
        return np.array(tokens, np.int64)
    except (ValueError, OverflowError):
        values = np.empty(len(tokens))
    for position, token in enumerate(tokens):
        try:
            values[position] = float(_WORDS.get(token.lower(), token))
        except ValueError:
            cure = (
                "the array was printed in part; save it whole" if token == "..." else "the file must hold only values"
            )
            raise Error(f"{_place(path, text, token)}: {token[:40]!r} is not a number; {cure}") from None
    return values


def _place(path: str, text: str, token: str) -> str:
    for number, line in enumerate(text.split("\n"), 1):
        if any(token == cell or token in cell.split(",") for cell in _CELL.findall(line)):
            return f"{path}, line {number}"
    return path
