"""A kernel's source, cached by all that went into it: writing it takes far longer than loading its machine code."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from strop.artifact.schedule import Schedule
from strop.backends.gpu.families.family import GENERATOR, Family
from strop.backends.gpu.render.frame import FAULTS, Draft, Source
from strop.ir.graph import Value
from strop.plan.reuse import Identity, Reference, reference, referent


def source_of(
    run: Sequence[Family[Any]], schedule: Schedule | None, packed: Sequence[Value], emit: Callable[[], Draft]
) -> Source:
    """The kernel that `emit` writes for one launch. Its `packed` weights stay out of the cache."""
    first = run[0]
    identity = first.identity if len(run) == 1 else Identity(GENERATOR, [family.group for family in run])
    known = [*identity.values, *packed, FAULTS]

    def stored() -> tuple[Source, list[Reference], list[Reference]]:
        draft = emit()
        tensors, constants = ([reference(v, known) for v in vs] for vs in (draft.source.arguments, draft.constants))
        return replace(draft.source, arguments=()), tensors, constants

    circumstances = ([family.circumstances for family in run], schedule)
    source, *references = identity.recall(first.cache, circumstances, stored)
    tensors, constants = (tuple(referent(each, known) for each in listed) for listed in references)
    return Draft(replace(source, arguments=tensors), constants).finished()
