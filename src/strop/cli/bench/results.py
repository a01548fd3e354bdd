"""What `strop bench` found, as a table, Markdown or JSON."""

import json
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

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
    remote: bool = False

    @property
    def interval(self) -> tuple[float, float] | None:
        """None after too few runs."""
        return (round(self.speedup.low, 4), round(self.speedup.high, 4)) if math.isfinite(self.speedup.high) else None

    @property
    def method(self) -> str:
        load = "from a compiled file" if self.remote else "with a warm kernel cache"
        return f"Tuned at level {self.level}. Load is {load}; peak memory is the whole process's."

    def rows(self) -> list[Sequence[str]]:
        interval = "{:.2f} to {:.2f}".format(*self.interval) if self.interval else "too few runs"
        return [
            [printable(self.model), "untuned", *self.untuned.cells(), ""],
            ["", "tuned", *self.tuned.cells(), f"{self.speedup.median:.2f}x ({interval})"],
        ]

    def record(self) -> dict[str, object]:
        return {
            **self._asdict(),
            "tuning_seconds": round(self.tuning_seconds, 2),
            "untuned": self.untuned._asdict(),
            "tuned": self.tuned._asdict(),
            "speedup": round(self.speedup.median, 4),
            "speedup_interval": self.interval,
        }


class CompiledResult(NamedTuple):
    """The one row of a compiled file."""

    model: str
    backends: list[str]
    device: str
    compiled: Measured

    @property
    def method(self) -> str:
        return "Peak memory is the whole process's."

    def rows(self) -> list[Sequence[str]]:
        return [[printable(self.model), "compiled", *self.compiled.cells(), ""]]

    def record(self) -> dict[str, object]:
        return {**self._asdict(), "compiled": self.compiled._asdict()}


Results: TypeAlias = Sequence[Result | CompiledResult]


def _rows(results: Results) -> list[Sequence[str]]:
    return [HEADINGS, *(row for result in results for row in result.rows())]


def _footnotes(results: Results, notes: Sequence[str]) -> list[str]:
    devices = dict.fromkeys(f"{', '.join(result.backends)} on {result.device}." for result in results)
    return [*devices, results[0].method, *notes]


def _table(results: Results, notes: Sequence[str]) -> str:
    return "\n".join([*table(_rows(results), "<<>>>>><"), "", *_footnotes(results, notes)])


def _markdown(results: Results, notes: Sequence[str]) -> str:
    headings, *rows = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in _rows(results)]
    return "\n".join([headings, "|---|---|--:|--:|--:|--:|--:|---|", *rows, "", *_footnotes(results, notes)])


def _json(results: Results, notes: Sequence[str]) -> str:
    records = [result.record() for result in results]
    return json.dumps({"format": "strop-bench", "version": JSON_VERSION, "notes": notes, "results": records}, indent=2)


FORMATS: dict[str, Callable[[Results, Sequence[str]], str]] = {
    "table": _table,
    "markdown": _markdown,
    "json": _json,
}
