"""Plans memory as whole buffers that tensors use in turn, for drivers on which views of one buffer are slow."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from strop.ir.graph import Value
from strop.plan.memory import Arena, plan_arena


def plan_slots(sizes: Mapping[Value, int], touched: Sequence[Sequence[Value]]) -> Arena[Value]:
    """Tensors with one offset share a slot, and slots do not overlap. The largest tensors choose first."""
    lives: dict[Value, range] = {}
    for step, tensors in enumerate(touched):
        for tensor in filter(sizes.__contains__, tensors):
            lives[tensor] = range(lives[tensor].start if tensor in lives else step, step + 1)
    capacities: list[int] = []
    busy: list[set[int]] = []
    slots = {}
    for tensor in sorted(lives, key=lambda tensor: -sizes[tensor]):
        free = (slot for slot in reversed(range(len(busy))) if busy[slot].isdisjoint(lives[tensor]))
        slots[tensor] = next(free, len(busy))
        if slots[tensor] == len(busy):
            capacities.append(sizes[tensor])
            busy.append(set())
        busy[slots[tensor]].update(lives[tensor])
    starts = [0, *accumulate(capacities)]
    peak_live = plan_arena(sizes, touched, 1).peak_live
    return Arena({tensor: starts[slot] for tensor, slot in slots.items()}, starts[-1], peak_live)
