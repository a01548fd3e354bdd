"""Plans device memory as slots: whole buffers that tensors use in turn.

Views of one large buffer would waste less, but they triple the cost of a launch on NVIDIA's OpenCL driver, and one
allocation may be capped. A slot also needs no new plan when sizes change.
"""

from collections.abc import Mapping, Sequence

from strop.ir.graph import Value


def plan_slots(sizes: Mapping[Value, int], touched: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """The tensors of each slot. One lives from the first step that touches it to the last; the largest choose first."""
    lives: dict[Value, range] = {}
    for step, tensors in enumerate(touched):
        for tensor in filter(sizes.__contains__, tensors):
            lives[tensor] = range(lives[tensor].start if tensor in lives else step, step + 1)
    slots: list[tuple[list[Value], set[int]]] = []
    for tensor in sorted(lives, key=lambda tensor: -sizes[tensor]):
        if not (free := [slot for slot in slots if slot[1].isdisjoint(lives[tensor])]):
            slots.append(([], set()))
        members, busy = (free or slots)[-1]
        members.append(tensor)
        busy.update(lives[tensor])
    return [members for members, _ in slots]
