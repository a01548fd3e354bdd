"""A compiled partition. Runs take turns, since they share the device's memory."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from strop.artifact.schedule import Chooser
from strop.artifact.step import Step
from strop.backends.gpu.drivers import fork
from strop.backends.gpu.drivers.protocol import BlockTooLarge, Device
from strop.backends.gpu.loaded import Loaded
from strop.backends.gpu.lowering import lower
from strop.backends.gpu.precision import harmed
from strop.backends.gpu.shutdown import end_if_exiting, run_lock
from strop.errors import Error, ScheduleRefused
from strop.ir.graph import Graph, Value
from strop.ir.types import Array
from strop.plan.backend import Options

logger = logging.getLogger(__name__)

_NAMED_LAYERS = 8


class GpuExecutable:
    """With fp16, kernels report values that float16 cannot hold. The layers at fault then go back to float32 for good,
    and the run is repeated. `steps` keeps its length and order through that, but not its kernels.
    """

    def __init__(self, graph: Graph, device: Device, options: Options, choose: Chooser) -> None:
        self._graph, self._device, self._options, self._choose = graph, device, options, choose
        self._kept: frozenset[Value] = frozenset()
        self._lock, self._closed = run_lock(), False
        self._loaded = self._load(self._kept)

    def _load(self, kept: frozenset[Value]) -> Loaded:
        target = self._device.target
        while True:
            lowered = lower(self._graph, target, self._choose, self._options.fp16, kept, self._options.cache)
            try:
                return Loaded(self._graph, lowered, self._device, self._options.cache)
            except ScheduleRefused as refusal:
                if any(step.tunable and step.tunable.schedule != step.tunable.space.default for step in lowered.steps):
                    raise
                largest = max(source.threads for source in lowered.sources)
                if largest == 1 or not isinstance(refusal, BlockTooLarge):
                    raise Error(f"{refusal}; choose another device or backend") from None
                target = replace(target, max_threads=largest // 2)

    @property
    def steps(self) -> Sequence[Step]:
        return self._loaded.lowered.steps

    @property
    def arena_bytes(self) -> int:
        return self._loaded.arena_bytes

    @property
    def kept_in_float32(self) -> tuple[str, ...]:
        """The layers whose weights, or whose values in some run so far, did not fit float16."""
        return self._loaded.lowered.precision.kept_layers

    @contextmanager
    def _turn(self) -> Iterator[None]:
        fork.check()  # first, since a thread of the parent may have held the lock
        with self._lock:
            end_if_exiting()
            if self._closed:
                raise Error("the session is closed; make a new one")
            yield

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, lambda loaded: loaded.replay())

    def run_timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[tuple[int, int]]]:
        began = time.perf_counter_ns()
        spans: list[tuple[int, int]] = []

        def launch(loaded: Loaded) -> None:
            measured = loaded.profile()
            start = max(time.perf_counter_ns() - began - (measured[-1][1] if measured else 0), 0)
            spans[:] = [(start + first, start + last) for first, last in measured]

        return self._run(inputs, launch), spans

    def _run(self, inputs: Sequence[Array], launch: Callable[[Loaded], None]) -> list[Array]:
        with self._turn():
            while True:
                loaded = self._loaded
                with loaded.queue:
                    loaded.send(inputs)
                    launch(loaded)
                    loaded.request()
                    fitted, outputs = loaded.finish(), loaded.received()
                if fitted or not self._widened(inputs, outputs):
                    return outputs

    def _widened(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """After a run in which a value left float16's range: keep more in float32, unless that would change nothing."""
        rounded = self._loaded.lowered.precision.rounded
        if not rounded or not (found := harmed(self._graph, rounded, inputs, outputs)):
            return False
        before = self.kept_in_float32
        wider = self._load(self._kept | found)
        self._loaded.close()
        self._loaded, self._kept = wider, self._kept | found
        names = [name for name in self.kept_in_float32 if name not in before]
        more = f" and {len(names) - _NAMED_LAYERS} more" * (len(names) > _NAMED_LAYERS)
        logger.warning(
            "fp16 cannot hold these layers, which stay in float32: %s%s", ", ".join(names[:_NAMED_LAYERS]), more
        )
        return True

    def run_on_device(self, tensors: Sequence[Any]) -> list[Any]:
        """Run on CUDA tensors that offer DLPack. The results are new, complete, and offer DLPack too."""
        if self._device.target.language != "cuda":
            raise Error(f"{self._device.address} takes no device tensors; pass NumPy arrays, or use device='cuda:0'")
        from strop.backends.gpu import dlpack

        with self._turn():
            while True:
                loaded = self._loaded
                with loaded.queue:
                    results, fitted = dlpack.run(loaded, tensors)
                    if fitted:
                        return results
                    for tensor in self._graph.inputs:
                        loaded.ports[tensor].request()
                    loaded.request()
                    loaded.queue.finish()
                    inputs = [loaded.ports[v].received().view(v.dtype).reshape(v.shape) for v in self._graph.inputs]
                    outputs = loaded.received()
                if not self._widened(inputs, outputs):
                    return results

    def stopwatch(self, inputs: Sequence[Array]) -> Callable[[], float]:
        """Send `inputs` once. Each call of the result gives the seconds of one run, without transfers."""
        with self._turn(), self._loaded.queue:
            loaded = self._loaded
            loaded.send(inputs)
            measure = loaded.queue.stopwatch(loaded.launches)

        def seconds() -> float:
            with self._turn():
                if self._loaded is not loaded:
                    raise Error("the kernels changed while they were being timed; run the model once, then time it")
                with loaded.queue:
                    elapsed = measure()
                    loaded.finish()
                return elapsed

        return seconds

    def close(self) -> None:
        if fork.inherited():
            return
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loaded.close()
