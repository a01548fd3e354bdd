"""Draws the page's timeline and roofline plot as SVG. Each mark has its step's number, which links it to a row."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from strop.profiling.report.markup import Markup, tag
from strop.profiling.report.profile import Peak, Profile, StepCost
from strop.profiling.report.words import duration, percent

_WIDTH, _LEFT, _RIGHT = 1100, 80, 1070
_LANE, _CHARACTER = 40, 7
_TOP, _BOTTOM = 15, 350


def timeline(profile: Profile) -> Markup:
    """The traced run nearest to the median, with a lane for each backend."""
    run = min(profile.traced, key=lambda run: abs(run.seconds - profile.seconds))
    lanes = list(dict.fromkeys(step.backend for step in profile.steps))
    scale, height = (_RIGHT - _LEFT) / run.seconds, _LANE * len(lanes)
    parts = [tag("text", name, x=_LEFT - 8, y=_LANE * i + 24, class_="end") for i, name in enumerate(lanes)]
    for moment in _ticks(run.seconds):
        x = _LEFT + moment * scale
        parts.append(tag("line", x1=x, x2=x, y1=0, y2=height + 4, class_="grid"))
        parts.append(tag("text", duration(moment) if moment else "0", x=x, y=height + 18, class_="middle"))
    for number, (step, (start, end)) in enumerate(zip(profile.steps, run.spans, strict=True), 1):
        x, y, width = _LEFT + start * scale, _LANE * lanes.index(step.backend) + 5, max((end - start) * scale, 1)
        parts.append(_mark("rect", profile, number, x=x, y=y, width=width, height=_LANE - 10))
        if width > _CHARACTER * len(str(number)) + 4:
            parts.append(tag("text", str(number), x=x + width / 2, y=y + 19, class_="middle inside"))
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height + 26}", role="img", aria_label="Timeline of one run")


def _ticks(extent: float) -> list[float]:
    decade = 10.0 ** math.floor(math.log10(extent / 10))
    spacing = next(decade * factor for factor in (1, 2, 5, 10) if extent / (decade * factor) <= 10.5)
    return [spacing * i for i in range(int(extent / spacing) + 1)]


class _Axis(NamedTuple):
    """A logarithmic axis from 10**low to 10**high."""

    low: int
    high: int
    start: float
    end: float

    @staticmethod
    def around(values: Iterable[float], start: float, end: float) -> "_Axis":
        exponents = [math.log10(value) for value in values]
        return _Axis(math.floor(min(exponents) - 0.1), math.ceil(max(exponents) + 0.1), start, end)

    def at(self, value: float) -> float:
        return self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start)

    @property
    def decades(self) -> list[float]:
        return [10.0**exponent for exponent in range(self.low, self.high + 1)]


def plotted(profile: Profile, peak: Peak) -> dict[int, StepCost]:
    """By number, the steps on this device that multiply and accumulate."""
    steps = enumerate(profile.steps, 1)
    return {n: s for n, s in steps if profile.peaks.get(s.backend) == peak and s.operations * s.seconds * s.bytes_moved}


def roofline(profile: Profile, peak: Peak) -> Markup:
    """Each step's rate against its operations for each byte, under the device's limits."""
    steps = plotted(profile, peak)
    points = {n: (step.operations / step.bytes_moved, step.operations / step.seconds) for n, step in steps.items()}
    kinds = {("int8", peak.integer_ops) if step.integer else ("float", peak.float_ops) for step in steps.values()}
    slopes = {
        peak.bandwidth(min(step.bytes_moved for step in steps.values())): "cache",
        peak.memory_bandwidth: "memory",
    }
    top = max(rate for _, rate in kinds)
    across = _Axis.around([*(x for x, _ in points.values()), *(top / rate for rate in slopes)], _LEFT, _RIGHT)
    up = _Axis.around([*(y for _, y in points.values()), top / 5, top], _BOTTOM, _TOP)
    parts = list(_frame(across, up))
    for name, rate in sorted(kinds):
        x, y = max(across.at(rate / max(slopes)), _LEFT), up.at(rate)
        parts.append(tag("line", x1=x, x2=_RIGHT, y1=y, y2=y, class_="roof"))
        parts.append(tag("text", f"{name} peak, {rate / 1e9:.0f} G/s", x=_RIGHT - 6, y=y - 6, class_="end"))
    for rate, name in slopes.items():
        first = max(across.decades[0], up.decades[0] / rate)
        x1, y1, x2, y2 = across.at(first), up.at(first * rate), across.at(top / rate), up.at(top)
        turned = f"translate({x1:.1f} {y1:.1f}) rotate({math.degrees(math.atan2(y2 - y1, x2 - x1)):.1f})"
        parts.append(tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_=f"roof {name}"))
        parts.append(tag("text", f"{name}, {rate / 1e9:.0f} GB/s", x=30, y=-6, transform=turned))
    for number in sorted(steps, key=lambda number: -steps[number].seconds):
        radius = 3 + 20 * math.sqrt(min(profile.share_of_run(steps[number]), 1))
        parts.append(
            _mark("circle", profile, number, cx=across.at(points[number][0]), cy=up.at(points[number][1]), r=radius)
        )
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_BOTTOM + 45}", role="img", aria_label="Roofline plot")


def _frame(across: _Axis, up: _Axis) -> Iterator[Markup]:
    for value in across.decades:
        yield tag("line", x1=across.at(value), x2=across.at(value), y1=_TOP, y2=_BOTTOM, class_="grid")
        yield tag("text", f"{value:g}", x=across.at(value), y=_BOTTOM + 18, class_="middle")
    for value in up.decades:
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=up.at(value), y2=up.at(value), class_="grid")
        yield tag("text", f"{value / 1e9:g}", x=_LEFT - 8, y=up.at(value) + 4, class_="end")
    yield tag("text", "operations for each byte moved", x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 38, class_="middle")
    upright = f"translate(20 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    yield tag("text", "G operations a second", transform=upright, class_="middle")


def _mark(shape: str, profile: Profile, number: int, **geometry: float) -> Markup:
    step = profile.steps[number - 1]
    rate = profile.rate(step)
    facts = (
        f"Step {number}, {step.backend} {step.kernel}: {duration(step.seconds)}, {rate}, {percent(rate.share)} of peak"
    )
    title = tag("title", f"{facts}. {step.name}")
    return tag(shape, title, class_="fallback" if step.reasons else "step", data_step=number, **geometry)
