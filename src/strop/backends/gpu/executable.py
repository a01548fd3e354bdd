"""A partition that has just been compiled, and so can be compiled again if fp16 turns out to harm it."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace

from strop.artifact.schedule import Chooser
from strop.backends.gpu.assembly import assemble
from strop.backends.gpu.lowering import Lowered, StepGraph, lower
from strop.backends.gpu.precision import harmed
from strop.backends.gpu.rewrites import prepared
from strop.errors import Error, ScheduleRefused
from strop.ir.graph import Graph, Value
from strop.ir.size import Assumptions, Sizes, current_assumptions
from strop.ir.types import Array
from strop.kernel.float16 import warn_of_kept_layers
from strop.plan.backend import Options
from strop.runtime.gpu.drivers.protocol import BadImage, BlockTooLarge, Device
from strop.runtime.gpu.executable import GpuExecutable
from strop.runtime.gpu.loaded import Loaded

logger = logging.getLogger(__name__)


class AdaptingExecutable(GpuExecutable):
    """A GpuExecutable that keeps its graph, so that it can change its precision.

    With fp16, kernels report values that float16 cannot hold. The layers at fault then go back to float32 for good,
    and the run is repeated. `steps` keeps its length and order through that, but not its kernels.
    """

    def __init__(self, graph: Graph, device: Device, options: Options, choose: Chooser) -> None:
        self._graph = graph if isinstance(graph, StepGraph) else prepared(graph, device.target, options.fp16)
        self._device, self._options, self._choose = device, options, choose
        self._kept: frozenset[Value] = frozenset()
        self._lowered, loaded = self._compile(self._kept)
        super().__init__(loaded)
        self.steps = self._lowered.steps
        self._assumed = copy.copy(current_assumptions()) or Assumptions({})
        # Loaded from a cache, it could no longer adapt. A compiled file gives that up, and reports an overflow instead.
        if self._lowered.settings.precision.rounded and options.system is None:
            self.code = None

    def _compile(self, kept: frozenset[Value]) -> tuple[Lowered, Loaded]:
        device, target, cache = self._device, self._device.target, self._options.cache
        while True:
            self._options.deadline.check()
            lowered = lower(self._graph, target, self._choose, self._options.fp16, kept, cache)
            try:
                try:
                    return lowered, Loaded(assemble(lowered, device, cache), device)
                except BadImage:
                    return lowered, Loaded(assemble(lowered, device, cache, afresh=True), device)
            except ScheduleRefused as refusal:
                if any(step.tunable and step.tunable.schedule != step.tunable.space.default for step in lowered.steps):
                    raise
                largest = max(source.threads for source in lowered.sources)
                if largest == 1 or not isinstance(refusal, BlockTooLarge):
                    raise Error(f"{refusal}; choose another device or backend") from None
                target = replace(target, max_threads=largest // 2)

    def _overflowed(self, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes) -> bool:
        """Keep more in float32, unless that would change nothing."""
        rounded = self._lowered.settings.precision.rounded
        if not rounded or not (found := harmed(self._graph, rounded, inputs, outputs, sizes)):
            return False
        before = self.kept_in_float32
        with self._assumed.in_force():
            lowered, wider = self._compile(self._kept | found)
        self._loaded.close()
        self._lowered, self._loaded, self._kept = lowered, wider, self._kept | found
        self.steps, self.code = lowered.steps, None
        warn_of_kept_layers(logger, [name for name in self.kept_in_float32 if name not in before])
        return True
