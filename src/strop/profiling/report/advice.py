"""Advice on how to make a model faster. Each rule gives some only if the profile's figures call for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from strop.profiling.report.profile import Profile, StepCost
from strop.profiling.report.words import counted, duration, percent, some

_NOTABLE, _LARGE = 0.03, 0.25
"""Shares of a run."""
_FAR_FROM_PEAK, _NEAR_PEAK = 0.15, 0.5
_UNSTEADY = 1.5


def advice(profile: Profile) -> list[str]:
    """The advice that bears on most of the run comes first."""
    rules = (_unsteady, _fallbacks, _reference, _untuned, _outside, _slow_steps, _at_the_float_peak)
    found = sorted((item for rule in rules for item in rule(profile)), key=lambda item: -item[0])
    return [text for _, text in found] or ["Nothing stands out: no fallback, transfer or untuned step costs much."]


def _named(steps: Sequence[StepCost]) -> str:
    costliest = sorted(steps, key=lambda step: -step.seconds)
    return some(list(dict.fromkeys(step.name for step in costliest)))


def _unsteady(profile: Profile) -> Iterator[tuple[float, str]]:
    if profile.p90_seconds > _UNSTEADY * profile.seconds:
        text = f"One run in ten took over {duration(profile.p90_seconds)}, against a median of "
        yield 2, f"{text}{duration(profile.seconds)}. The machine seems busy: stop other work, or use fewer threads."


def _fallbacks(profile: Profile) -> Iterator[tuple[float, str]]:
    groups = defaultdict(list)
    for step in profile.steps:
        if step.reasons:
            groups[step.backend, step.reasons].append(step)
    for (backend, reasons), steps in groups.items():
        if (share := profile.share_of_run(*steps)) >= _NOTABLE:
            operators = some(list(dict.fromkeys(operator for step in steps for operator in step.operators)))
            yield (
                share,
                f"The fallback to {backend} costs {percent(share)} of the run, in {_named(steps)}. "
                f"The reason: {'; '.join(reasons)}. Replace {operators or 'the step'} in the model, or move it out.",
            )


def _reference(profile: Profile) -> Iterator[tuple[float, str]]:
    share = profile.share_of_run(*(step for step in profile.steps if step.backend == "CpuRef" and not step.reasons))
    if share >= _NOTABLE:
        yield share, f"CpuRef takes {percent(share)} of the run, and is only a reference. Use -c CpuAcc,CpuRef."


def _untuned(profile: Profile) -> Iterator[tuple[float, str]]:
    steps = [step for step in profile.steps if step.tuned is False]
    if (share := profile.share_of_run(*steps)) >= _NOTABLE:
        # Tuning wins back a part of their time, where the other cures win nearly all.
        yield (
            share / 5,
            f"{percent(share)} of the run is in {counted(len(steps), 'untuned step')}: {_named(steps)}. "
            "Run 'strop tune' with the same backends, threads and shapes, and give its file as --tuning-path.",
        )


def _outside(profile: Profile) -> Iterator[tuple[float, str]]:
    if (share := profile.share_outside) < _LARGE:
        return
    amount = f"{percent(share)} of the run ({duration(profile.outside_seconds)})"
    if any(step.backend == "GpuAcc" for step in profile.steps):
        cure = "Keep tensors on the device (DLPack), run larger batches, or compare with -c CpuAcc,CpuRef."
        yield share, f"Transfers and launches {'dominate, at' if share >= 0.5 else 'take'} {amount}. {cure}"
    else:
        yield share, f"The call itself, outside any step, takes {amount}. Give each run a larger batch."


def _slow_steps(profile: Profile) -> Iterator[tuple[float, str]]:
    for step in profile.steps:
        share, rate = profile.share_of_run(step), profile.rate(step)
        generated = step.backend != "CpuRef" and step.tuned is not False
        if generated and share >= _LARGE and rate.share is not None and rate.share < _FAR_FROM_PEAK:
            yield (
                share / 2,
                f"{_named([step])} takes {percent(share)} of the run at {percent(rate.share)} of the peak ({rate}), "
                "and tuning offers no more. It is the layer to shrink or replace.",
            )


def _at_the_float_peak(profile: Profile) -> Iterator[tuple[float, str]]:
    for backend, peak in profile.peaks.items():
        rated = ((step, profile.rate(step)) for step in profile.steps if step.backend == backend)
        share = profile.share_of_run(
            *(s for s, rate in rated if rate.unit == "FLOP" and (rate.share or 0) > _NEAR_PEAK)
        )
        if share >= 0.5 and (gain := peak.integer_ops / peak.float_ops) >= 1.5:
            yield (
                share / 10,
                f"{percent(share)} of the run is float arithmetic at over half of the peak, so a large gain needs "
                f"another model: this device's int8 peak is {gain:.1f} times as high. Try a quantised one.",
            )
