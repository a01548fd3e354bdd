"""Decides which schedule to try next.

A compile costs far more than a timing, and a schedule's fields are coupled, so candidates are picked by Bayesian
optimisation: a Gaussian process predicts each schedule's log time from those that share most of its fields.
"""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Generic

import numpy as np

from strop.artifact.schedule import Choice, S, Schedule, Space
from strop.ir.types import Array

POOL = 1 << 14
"""A larger space is sampled, most densely around its starting points."""

_SPREAD = 0.2  # of log times, between unrelated schedules
_NOISE = 0.025
_WORST = 0.6  # a hopeless candidate must not condemn its neighbours
_CHANGE_COST = 0.035  # a space's defaults are good guesses, and its options come in order of promise
_RANK_COST = 0.02
# Standard deviations of optimism: a short search stays near the default, and a longer one ranges further.
_FIRST_DARING, _DARING_STEP, _MOST_DARING = 0.4, 0.06, 1.6


def digest(schedule: Schedule) -> str:
    return hashlib.sha256(repr(schedule.choices()).encode()).hexdigest()[:6]


class Strategy(Generic[S]):
    """Proposes each schedule of a space at most once: `seeds` in order, then the most promising of the rest.

    Times are relative to that of `start`. Schedules whose digests are in `visited` are left out, unless seeds.
    `effect` is what is known beforehand of changing a field from its default, as a difference of log times.
    """

    def __init__(
        self,
        space: Space[S],
        start: S,
        seeds: Sequence[S],
        visited: Collection[str] = (),
        effect: Callable[[str, Choice, Choice], float] = lambda field, default, value: 0,
    ) -> None:
        self._space, self._visited = space, visited
        default = space.default.choices()
        self._values = {
            name: tuple(dict.fromkeys((default[name], *options))) for name, options in space.options.items()
        }
        known = list(dict.fromkeys(self._point(schedule) for schedule in (start, *seeds)))
        self._points = self._pool(known)
        self._seeds = deque(range(1, len(known)))
        self._likeness = [_likeness(values) for values in self._values.values()]
        cost = _CHANGE_COST * (self._points > 0).sum(1) + _RANK_COST * np.log2(1 + self._points).sum(1)
        for (name, values), indices in zip(self._values.items(), self._points.T, strict=True):
            cost += np.array([effect(name, values[0], value) for value in values])[indices]
        self._mean: Array = cost - cost[0]
        self._variance: Array = np.full(len(self._points), _SPREAD**2)
        self._open = np.ones(len(self._points), bool)
        self._basis: list[Array] = []  # the columns of a Cholesky factor of the covariance, one for each proposal
        self._waiting: deque[tuple[int, float]] = deque()
        self._reserve(0)
        self.tell(1.0)

    def propose(self) -> S | None:
        """The next candidate, or None when the space is exhausted. Several may be asked for before any is timed."""
        daring = min(_FIRST_DARING + _DARING_STEP * (len(self._basis) + len(self._visited)), _MOST_DARING)
        promise = self._mean - daring * np.sqrt(self._variance)
        while self._seeds:
            if (schedule := self._take(self._seeds.popleft(), ())) is not None:
                return schedule
        for position in np.flatnonzero(self._open)[np.argsort(promise[self._open], kind="stable")]:
            if (schedule := self._take(position, self._visited)) is not None:
                return schedule
        return None

    def tell(self, ratio: float) -> None:
        """The relative time of the oldest proposal that has none yet. A failure is infinitely slow."""
        column = self._basis[-len(self._waiting)]
        position, deviation = self._waiting.popleft()
        self._mean += column * ((min(math.log(ratio), _WORST) - self._mean[position]) / deviation)

    def _take(self, position: int, visited: Collection[str]) -> S | None:
        self._open[position] = False
        choices = {
            name: values[i] for (name, values), i in zip(self._values.items(), self._points[position], strict=True)
        }
        schedule = self._space.vary(self._space.default, choices)
        if schedule is None or (visited and digest(schedule) in visited):
            return None
        self._reserve(position)
        return schedule

    def _reserve(self, position: int) -> None:
        """What a timing does to the uncertainty is known before it is taken. This keeps a batch diverse.

        No matrix product is used: BLAS threads spin afterwards, and would disturb the timing that follows.
        """
        covariance = np.full(len(self._points), _SPREAD**2, np.float32)
        for likeness, indices in zip(self._likeness, self._points.T, strict=True):
            covariance *= likeness[indices[position]][indices]
        for column in self._basis:
            covariance -= column * column[position]
        deviation = math.sqrt(self._variance[position] + _NOISE**2)
        self._basis.append(covariance / deviation)
        self._variance = np.maximum(self._variance - self._basis[-1] ** 2, 0)
        self._open[position] = False
        self._waiting.append((position, deviation))

    def _point(self, schedule: S) -> tuple[int, ...]:
        choices = schedule.choices()
        return tuple(values.index(choices[name]) for name, values in self._values.items())

    def _pool(self, known: list[tuple[int, ...]]) -> Array:
        """A row of option numbers for each schedule to consider, `known` first."""
        sizes = [len(values) for values in self._values.values()]
        if math.prod(sizes) <= POOL:
            others = np.indices(sizes).reshape(len(sizes), -1).T
        else:
            random = np.random.default_rng(len(self._visited))
            changed = random.random((POOL, len(sizes))) < random.uniform(0.1, 0.9, (POOL, 1))
            origins = np.array(known)[random.integers(len(known), size=POOL)]
            others = np.where(changed, random.integers(sizes, size=changed.shape), origins)
        points = np.concatenate([known, others])
        rows = np.ascontiguousarray(points).view(f"V{points.itemsize * len(sizes)}")
        return np.asfortranarray(points[np.sort(np.unique(rows, return_index=True)[1])])


def _likeness(values: Sequence[Choice]) -> Array:
    """How alike two schedules are that differ in this field alone. Numbers are more alike the nearer they are."""
    if len(values) > 2 and all(type(value) is int for value in values):
        ranks = np.argsort(np.argsort(values))
        near = 0.5 ** np.abs(ranks[:, None] - ranks)
    else:
        near = np.eye(len(values))
    return np.asarray(0.55 + 0.45 * near, np.float32)
