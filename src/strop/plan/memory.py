"""Places tensors in one arena, so that those never alive together share memory."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
_ATTEMPTS = 8


@dataclass(frozen=True)
class Arena(Generic[Key]):
    """`peak_live` is the size of the largest set of tensors alive at once: no plan can be smaller."""

    offsets: dict[Key, int]
    size: int
    peak_live: int


def plan_arena(sizes: Mapping[Key, int], touched: Sequence[Sequence[Key]], alignment: int) -> Arena[Key]:
    """Give each tensor of `sizes` an offset. It lives from the first step that touches it to the last.

    Tensors are placed largest first. While that wastes memory, the one that ends highest is moved to the front.
    """
    lives: dict[Key, range] = {}
    for step, keys in enumerate(touched):
        lives.update({key: range(lives[key].start if key in lives else step, step + 1) for key in keys if key in sizes})
    padded = {key: -(-sizes[key] // alignment) * alignment for key in lives}
    order = sorted(lives, key=lambda key: -padded[key])
    plans = [_place(order, padded, lives)]
    while plans[-1].size > 1.05 * plans[-1].peak_live and len(plans) < _ATTEMPTS:
        highest = max(order, key=lambda key: plans[-1].offsets[key] + padded[key])
        order.insert(0, order.pop(order.index(highest)))
        plans.append(_place(order, padded, lives))
    return min(plans, key=lambda plan: plan.size)


def _place(order: Sequence[Key], sizes: Mapping[Key, int], lives: Mapping[Key, range]) -> Arena[Key]:
    """Each tensor takes the tightest gap among those that it overlaps in time."""
    placed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets: dict[Key, int] = {}
    for key in order:
        gaps, end = [], 0
        for start, stop in sorted({span for step in lives[key] for span in placed[step]}):
            if start - end >= sizes[key]:
                gaps.append((start - end, end))
            end = max(end, stop)
        offsets[key] = min(gaps)[1] if gaps else end
        for step in lives[key]:
            placed[step].append((offsets[key], offsets[key] + sizes[key]))
    size = max((offsets[key] + sizes[key] for key in offsets), default=0)
    peak = max((sum(stop - start for start, stop in spans) for spans in placed.values()), default=0)
    return Arena(offsets, size, peak)
