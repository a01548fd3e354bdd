"""`strop.profile`: runs a session, and tells where its time goes."""

import numbers
import time
from collections.abc import Callable
from functools import partial

from strop.api.debug import backends_of
from strop.api.inputs import Inputs, checked_inputs, implied_shapes
from strop.api.session import Session
from strop.errors import Error
from strop.ir.types import TensorType
from strop.profiling.report.costs import summarise
from strop.profiling.report.peaks import backend_peak
from strop.profiling.report.profile import Profile
from strop.runtime.records import Inference
from strop.tuning.samples import with_samples

_WARM_SECONDS, _SECONDS = 0.1, 1.0
_FEWEST_RUNS, _MOST_RUNS = 5, 1000


def profile(
    session: Session, inputs: Inputs | None = None, *, runs: int | None = None, peaks: bool = True, name: str = ""
) -> Profile:
    """Time each step over `runs` runs, by default as many as fill a second, on `inputs` or on seeded random ones.

    With `peaks`, each device's limits are measured too. Nothing else should use the session meanwhile.
    """
    if not isinstance(session, Session):
        raise Error(f"profile takes a Session, not {type(session).__name__}; give it strop.Session(model)")
    if runs is not None and not (isinstance(runs, numbers.Integral) and runs > 0):
        raise Error(f"runs is a whole number of 1 or more, not {runs!r}")
    engine = session.engine
    state = engine.state
    try:
        if inputs is None:
            shapes = implied_shapes(session.inputs)
            types = [TensorType(info.dtype, shape) for info, shape in zip(session.inputs, shapes, strict=True)]
            arrays, _ = with_samples(types, session.run)
        else:
            arrays = checked_inputs(engine.model.inputs, inputs)
        inferences = _timed(session, partial(session.run, arrays), runs)
    finally:
        engine.state = state
    steps = session.steps
    used = [
        backend for backend in backends_of(session) if peaks and any(step.backend == backend.name for step in steps)
    ]
    measured = {backend.name: peak for backend in used if (peak := backend_peak(backend, session.threads))}
    return summarise(name, session.backends, session.threads, steps, inferences, measured)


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
