"""Runs a compiled GPU partition. Runs take turns, since they share the device's memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from strop.artifact.gpu import GpuPartition
from strop.errors import FLOAT16_OVERFLOW, Error, Float16Overflow
from strop.ir.size import Sizes, evaluated
from strop.ir.types import Array
from strop.runtime.executable import NO_SIZES, StoredExecutable
from strop.runtime.gpu.drivers import fork
from strop.runtime.gpu.loaded import Loaded
from strop.runtime.gpu.shutdown import end_if_exiting, run_lock


class GpuExecutable(StoredExecutable):
    """A partition that is ready to run on a device."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded, self.code = loaded, loaded.partition
        self._lock, self._closed = run_lock(), False

    @property
    def partition(self) -> GpuPartition:
        return self._loaded.partition

    @property
    def arena_bytes(self) -> int:
        return self._loaded.arena_bytes

    @property
    def kept_in_float32(self) -> tuple[str, ...]:
        """The layers whose weights, or whose values in some run so far, did not fit float16."""
        return self.partition.kept_in_float32

    @contextmanager
    def _turn(self) -> Iterator[None]:
        fork.check()  # first, since a thread of the parent may have held the lock
        with self._lock:
            end_if_exiting()
            if self._closed:
                raise Error("the session is closed; make a new one")
            yield

    def planned_bytes(self, sizes: Sizes) -> tuple[int, int]:
        return self._host_bytes[0], evaluated(self._host_bytes[1], sizes)

    @cached_property
    def _host_bytes(self) -> tuple[int, int]:
        partition = self.partition
        weights = sum(buffer.constant.array.nbytes for buffer in partition.buffers if buffer.constant)
        return weights, sum(each.type.nbytes for each in (*partition.inputs, *partition.outputs))

    def _ready_for(self, sizes: Sizes) -> Loaded:
        self._loaded.resize(sizes)
        return self._loaded

    def run(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> list[Array]:
        return self._run(inputs, sizes, lambda loaded: loaded.recording.replay())

    def run_keeping(self, inputs: Sequence[Array], sizes: Sizes, keep: Sequence[bool]) -> list[Array]:
        with self._turn():
            while True:
                self._loaded.adopt(inputs)
                loaded = self._ready_for(sizes)
                fetched = [tensor for tensor, stays in zip(loaded.outputs, keep, strict=True) if not stays]
                with loaded.queue:
                    loaded.send(inputs)
                    loaded.recording.replay()
                    loaded.request(fetched)
                    fitted, arrays = loaded.finish(), iter(loaded.received(fetched))
                outputs: list[Any] = [
                    loaded.resident(tensor, self._lock) if stays else next(arrays)
                    for tensor, stays in zip(loaded.outputs, keep, strict=True)
                ]
                if fitted or not self._overflowed([*map(np.asarray, inputs)], [*map(np.asarray, outputs)], sizes):
                    return outputs

    def run_timed(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> tuple[list[Array], list[tuple[int, int]]]:
        began = time.perf_counter_ns()
        spans: list[tuple[int, int]] = []

        def launch(loaded: Loaded) -> None:
            measured = loaded.recording.profile()
            start = max(time.perf_counter_ns() - began - (measured[-1][1] if measured else 0), 0)
            spans[:] = [(start + first, start + last) for first, last in measured]

        return self._run(inputs, sizes, launch), spans

    def _run(self, inputs: Sequence[Array], sizes: Sizes, launch: Callable[[Loaded], None]) -> list[Array]:
        with self._turn():
            while True:
                loaded = self._ready_for(sizes)
                with loaded.queue:
                    loaded.send(inputs)
                    launch(loaded)
                    loaded.request(loaded.outputs)
                    fitted, outputs = loaded.finish(), loaded.received(loaded.outputs)
                if fitted or not self._overflowed(inputs, outputs, sizes):
                    return outputs

    def _overflowed(self, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes) -> bool:
        """Called after a run in which a value left float16's range. Returns whether to repeat the run."""
        if all(np.isfinite(array).all() for array in inputs):
            raise Float16Overflow(FLOAT16_OVERFLOW)
        return False

    def run_on_device(self, tensors: Sequence[Any], sizes: Sizes = NO_SIZES) -> list[Any]:
        """Run on CUDA tensors that offer DLPack. The results are new, complete, and offer DLPack too."""
        if (device := self._loaded.device).target.language != "cuda":
            raise Error(f"{device.address} takes no device tensors; pass NumPy arrays, or use device='cuda:0'")
        from strop.runtime.gpu import dlpack

        with self._turn():
            while True:
                loaded = self._ready_for(sizes)
                with loaded.queue:
                    results, fitted = dlpack.run(loaded, tensors)
                    if fitted:
                        return results
                    loaded.request([*loaded.inputs, *loaded.outputs])
                    loaded.queue.finish()
                    inputs, outputs = loaded.received(loaded.inputs), loaded.received(loaded.outputs)
                if not self._overflowed(inputs, outputs, sizes):
                    return results

    def stopwatch(self, inputs: Sequence[Array], sizes: Sizes = NO_SIZES) -> Callable[[], float]:
        """Send `inputs` once. Each call of the result gives the seconds of one run, without transfers."""
        with self._turn():
            loaded = self._ready_for(sizes)
            recording = loaded.recording
            with loaded.queue:
                loaded.send(inputs)
                measure = loaded.queue.stopwatch(recording.launches)

        def seconds() -> float:
            with self._turn():
                if self._ready_for(sizes).recording is not recording:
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
