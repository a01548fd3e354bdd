"""One convolution or dense layer, directly or by Winograd's method."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from strop.artifact.schedule import Choice, Schedule, Space
from strop.backends.cpu.codegen.phase import Machine, Phase
from strop.backends.cpu.codegen.tiles import AUTO, tile_names
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.stages.amx_dense import AmxDense, suits_amx
from strop.backends.cpu.stages.convolution import Convolution
from strop.backends.cpu.stages.dense import Dense, dense_product, float_dot, has_opaque_weights
from strop.backends.cpu.stages.pipeline import Plan, pipeline
from strop.backends.cpu.stages.winograd import Winograd, winograd_product, winograd_sizes
from strop.backends.cpu.target import L2_BYTES
from strop.ir.graph import Value
from strop.ir.size import ceil_div, is_open, typical
from strop.kernel.fusion import Group

_STREAMED_BYTES_PER_CYCLE = 10
"""How fast weights come from beyond a core's own caches."""


@dataclass(frozen=True)
class ConvSchedule(Schedule):
    """How a convolution is computed.

    `band_kib` is the activations that go through one panel of weights before the next panel is taken.

    `winograd` is the output tile's size, or 0. `split` says what the threads divide: "rows", "channels" or "auto".
    The `tile` "auto" uses AMX where that suits the layer.
    """

    winograd: int
    tile: str
    band_kib: int
    split: str
    threads: int
    prefetch: bool
    unroll_epilogue: bool = False


def unroll_options(machine: Machine, *convs: Convolution) -> tuple[bool, ...]:
    """Unrolling doubles the compile time, so by default it is for epilogues that run often and after few products.

    Arm's vectors are short, so there it takes fewer outputs to repay that.
    """
    long = [conv for conv in convs if conv.has_long_epilogue]
    most_products, least_outputs = (512, 30_000) if "neon" in machine.target.features else (64, 500_000)
    outputs = sum(
        typical(c.sums.type.size) for c in long if typical(c.macs) <= most_products * typical(c.sums.type.size)
    )
    often = outputs >= least_outputs
    return (often, not often) if long else (False,)


def dense_cycles(conv: Convolution, machine: Machine) -> int:
    product = dense_product(conv, machine, conv.is_pointwise)
    return round(product.cycles(product.tile(AUTO))) * conv.groups * conv.pixel.extent // product.pixels


