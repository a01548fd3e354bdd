"""A depthwise convolution with the convolution before it (its head) and the 1x1 one after it (its tail)."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from strop.artifact.schedule import Choice, Schedule, Space
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.tiles import AUTO, tile_names
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.conv import default_direct, dense_cycles, dense_phase, unroll_options
from strop.backends.cpu.stages.base import Stage
from strop.backends.cpu.stages.convolution import Convolution
from strop.backends.cpu.stages.dense import Dense, dense_product, float_dot, has_opaque_weights
from strop.backends.cpu.stages.depthwise import Depthwise
from strop.backends.cpu.stages.pipeline import Plan, pipeline
from strop.backends.cpu.stages.winograd import winograd_sizes
from strop.backends.cpu.target import L1_BYTES, L2_BYTES
from strop.ir.graph import Value
from strop.ir.size import ceil_div, typical
from strop.kernel.family import Context
from strop.kernel.fusion import Group


@dataclass(frozen=True)
class BlockSchedule(Schedule):
    """How a block is fused and tiled.

    `fusion` says what runs together, `rows` at a time, without storing the tensors in between.

    "rows": all the layers. "channels": head and depthwise, a slice of the channels at a time.
    "tail": depthwise and tail. "none": nothing.
    `split` says what the threads divide where there is a choice: "rows", "channels" or "auto".
    """

    fusion: str
    rows: int
    head_tile: str
    depthwise_pixels: int
    tail_tile: str
    split: str
    threads: int
    unroll_epilogue: bool


def _feeds_only(first: Convolution, second: Convolution, context: Context[Machine]) -> bool:
    """Whether the first's output need not be stored: only the second's window reads it."""
    value = first.group.output
    uses = sum(second.group.storage.get(v, v) is value for node in second.group.nodes for v in node.inputs)
    direct = second.input is value and value.shape == first.sums.shape and uses == 1
    free = not {first.group, second.group} & context.taken
    return direct and free and value not in context.outputs and context.readers[value] == [second.group]


class BlockFamily(CpuFamily):
    name = "block"

    def __init__(self, head: Convolution | None, middle: Convolution, tail: Convolution | None, machine: Machine):
        self._head, self._middle, self._tail = head, middle, tail
        self._dense = [conv for conv in (head, tail) if conv]
        super().__init__([conv.group for conv in (head, middle, tail) if conv], machine)

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        middle = Convolution.of(group)
        return None if middle and middle.is_depthwise else "it is not a depthwise convolution with constant weights"

    @classmethod
    def claim(cls, group: Group, context: Context[Machine]) -> "BlockFamily":
        middle = Convolution(group)
        before, after = context.makers.get(middle.input), context.readers[group.output]
        head, tail = Convolution.of(before) if before else None, Convolution.of(after[0]) if after else None
        if head and (head.groups > 1 or head.outputs != middle.outputs or winograd_sizes(head, context.settings)):
            head = None
        if head and (not _feeds_only(head, middle, context) or Depthwise(middle, context.settings, 1).intake.margin[1]):
            head = None
        if tail and not (tail.is_pointwise and _feeds_only(middle, tail, context)):
            tail = None
        return cls(head, middle, tail, context.settings)

    @property
    def only_packed(self) -> Collection[Value]:
        return [conv.weights for conv in self._dense if has_opaque_weights(conv, self.machine)]

    @property
    def packing_facts(self) -> list[str]:
        return [float_dot(conv, self.machine) for conv in self._dense]

    @property
    def opaque(self) -> set[Value]:
        return super().opaque - {self._middle.bias_tensor}

    def _tile_names(self, conv: Convolution | None) -> tuple[str, ...]:
        if conv is None:
            return (AUTO,)
        return tile_names(*(dense_product(conv, self.machine, flat) for flat in {False, conv.is_pointwise}), count=4)

    @cached_property
    def cycles(self) -> int:
        dense = sum(dense_cycles(conv, self.machine) for conv in self._dense)
        return dense + self._middle.macs // self.machine.target.lanes

    def space(self) -> Space[BlockSchedule]:
        head, middle, tail, machine = self._head, self._middle, self._tail, self.machine
        height, width = typical(middle.height), typical(middle.width)
        threads, weights = self.default_threads, sum(conv.weights.type.nbytes for conv in self._dense)
        # Threads that divide rows each compute the head for the rows at their seams, and each read all the weights.
        tall = threads == 1 or height >= (7 if head else 3) * threads
        by_rows = width >= 5 and tall and weights <= min(L2_BYTES // 2, 4 * typical(middle.sums.type.nbytes))
        fusions = ["rows"] * (len(self.groups) > 1) + ["channels"] * bool(head) + ["tail"] * bool(head and tail)
        fusions.append("none")
        fusion = fusions[0] if by_rows else "channels" if head and typical(head.width) >= 5 else "none"
        rows = 1 if weights <= L1_BYTES // 2 else 2 if fusion == "rows" else 4
        unroll = unroll_options(machine, middle, *self._dense)
        default = BlockSchedule(fusion, rows, AUTO, 0, AUTO, AUTO, threads, unroll[0])
        most_pixels = machine.target.registers // 2
        pixels = {ceil_div(width, ceil_div(width, n)) for n in (4, 8, 12, 16) if n <= most_pixels}
        options: dict[str, tuple[Choice, ...]] = {
            "fusion": tuple(dict.fromkeys((fusion, *fusions))),
            "rows": tuple(dict.fromkeys((rows, *(n for n in (1, 2, 4, 8, 16) if n < 2 * height)))),
            "unroll_epilogue": unroll,
            "head_tile": self._tile_names(head),
            "tail_tile": self._tile_names(tail),
            "depthwise_pixels": (0, *sorted(pixels, reverse=True)),
            "split": (AUTO, "rows", "channels")[: 3 if machine.threads > 1 else 1],
            "threads": self.thread_options,
        }
        return Space(default, options, self._allows)

    def _allows(self, schedule: BlockSchedule) -> bool:
        padded = Depthwise(self._middle, self.machine, schedule.depthwise_pixels).intake.margin[1]
        all_fused = schedule.fusion == "rows" or (schedule.fusion == "channels" and not self._tail) or not self._dense
        return not (self._head and padded) and (schedule.split == AUTO or not (all_fused or schedule.threads == 1))

    def emit(self, schedule: BlockSchedule) -> list[Phase]:
        head, tail, machine, fusion = self._head, self._tail, self.machine, schedule.fusion
        by_channels = fusion == "none" and typical(self._middle.height) < 2 * schedule.threads
        parts = schedule.threads if by_channels else 1
        stages: list[Stage] = [Depthwise(self._middle, machine, schedule.depthwise_pixels, parts)]
        before, after = [], []
        if head and fusion in ("rows", "channels"):
            stages.insert(0, Dense(head, machine, schedule.head_tile, prefetch=fusion == "channels"))
        elif head:
            before.append(self._alone(head, schedule.head_tile, schedule))
        if tail and fusion in ("rows", "tail"):
            stages.append(Dense(tail, machine, schedule.tail_tile))
        elif tail:
            after.append(self._alone(tail, schedule.tail_tile, schedule))
        sliced = fusion == "channels"
        plan = Plan(schedule.rows, self._middle.outputs if sliced else parts, sliced, schedule.unroll_epilogue)
        return [*before, pipeline(machine, stages, plan), *after]

    def _alone(self, conv: Convolution, tile: str, schedule: BlockSchedule) -> Phase:
        direct = replace(default_direct(conv, self.machine, schedule.threads), tile=tile, split=schedule.split)
        return dense_phase(conv, self.machine, replace(direct, unroll_epilogue=schedule.unroll_epilogue))
