"""A profile as one HTML page that needs no other file."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from strop.profiling.report import plots
from strop.profiling.report.advice import advice
from strop.profiling.report.comparison import verdict
from strop.profiling.report.markup import Markup, tag
from strop.profiling.report.profile import Profile
from strop.profiling.report.tables import Cell, Table, change_table, step_table
from strop.profiling.report.words import peak_line, summary


def html_page(profile: Profile, baseline: Profile | None = None) -> str:
    """Its policy lets the browser fetch nothing, and run only the page's own script."""
    style, script = (Markup((files(__package__) / f"page.{kind}").read_text("utf-8")) for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", f"Profile of {profile.model or 'a model'}"),
        tag("style", style),
    )
    body = tag("body", *_sections(profile, baseline), tag("script", script))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _sections(profile: Profile, baseline: Profile | None) -> Iterator[Markup]:
    yield tag("h1", profile.model or "Profile")
    yield tag("p", f"{summary(profile)}.")
    yield tag("h2", "Advice")
    yield tag("ul", *(tag("li", text) for text in advice(profile)))
    yield tag("h2", "Timeline")
    yield tag("p", "A typical run. Fallbacks are orange. Point at a step for its figures, or click for its row.")
    yield plots.timeline(profile)
    yield tag("h2", "Roofline")
    if not profile.peaks:
        yield tag("p", "No peak was measured.")
    for peak in dict.fromkeys(profile.peaks.values()):
        yield tag("p", f"{peak_line(profile, peak)}. Measured with {peak.method}.")
        if plots.plotted(profile, peak):
            yield plots.roofline(profile, peak)
        else:
            yield tag("p", "No step there is a convolution or a matrix product, so only bandwidth bounds them.")
    if baseline:
        yield tag("h2", "Comparison")
        yield tag("p", f"{verdict(baseline, profile)}.")
        yield _table(change_table(baseline, profile), "changes")
    yield tag("h2", "Steps")
    yield tag("p", "A step is named after its costliest layer. Click a row for the full names of all its layers.")
    yield _table(step_table(profile), "steps")


def _table(table: Table, name: str) -> Markup:
    headings = (
        tag("th", tag("button", text), class_="number" * any(row[i].number is not None for row in table.rows))
        for i, text in enumerate(table.headings)
    )
    rows = (tag("tr", *map(_cell, row)) for row in table.rows)
    return tag("div", tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *rows), id=name), class_="scroll")


def _cell(cell: Cell) -> Markup:
    if cell.number is None:
        return tag("td", tag("div", cell.text), *[tag("ul", *(tag("li", n) for n in cell.layers))] * bool(cell.layers))
    return tag("td", cell.text, class_="number", data_value=cell.number)
