"""What `strop bench` found, as a table, Markdown or JSON."""

import json
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from strop.cli.bench.footprint import Footprint
from strop.cli.table import table
from strop.cli.terminal import printable
from strop.tuning.race import Ratio

JSON_VERSION = 1
HEADINGS = ("Model", "Pass", "Load ms", "Median ms", "p90 ms", "p99 ms", "Peak MB", "Speedup (95% interval)")


class Measured(NamedTuple):
    """The figures of one configuration of a model: its load time, latency percentiles and peak memory."""

    load_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    peak_memory_mb: float
    runs: int

    @staticmethod
    def of(footprint: Footprint, seconds: Sequence[float]) -> "Measured":
        median, p90, p99 = (round(float(value) * 1e3, 4) for value in np.percentile(seconds, [50, 90, 99]))
        peak = round(footprint.peak_bytes / 1e6, 1)
        return Measured(round(footprint.load_seconds * 1e3, 1), median, p90, p99, peak, len(seconds))

    def cells(self) -> list[str]:
        times = (f"{time:.3f}" for time in (self.median_ms, self.p90_ms, self.p99_ms))
        return [f"{self.load_ms:.0f}", *times, f"{self.peak_memory_mb:.0f}"]


class Result(NamedTuple):
    """One model's row of the results: its untuned and tuned figures, and the speedup between them."""

    model: str
    backends: list[str]
    device: str
    level: str
    tuning_seconds: float
    untuned: Measured
    tuned: Measured
    speedup: Ratio

    @property
    def interval(self) -> tuple[float, float] | None:
        """None after too few runs."""
        return (round(self.speedup.low, 4), round(self.speedup.high, 4)) if math.isfinite(self.speedup.high) else None


def _rows(results: Sequence[Result]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [HEADINGS]
    for result in results:
        interval = "{:.2f} to {:.2f}".format(*result.interval) if result.interval else "too few runs"
        rows.append([printable(result.model), "untuned", *result.untuned.cells(), ""])
        rows.append(["", "tuned", *result.tuned.cells(), f"{result.speedup.median:.2f}x ({interval})"])
    return rows


def _footnotes(results: Sequence[Result], notes: Sequence[str]) -> list[str]:
    devices = dict.fromkeys(f"{', '.join(result.backends)} on {result.device}." for result in results)
    method = f"Tuned at level {results[0].level}. Load is with a warm kernel cache; peak memory is the whole process's."
    return [*devices, method, *notes]


def _table(results: Sequence[Result], notes: Sequence[str]) -> str:
    return "\n".join([*table(_rows(results), "<<>>>>><"), "", *_footnotes(results, notes)])


def _markdown(results: Sequence[Result], notes: Sequence[str]) -> str:
    headings, *rows = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in _rows(results)]
    return "\n".join([headings, "|---|---|--:|--:|--:|--:|--:|---|", *rows, "", *_footnotes(results, notes)])


def _json(results: Sequence[Result], notes: Sequence[str]) -> str:
    records = [
        {
            **result._asdict(),
            "tuning_seconds": round(result.tuning_seconds, 2),
            "untuned": result.untuned._asdict(),
            "tuned": result.tuned._asdict(),
            "speedup": round(result.speedup.median, 4),
            "speedup_interval": result.interval,
        }
        for result in results
    ]
    return json.dumps({"format": "strop-bench", "version": JSON_VERSION, "notes": notes, "results": records}, indent=2)


FORMATS: dict[str, Callable[[Sequence[Result], Sequence[str]], str]] = {
    "table": _table,
    "markdown": _markdown,
    "json": _json,
}
