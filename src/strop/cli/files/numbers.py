"""Tensors as text: flat values in row-major order."""

import re

import numpy as np

from strop.cli.files import read_text
from strop.errors import Error
from strop.ir.types import Array

# What is no value: the header of `-w` or of Excel, comments, and the wrapping of a printed array or tensor.
_HEADER = r"\A[^\n]*?(?:, [A-Za-z]+\d* : |\bsep=.)"
_COMMENT = r"#(?!N/A|[A-Z/0]+[!?]).*"  # but not a spreadsheet's error
_DECORATION = re.compile(rf"{_HEADER}|{_COMMENT}|\b(?:np\.\w+|array|tensor)\(|\bdtype=[\w.]+")
_ACCOUNTING = re.compile(r"\(\s*\d[\d.]*\s*\)|(?:(?<=[;\t])|^)\"?\(\d+,\d+\)\"?(?=[;\t])", re.MULTILINE)
_CELL = re.compile(r"[^\s;:\[\](){}\"']+")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_WORDS = {"true": "1", "false": "0"}


def read_numbers(path: str, expected: int, purpose: str) -> Array:
    """The file's `expected` values, flat: int64 if all are written as integers, and otherwise float64."""
    text = _DECORATION.sub(" ", read_text(path).replace("\N{MINUS SIGN}", "-"))
    if alone := _ACCOUNTING.search(text):
        line = text.count("\n", 0, alone.start()) + 1
        raise Error(f"{path}, line {line}: {alone[0]} may be a negative number; write a minus sign, or no parentheses")
    cells = _CELL.findall(text)
    tokens = [token for cell in cells for token in cell.split(",") if token]
    if len(tokens) > expected == len(cells):
        tokens = _with_decimal_commas(path, text, cells) or tokens
    values = _parsed(path, text, tokens)
    if values.size != expected:
        raise Error(f"{path} holds {values.size} values, but {purpose} takes {expected}")
    return values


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
