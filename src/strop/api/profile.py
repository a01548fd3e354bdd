"""`strop.profile`: runs a session, and tells where its time goes."""

import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from strop.api.debug import backends_of
from strop.api.inputs import Inputs, implied_shapes
from strop.api.session import Session, load
from strop.artifact.compiled import CompiledModel
from strop.errors import Error
from strop.ir.types import Array, Shape, TensorType
from strop.plan.backend import Backend
from strop.profiling.report.costs import summarise
from strop.profiling.report.profile import Peak, Profile
from strop.remote.link import Command, running
from strop.runtime.records import Inference
from strop.tuning.samples import with_samples

_WARM_SECONDS, _SECONDS = 0.1, 1.0
_FEWEST_RUNS, _MOST_RUNS = 5, 1000


def profile(
    session: Session,
    inputs: Inputs | None = None,
    *,
    runs: int | None = None,
    peaks: bool = True,
    name: str = "",
    remote: Command | None = None,
) -> Profile:
    """Time each step over `runs` runs, by default as many as fill a second, on `inputs` or on seeded random ones.

    With `peaks`, each device's limits are measured too. Nothing else should use the session meanwhile.
    With `remote`, a command such as "ssh pi@board python3", the session's model is measured on that board.
    """
    if not isinstance(session, Session):
        raise Error(f"profile takes a Session, not {type(session).__name__}; give it strop.Session(model)")
    if runs is not None and not (isinstance(runs, numbers.Integral) and runs > 0):
        raise Error(f"runs is a whole number of 1 or more, not {runs!r}")
    engine = session.engine
    if remote is not None:
        opened, given = session._check_open(), None if inputs is None else session._checked(engine.model, inputs)
        if opened.compiled:
            loading = dict(zip(("threads", "memory_limit", "state"), opened.loading_options, strict=True))
            return profile_compiled(opened.compiled, loading, None, given, runs, name, remote)
        from strop.api.remote import profile_on_board

        return profile_on_board(remote, opened.compiling("").recipe, given, runs, peaks, name)
    state = engine.state
    try:
        arrays = sample_inputs(session) if inputs is None else session._checked(engine.model, inputs)
        inferences = _timed(session, partial(session.run, arrays), runs)
    finally:
        engine.state = state
    steps = session.steps
    used = [
        backend for backend in backends_of(session) if peaks and any(step.backend == backend.name for step in steps)
    ]
    measured = _peaks(used, session.threads) if used else {}
    return summarise(name, session.backends, session.threads, steps, inferences, measured)


def profile_compiled(
    compiled: CompiledModel,
    loading: Mapping[str, Any],
    shapes: Sequence[Shape] | None,
    inputs: Inputs | None,
    runs: int | None,
    name: str,
    remote: Command | None,
) -> Profile:
    """`loading` has the keywords of `strop.load`. Without `inputs`, random ones of these `shapes` are used."""
    with running(remote) as runner:
        session = runner.keep(load, compiled, **loading)
        given = runner.keep(sample_inputs, session, shapes) if inputs is None else inputs
        return runner.call(profile, session, given, runs=runs, name=name)


def sample_inputs(session: Session, shapes: Sequence[Shape] | None = None) -> list[Array]:
    """Seeded random inputs that the session accepts."""
    pairs = zip(session.inputs, implied_shapes(session.inputs) if shapes is None else shapes, strict=True)
    return with_samples([TensorType(info.dtype, shape) for info, shape in pairs], session.run)[0]


def _peaks(backends: Sequence[Backend], threads: int) -> dict[str, Peak]:
    from strop.profiling.report.peaks import backend_peak  # it needs the compiler, which a compiled file does not

    return {backend.name: peak for backend in backends if (peak := backend_peak(backend, threads))}


class _Latest:
    inference: Inference

    def ran(self, inference: Inference) -> None:
        self.inference = inference

    def closed(self) -> None:
        pass


def _timed(session: Session, run: Callable[[], object], runs: int | None) -> list[Inference]:
    """Each inference spans the whole call. State may steer a model to other plans: only the last plan's runs count."""
    latest, inferences = _Latest(), list[Inference]()
    session.engine.watch.attach(latest)
    try:
        run()
        deadline = time.perf_counter() + _WARM_SECONDS
        while time.perf_counter() < deadline:
            run()
        deadline = time.perf_counter() + _SECONDS
        while len(inferences) < (runs or (_MOST_RUNS if time.perf_counter() < deadline else _FEWEST_RUNS)):
            start = time.perf_counter_ns()
            run()
            inferences.append(Inference(start, time.perf_counter_ns(), latest.inference.programs))
    finally:
        session.engine.watch.detach(latest)
    return [each for each in inferences if [run.program for run in each.programs] == session.engine.programs]
