"""Places tensors in one arena, so that those never alive together share memory."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Key]):
    """`peak_live` is the size of the largest set of tensors alive at once: no plan can be smaller."""

    offsets: dict[Key, int]
    size: int
    peak_live: int


def plan_arena(sizes: Mapping[Key, int], touched: Sequence[Sequence[Key]], alignment: int) -> Arena[Key]:
    """Give each tensor of `sizes` an offset. It lives from the first step that touches it to the last.

    Largest first, each takes the tightest gap among the tensors that it overlaps in time.
    """
    first: dict[Key, int] = {}
    last: dict[Key, int] = {}
    for step, keys in enumerate(touched):
        for key in keys:
            if key in sizes:
                first.setdefault(key, step)
                last[key] = step
    padded = {key: -(-sizes[key] // alignment) * alignment for key in first}
    placed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets: dict[Key, int] = {}
    for key in sorted(first, key=lambda key: -padded[key]):
        life = range(first[key], last[key] + 1)
        gaps, end = [], 0
        for start, stop in sorted({span for step in life for span in placed[step]}):
            if start - end >= padded[key]:
                gaps.append((start - end, end))
            end = max(end, stop)
        offsets[key] = min(gaps)[1] if gaps else end
        for step in life:
            placed[step].append((offsets[key], offsets[key] + padded[key]))
    size = max((offsets[key] + padded[key] for key in offsets), default=0)
    peak = max((sum(stop - start for start, stop in spans) for spans in placed.values()), default=0)
    return Arena(offsets, size, peak)
