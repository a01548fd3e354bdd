"""Places tensors in one arena, so that those never alive together share memory."""

import random
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from strop.ir.size import ceil_div

Key = TypeVar("Key", bound=Hashable)
_ATTEMPTS = 24
_EFFORT = 1_000_000
"""Further attempts end at this many steps of tensors' lives in all."""


@dataclass(frozen=True)
class Arena(Generic[Key]):
    """A memory plan. `peak_live` is the size of the largest set of tensors alive at once: no plan can be smaller."""

    offsets: dict[Key, int]
    size: int
    peak_live: int


def plan_arena(sizes: Mapping[Key, int], touched: Sequence[Sequence[Key]], alignment: int) -> Arena[Key]:
    """Give each tensor of `sizes` an offset. It lives from the first step that touches it to the last.

    Tensors are placed largest first. While that wastes memory, those that end too high move up the order.
    """
    lives: dict[Key, range] = {}
    for step, keys in enumerate(touched):
        lives.update({key: range(lives[key].start if key in lives else step, step + 1) for key in keys if key in sizes})
    padded = {key: ceil_div(sizes[key], alignment) * alignment for key in lives}
    priority, plans = {key: float(size) for key, size in padded.items()}, []
    jitter = random.Random(0)  # keeps the attempts from going in circles
    for _ in range(min(_ATTEMPTS, 1 + _EFFORT // (1 + sum(map(len, lives.values()))))):
        plans.append(plan := _place(sorted(lives, key=lambda key: -priority[key]), padded, lives))
        too_high = [key for key in lives if plan.offsets[key] + padded[key] > 1.1 * plan.peak_live]
        if not too_high:
            break
        priority.update({key: 1.4 * priority[key] for key in too_high})
        priority = {key: value * jitter.uniform(0.8, 1.25) for key, value in priority.items()}
    return min(plans, key=lambda plan: plan.size)


def lying_below(arena: Arena[Key], touched: Sequence[Sequence[Key]]) -> dict[Key, list[Key]]:
    """For each tensor, from the lowest up, those that are alive with it and lie below it.

    Stacking each on top of these gives a valid plan for any sizes.
    """
    first: dict[Key, int] = {}
    last: dict[Key, int] = {}
    for step, keys in enumerate(touched):
        for key in filter(arena.offsets.__contains__, keys):
            first.setdefault(key, step)
            last[key] = step
    below: dict[Key, list[Key]] = {key: [] for key in sorted(first, key=arena.offsets.__getitem__)}
    rank, alive = {key: position for position, key in enumerate(below)}, list[Key]()
    for key in first:
        alive = [other for other in alive if last[other] >= first[key]]
        for other in alive:
            lower, upper = sorted((key, other), key=rank.__getitem__)
            below[upper].append(lower)
        alive.append(key)
    return below


def _place(order: Sequence[Key], sizes: Mapping[Key, int], lives: Mapping[Key, range]) -> Arena[Key]:
    """Each tensor takes the tightest gap among those that it overlaps in time."""
    placed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    born: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets: dict[Key, int] = {}
    for key in order:
        gaps, end, life = [], 0, lives[key]
        for start, stop in sorted(placed[life.start] + [span for step in life[1:] for span in born[step]]):
            if start - end >= sizes[key]:
                gaps.append((start - end, end))
            end = max(end, stop)
        offsets[key] = min(gaps)[1] if gaps else end
        span = offsets[key], offsets[key] + sizes[key]
        born[life.start].append(span)
        for step in life:
            placed[step].append(span)
    size = max((offsets[key] + sizes[key] for key in offsets), default=0)
    peak = max((sum(stop - start for start, stop in spans) for spans in placed.values()), default=0)
    return Arena(offsets, size, peak)
