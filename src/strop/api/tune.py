"""`strop.tune`: tunes a model ahead of any session."""

import math
import numbers
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace

from strop.api.auto import Contender, contenders, fastest, fingerprint
from strop.api.inputs import Inputs, Shapes, checked_inputs, checked_shapes, implied_shapes
from strop.api.remote import connected
from strop.compiler.binding import bound_region
from strop.compiler.cache import lasting_cache
from strop.compiler.counts import split_for
from strop.compiler.placement import AUTO, backend_names, checked_options, create_backends
from strop.errors import Error, refusing_exhaustion
from strop.files import FilePath
from strop.importers import ModelSource, load_model
from strop.ir.model import Model
from strop.ir.types import Array, TensorType
from strop.passes import simplify
from strop.plan.backend import Backend
from strop.plan.deadline import Deadline, OutOfTime
from strop.plan.program import compile_program
from strop.remote.link import Command, LinkDropped
from strop.remote.runner import HERE, Runner
from strop.runtime.cpus import usable_cpus
from strop.tuning.entries import Timing, Tuning
from strop.tuning.file import editing, read_tuning, update_tuning
from strop.tuning.levels import level_named
from strop.tuning.race import block_stopwatch, take_turns
from strop.tuning.report import Placement, Progress, Report
from strop.tuning.samples import tolerance, with_samples
from strop.tuning.timers import outputs_of
from strop.tuning.trial import CandidateCache
from strop.tuning.tuner import Tuner, TuningJob
from strop.tuning.workload import Build, SampledRegion

WORTH_TUNING = 1.6
"""With "auto", a backend that starts this many times slower than the fastest is not tuned."""

PLACEMENT_ROUNDS = 9
PLACEMENT_SECONDS = 2.0


@refusing_exhaustion
def tune(
    model: ModelSource,
    path: FilePath,
    level: str | int = "normal",
    backends: str | Sequence[str] | None = None,
    *,
    threads: int | None = None,
    device: str | None = None,
    fp16: bool = False,
    fast_math: bool = False,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    budget: float | None = None,
    progress: Callable[[Progress], None] | None = None,
    cache: bool | FilePath = True,
    plugins: FilePath | None = None,
    remote: Command | None = None,
) -> Report:
    """Find the fastest kernels for `model` on this machine, and add them to the tuning file at `path`.

    `budget` bounds the call, in seconds. `inputs` are as for `Session.run`; random ones are used otherwise.
    The file is saved after every kernel, and a later call goes on from there.
    With `remote`, a command such as "ssh pi@board python3", kernels are compiled here and measured on that board.
    """
    began, effort, names = time.monotonic(), level_named(level), backend_names(backends)
    if budget is not None and not (isinstance(budget, numbers.Real) and budget > 0):
        raise Error(f"the tuning budget is a number of seconds above 0, not {budget!r}")
    candidates, compiling = CandidateCache(lasting_cache(cache)), Deadline()
    options = replace(checked_options(threads, device, fp16, fast_math), cache=candidates, deadline=compiling)
    read_tuning(path, missing_ok=effort.number > 0)
    loaded = load_model(model)
    loaded.check()
    if inputs is not None:
        arrays = checked_inputs(loaded.inputs, inputs)
        types = [TensorType.of(array) for array in arrays]
    else:
        shapes = loaded.default_shapes if shapes is None else shapes
        sizes = implied_shapes(loaded.inputs) if shapes is None else checked_shapes(loaded.inputs, shapes)
        types = [TensorType(info.dtype, shape) for info, shape in zip(loaded.inputs, sizes, strict=True)]
        if loaded.static_inputs:
            name = loaded.inputs[loaded.static_inputs[0]].name
            raise Error(f"the values of input {name!r} decide the model's shapes; give real ones with inputs= or -d")
    with nullcontext() if remote is None else connected(remote, names, options) as board:
        runner, options = (board.runner, board.options) if board else (HERE, options)
        choices = contenders(fingerprint(loaded, [t.shape for t in types]), options) if names == AUTO else []
        first = choices[0].backends if choices else create_backends(names, options, plugins)
        tuning = update_tuning(path, Tuning()) if effort.number else read_tuning(path)
        deadline = compiling.at = began + (budget or math.inf)
        job = TuningJob(
            path,
            tuning,
            effort,
            candidates,
            compiling,
            runner,
            tolerance(options),
            deadline,
            progress or (lambda _: None),
        )
        report = Report(str(path), effort.name)
        try:
            if inputs is None:
                regions = with_samples(types, lambda samples: _regions(loaded, samples, first, runner))[1]
            else:
                regions = _regions(loaded, arrays, first, runner)
            if choices:
                _tune_and_place(job, regions, choices, report)
            else:
                report = Tuner(job, regions, first, options.threads or usable_cpus()).run()
        except OutOfTime:
            report.finished = False
        except LinkDropped as error:
            raise LinkDropped(f"{error}; what was measured is kept in {path}, and the same command resumes") from None
    report.board = str(board or "")
    report.seconds = time.monotonic() - began
    return report


