"""A profile as lines of plain text."""

import textwrap
from collections.abc import Iterator

from strop.profiling.report.advice import advice
from strop.profiling.report.comparison import verdict
from strop.profiling.report.profile import Profile
from strop.profiling.report.tables import Table, change_table, step_table
from strop.profiling.report.words import peak_line, summary
from strop.profiling.text import printable, shortened

_NARROWEST_NAME = 30


def report_lines(profile: Profile, baseline: Profile | None, top: int | None, width: int | None) -> Iterator[str]:
    """`top` limits the rows of a table. With a `width`, names are shortened and advice is wrapped to fit it."""
    yield printable(f"{profile.model or 'The model'}: {summary(profile)}")
    yield from (printable(peak_line(profile, peak)) for peak in dict.fromkeys(profile.peaks.values()))
    yield ""
    yield from _table_lines(step_table(profile), top, width)
    if baseline:
        yield from ("", printable(verdict(baseline, profile)), "")
        yield from _table_lines(change_table(baseline, profile), top, width)
    yield from ("", "Advice")
    for text in map(printable, advice(profile)):
        if width:
            yield from textwrap.wrap(text, width, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        else:
            yield f"- {text}"


def _table_lines(table: Table, top: int | None, width: int | None) -> Iterator[str]:
    rows = [list(table.headings), *([printable(cell.text) for cell in row] for row in table.rows[:top])]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    numeric = [any(row[i].number is not None for row in table.rows) for i in range(len(sizes))]
    for *cells, name in rows:
        start = "".join(f"{cell:{'>' if numeric[i] else '<'}{sizes[i]}}  " for i, cell in enumerate(cells))
        yield start + (shortened(name, max(width - len(start), _NARROWEST_NAME)) if width else name)
    if hidden := len(table.rows) - len(rows) + 1:
        yield f"... and {hidden} smaller; --top 0 shows all"
