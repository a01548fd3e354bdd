"""Formats rows as aligned columns of plain text."""

from collections.abc import Iterable, Sequence

from strop.cli.terminal import printable


def table(rows: Iterable[Sequence[object]], alignment: str) -> list[str]:
    """Indented lines. `alignment` has a `<` or a `>` for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "".join(f"  {cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True)).rstrip()
        for row in cells
    ]