def divide(stage: Dense | Winograd, weight_bytes: int, threads: int, split: str) -> tuple[int, int]:
    """Into how many parts so many threads cut the rows, and into how many at most the channels are cut first."""
    conv, height = stage.conv, typical(stage.height)
    panels = ceil_div(stage.product.outputs, stage.panel_width) * conv.groups
    cycles = typical(conv.macs) / (2 * stage.tile.dot.lanes * stage.tile.dot.depth)

    def cost(parts: tuple[int, int]) -> float:
        rows, channels = ceil_div(height, parts[0]) / height, ceil_div(panels, parts[1]) / panels
        # A thread that keeps its rows finds them in its own cache; one that takes all must fetch the others'.
        moved = weight_bytes * channels + 2 * typical(conv.input.type.nbytes) * rows * (1 - 1 / parts[1])
        return cycles * rows * channels + moved / (2 * _STREAMED_BYTES_PER_CYCLE)

    planned = max(threads, 2)  # a run may have more threads than the schedule was chosen for
    counts = {"rows": [1], "channels": [planned]}.get(split, range(1, planned + 1))
    rows, channels = min(((min(planned // min(n, panels), height), min(n, panels)) for n in counts), key=cost)
    return min(rows, threads), panels if rows == 1 < channels else channels


def default_band_kib(weight_bytes: int) -> int:
    """Weights that do not stay in cache are worth a larger band, since each band reads them all."""
    return 128 if weight_bytes <= L2_BYTES // 2 else 512


def _shared_tile(conv: Convolution, machine: Machine, threads: int) -> str:
    """Threads can divide one pixel only by its channels, so it is cut into as many panels for each."""
    if threads == 1 or conv.pixel.extent != 1 or conv.groups > 1:
        return AUTO
    product = dense_product(conv, machine, conv.is_pointwise)
    best = product.tile(AUTO)
    share = ceil_div(product.outputs, best.dot.lanes * threads)
    return str(replace(best, vectors=max(ceil_div(share, ceil_div(share, best.vectors)), best.vectors // 2)))


def dense_phase(conv: Convolution, machine: Machine, schedule: ConvSchedule) -> Phase:
    """A direct convolution, from one stored tensor to another."""
    kind = AmxDense if schedule.tile == AUTO and suits_amx(conv, machine) else Dense
    tile = _shared_tile(conv, machine, schedule.threads) if schedule.tile == AUTO else schedule.tile
    stage = kind(conv, machine, tile, alone=True, prefetch=schedule.prefetch)
    row_parts, channel_parts = divide(stage, stage.weight_bytes, schedule.threads, schedule.split)
    intake = stage.intake
    row_bytes = intake.stride * typical(intake.width) * intake.channels * intake.encoding.dtype.itemsize
    if stage.weight_bytes <= L2_BYTES // 2:
        row_bytes += typical(stage.width) * conv.outputs * conv.group.output.dtype.itemsize
    band = ceil_div(schedule.band_kib * 1024, row_bytes)
    if not is_open(stage.height):  # bands of equal height
        share = ceil_div(stage.height, row_parts)
        band = ceil_div(share, ceil_div(share * row_bytes, schedule.band_kib * 1024))
    return pipeline(machine, [stage], Plan(band, channel_parts, unrolled=schedule.unroll_epilogue))


def default_direct(conv: Convolution, machine: Machine, threads: int) -> ConvSchedule:
    size = conv.weights.type.nbytes
    return ConvSchedule(
        0,
        AUTO,
        default_band_kib(size),
        AUTO,
        threads,
        prefetch=size >= 64 * 1024 or typical(conv.group.output.type.nbytes) >= L2_BYTES,
        unroll_epilogue=unroll_options(machine, conv)[0],
    )


class ConvFamily(CpuFamily):
    name = "conv"

    @classmethod
    def why_not(cls, group: Group, settings: Machine) -> str | None:
        return None if Convolution.of(group) else "it is not a convolution with constant weights"

    @cached_property
    def _conv(self) -> Convolution:
        return Convolution(self.groups[0])

    @property
    def only_packed(self) -> Collection[Value]:
        return [self._conv.weights] if has_opaque_weights(self._conv, self.machine) else []

    @property
    def packing_facts(self) -> str:
        return float_dot(self._conv, self.machine)

    def _winograd_rows(self, size: int, band_kib: int) -> int:
        conv = self._conv
        row_bytes = (size + 2) ** 2 * ceil_div(typical(conv.width), size) * conv.input.shape[3] * 4
        height = ceil_div(typical(conv.height), size)
        return ceil_div(height, ceil_div(height * row_bytes, band_kib * 1024))

    def _winograd_cycles(self, size: int) -> float:
        conv, positions = self._conv, (size + 2) ** 2
        product = winograd_product(conv, self.machine, size, 1)
        product = replace(product, pixels=ceil_div(typical(conv.height), size) * ceil_div(typical(conv.width), size))
        transforms = 3 * product.pixels * (product.length + product.outputs) / self.machine.target.lanes
        streaming = 4 * product.length * product.outputs / _STREAMED_BYTES_PER_CYCLE
        hidden, exposed = sorted((product.cycles(product.tile(AUTO)), streaming))
        return typical(conv.batch) * positions * (exposed + hidden / 4 + transforms)

    @property
    def winograd_gain(self) -> float:
        """How many times faster Winograd's method is estimated to be than the direct one. Zero if it does not apply."""
        direct, sizes = typical(dense_cycles(self._conv, self.machine)), winograd_sizes(self._conv, self.machine)
        return max((direct / self._winograd_cycles(size) for size in sizes), default=0)

    @cached_property
    def cycles(self) -> int:
        return dense_cycles(self._conv, self.machine) + self._conv.weights.type.nbytes // 16

    def space(self) -> Space[ConvSchedule]:
        conv, machine = self._conv, self.machine
        cycles: dict[int, float] = {0: typical(dense_cycles(conv, machine))}
        products = [dense_product(conv, machine, conv.is_pointwise)]
        default = default_direct(conv, machine, self.default_threads)
        if sizes := winograd_sizes(conv, machine):
            cycles |= {size: self._winograd_cycles(size) for size in sizes}
            if size := min(cycles, key=cycles.__getitem__):
                band = 256 if conv.weights.type.nbytes * 4 <= L2_BYTES * 2 else 1024
                default = ConvSchedule(size, AUTO, band, AUTO, default.threads, True)
                products.insert(0, winograd_product(conv, machine, size, self._winograd_rows(size, band)))
        options: dict[str, tuple[Choice, ...]] = {
            "winograd": tuple(sorted(cycles, key=cycles.__getitem__)),
            "tile": tile_names(*products),
            "band_kib": tuple(dict.fromkeys((default.band_kib, 32, 128, 512, 2048))),
            "split": (AUTO, "rows", "channels")[: 3 if machine.threads > 1 else 1],
            "threads": self.thread_options,
            "prefetch": (default.prefetch, not default.prefetch),
            "unroll_epilogue": tuple(dict.fromkeys((default.unroll_epilogue, *unroll_options(machine, conv)))),
        }
        return Space(default, options, self._allows)

    def _allows(self, schedule: ConvSchedule) -> bool:
        if schedule.threads == 1 and schedule.split != AUTO:
            return False
        if not schedule.winograd:
            return dense_product(self._conv, self.machine, False).allows(schedule.tile)
        if schedule.unroll_epilogue:
            return False
        return schedule.prefetch and winograd_product(self._conv, self.machine, 2, 1).allows(schedule.tile)

    def emit(self, schedule: ConvSchedule) -> list[Phase]:
        conv, size = self._conv, schedule.winograd
        if not size:
            return [dense_phase(conv, self.machine, schedule)]
        rows = self._winograd_rows(size, schedule.band_kib)
        weight_bytes = conv.weights.type.nbytes * (size + 2) ** 2 // 9
        stage = Winograd(conv, self.machine, size, rows, schedule.tile)
        row_parts, channel_parts = divide(stage, weight_bytes, schedule.threads, schedule.split)
        rows = min(rows, ceil_div(typical(stage.height), row_parts))
        stage = Winograd(conv, self.machine, size, rows, schedule.tile)
        return [pipeline(self.machine, [stage], Plan(rows, channel_parts))]
