"""backends="auto": the backend and thread count on which tuning found a model fastest."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from strop.backends import create_backend
from strop.compiler.placement import DEFAULT_BACKENDS, create_backends
from strop.errors import Unavailable
from strop.ir.model import Model
from strop.ir.types import Shape, TensorType
from strop.plan.backend import Backend, Options
from strop.runtime.cpus import usable_cpus
from strop.tuning.entries import Place, Tuning

WORTH_MORE_HARDWARE = 1.03
"""More threads, or the GPU, must be faster than this to be chosen."""

logger = logging.getLogger(__name__)


class Contender(NamedTuple):
    place: Place
    backends: Sequence[Backend]


def fingerprint(model: Model, shapes: Sequence[Shape]) -> str:
    """A digest of what decides a model's speed: its operators and shapes, without names or weights."""
    types = [TensorType(info.dtype, shape) for info, shape in zip(model.inputs, shapes, strict=True)]
    parts = [*map(str, types), *(layer.operator for layer in model.layers)]
    if not model.static_inputs:
        graph = model.bind([*types, *map(TensorType.of, model.state)], {}).graph
        parts += [f"{node.op.name} {value.type}" for node in graph.nodes for value in node.inputs]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def contenders(model: str, options: Options, with_gpu: bool = True) -> list[Contender]:
    """The ways to run on this machine, the least hardware first. A thread count that the user gave is kept."""
    most = options.threads or usable_cpus()
    counts = [most] if options.threads else [*(1 << n for n in range((most - 1).bit_length())), most]
    on_cpu = {count: create_backends(DEFAULT_BACKENDS, replace(options, threads=count)) for count in counts}
    lists = list(on_cpu.items())
    if with_gpu:
        try:
            lists.append((most, [create_backend("GpuAcc", options), *on_cpu[most]]))
        except Unavailable as error:
            logger.info("auto leaves out GpuAcc: %s", error)
    host = on_cpu[most][0].identity
    return [Contender(Place(model, host, each[0].name, each[0].identity, count), each) for count, each in lists]


def fastest(among: Sequence[Contender], tuning: Tuning) -> Contender | None:
    times = {each.place: tuning.placements[each.place].time_us for each in among if each.place in tuning.placements}
    good_enough = min(times.values(), default=0) * WORTH_MORE_HARDWARE
    return next((each for each in among if each.place in times and times[each.place] <= good_enough), None)


def measured_choice(model: str, options: Options, tuning: Tuning) -> Contender | None:
    """The GPU's driver, which is slow to load, is left alone unless a GPU has beaten this CPU."""
    best = fastest(contenders(model, options, with_gpu=False), tuning)
    if best is not None and any(
        place[:2] == best.place[:2] and place.backend == "GpuAcc" and timing.time_us < tuning.placements[best.place][1]
        for place, timing in tuning.placements.items()
    ):
        return fastest(contenders(model, options), tuning)
    return best