def _regions(model: Model, inputs: list[Array], backends: Sequence[Backend], runner: Runner) -> list[SampledRegion]:
    """Runs as much of the model as it takes to know every shape, and that its integer inputs are valid indices."""
    regions, arrays = [], [*inputs, *model.state]
    rest: Model | None = split_for(model, backends)
    while rest is not None:
        region = bound_region(rest, arrays)
        regions.append(SampledRegion(simplify(region.graph), arrays))
        rest = region.rest
        if rest is not None or any(array.dtype.kind in "iu" and array.itemsize > 1 for array in arrays):
            with closing(compile_program(regions[-1].graph, backends)) as program:
                arrays = runner.call(outputs_of, program, arrays)
    return regions


def _tune_and_place(
    job: TuningJob, regions: Sequence[SampledRegion], choices: Sequence[Contender], report: Report
) -> None:
    """Time every contender, tune those with a chance, and time them again. Each timing is saved at once."""
    known = job.tuning.placements
    if job.level.number and not all(each.place in known for each in choices):
        job.progress(Progress(0, 1, "timing each backend"))
        _place(job, regions, choices, level=0)
    ranked = sorted((each for each in choices if each.place in known), key=lambda each: known[each.place].time_us)
    hopeful = [each for each in ranked if known[each.place].time_us < WORTH_TUNING * known[ranked[0].place].time_us][:3]
    until = job.deadline - min(0.5 * len(choices), (job.deadline - time.monotonic()) / 4)
    reports = {}
    for position, each in enumerate(hopeful):

        def tell(news: Progress, position: int = position) -> None:
            job.progress(news._replace(done=(position + news.done) / len(hopeful)))

        now = time.monotonic()
        part = replace(job, deadline=now + (until - now) / (len(hopeful) - position), progress=tell)
        reports[each.place] = Tuner(part, regions, each.backends, each.place.threads).run()
    report.candidates = sum(each.candidates for each in reports.values())
    report.discarded = sum(each.discarded for each in reports.values())
    finished = all(each.finished for each in reports.values())
    try:
        if report.candidates or any(known[each.place].level < job.level.number for each in ranked):
            _place(job, regions, choices, job.level.number if finished else 0)
        report.finished = finished
    finally:
        if best := fastest(choices, job.tuning):
            chosen = reports.get(best.place, report)
            report.kernels, report.improved, report.speedup = chosen.kernels, chosen.improved, chosen.speedup
            report.placements = tuple(
                Placement(*each.place[2:], known[each.place].time_us / 1e6)
                for each in sorted(ranked, key=lambda each: (each is not best, known[each.place].time_us))
            )


def _place(job: TuningJob, regions: Sequence[SampledRegion], choices: Sequence[Contender], level: int) -> None:
    """If time runs out while compiling, those that are ready are still timed."""
    schedules = {key: entry.schedule for key, entry in job.tuning.entries.items()}
    job.compiling.at = job.deadline - min(PLACEMENT_SECONDS, (job.deadline - time.monotonic()) / 5)
    with ExitStack() as stack:
        stopwatches = {}
        with suppress(OutOfTime):
            for each in choices:
                build = stack.enter_context(closing(Build(regions, each.backends, schedules)))
                stopwatches[each.place] = block_stopwatch(build.run)
        times = take_turns(stopwatches, 1, job.deadline)
        more = take_turns(stopwatches, PLACEMENT_ROUNDS - 1, min(job.deadline, time.monotonic() + PLACEMENT_SECONDS))
    found = {
        place: Timing(level, round(statistics.median(samples + more[place]) * 1e6, 2))
        for place, samples in times.items()
        if samples
    }
    # Only times taken side by side are comparable, so a part never replaces an earlier whole.
    if len(found) == len(choices) or not any(each.place in job.tuning.placements for each in choices):
        with editing(job.path) as stored:
            stored.placements.update(found)
        job.tuning.placements.update(found)
    if len(found) < len(choices):
        raise OutOfTime
