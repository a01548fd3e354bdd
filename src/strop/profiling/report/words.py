"""The wording that the terminal and the page share."""

from collections.abc import Sequence

from strop.profiling.report.profile import Peak, Profile
from strop.profiling.text import shortened

TUNED = {True: "yes", False: "no", None: "-"}


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if abs(seconds) * scale >= 1:
            return f"{seconds * scale:.2f} {unit}"
    return f"{seconds * 1e6:.1f} us"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(shortened(name, 70) for name in names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def summary(profile: Profile) -> str:
    on_gpu = {step.backend for step in profile.steps} == {"GpuAcc"}
    threads = "" if on_gpu else f" with {counted(profile.threads, 'thread')}"
    return (
        f"{duration(profile.seconds)} a run on {', '.join(profile.backends)}{threads} "
        f"(median of {profile.runs}; fastest {duration(profile.fastest_seconds)}), "
        f"in {counted(len(profile.steps), 'step')} and {duration(profile.outside_seconds)} outside them"
    )


def peak_line(profile: Profile, peak: Peak) -> str:
    backend = " and ".join(name for name, other in profile.peaks.items() if other == peak)
    return (
        f"Peak for {backend}: {peak.float_ops / 1e9:.0f} GFLOP/s float, {peak.integer_ops / 1e9:.0f} GOP/s int8, "
        f"{peak.memory_bandwidth / 1e9:.0f} GB/s from memory ({peak.device})"
    )
