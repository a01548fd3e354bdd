"""A lowered graph on a device: its memory, its launches and its transfers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from strop.backends.gpu.drivers import fork
from strop.backends.gpu.drivers.protocol import Buffer, Device, Launch, out_of_memory
from strop.backends.gpu.lowering import Lowered
from strop.backends.gpu.render.frame import FAULTS, Fault
from strop.errors import Error
from strop.ir.graph import Graph, Value
from strop.ir.types import Array
from strop.ops.gather import INDEX_OUT_OF_RANGE
from strop.plan.backend import CodeCache


class Loaded:
    """Not for use by two threads at once. Every method but `close` is called within `with self.queue`."""

    def __init__(self, graph: Graph, lowered: Lowered, device: Device, cache: CodeCache) -> None:
        self.graph, self.lowered = graph, lowered
        storage, sources = lowered.precision.storage, lowered.sources
        self.results = [lowered.fusion.stored(value) for value in graph.outputs]
        tensors = dict.fromkeys(tensor for source in sources for tensor in source.arguments)
        self._can_fail = FAULTS in tensors
        outer = dict.fromkeys([*graph.inputs, *self.results, *[FAULTS] * self._can_fail])
        constants = [tensor for tensor in tensors if tensor.data is not None]
        sizes = {tensor: storage.nbytes(tensor) for tensor in tensors if tensor.data is None and tensor not in outer}
        arena = device.plan(sizes, [source.arguments for source in sources])
        self.arena_bytes = arena.size
        if arena.size + sum(map(storage.nbytes, (*outer, *constants))) > device.memory_bytes:
            raise out_of_memory(device)
        functions = device.compile(sources, cache)
        self.queue = device.queue()
        fork.abandon_in_children(self)
        try:
            with self.queue:
                self.ports = {tensor: self.queue.port(storage.nbytes(tensor)) for tensor in outer}
                buffers: dict[Value, Buffer] = {tensor: port.buffer for tensor, port in self.ports.items()}
                if sizes:
                    spans = [(arena.offsets[tensor], size) for tensor, size in sizes.items()]
                    buffers.update(zip(sizes, self.queue.arena(arena.size, spans), strict=True))
                buffers.update(self._uploaded(constants))
                self.launches = [
                    Launch(source, function, [buffers[tensor] for tensor in source.arguments])
                    for source, function in zip(sources, functions, strict=True)
                ]
                self._clear_faults()
        except BaseException:
            self.queue.close()
            raise

    def _uploaded(self, constants: Sequence[Value]) -> Iterator[tuple[Value, Buffer]]:
        """Kernels with equal constants, such as the steps of an unrolled loop, share one copy."""
        copies: defaultdict[bytes, list[tuple[Array, Buffer]]] = defaultdict(list)
        for tensor in constants:
            assert tensor.data is not None
            alike = copies[tensor.data[:: tensor.data.size // 64 | 1].tobytes()]
            found = next((buffer for data, buffer in alike if np.array_equal(data, tensor.data)), None)
            if found is None:
                alike.append((tensor.data, found := self.queue.constant(tensor.data)))
            yield tensor, found

    @cached_property
    def replay(self) -> Callable[[], None]:
        return self.queue.record(self.launches)

    @cached_property
    def profile(self) -> Callable[[], list[tuple[int, int]]]:
        return self.queue.profiler(self.launches)

    def send(self, inputs: Sequence[Array]) -> None:
        dtype = self.lowered.precision.storage.dtype
        for tensor, array in zip(self.graph.inputs, inputs, strict=True):
            self.ports[tensor].send(np.asarray(array, dtype(tensor), "C"))

    def request(self) -> None:
        for tensor in self.results:
            self.ports[tensor].request()

    def finish(self) -> bool:
        """Wait for the run. Returns whether every value fitted float16, and raises if an index was out of range."""
        if self._can_fail:
            self.ports[FAULTS].request()
        self.queue.finish()
        if not self._can_fail or not (faults := self.ports[FAULTS].received().view(FAULTS.dtype)).any():
            return True
        self._clear_faults()
        if faults[Fault.HALF_RANGE] and not faults[Fault.INDEX]:
            return False
        raise Error(INDEX_OUT_OF_RANGE)

    def _clear_faults(self) -> None:
        if self._can_fail:
            self.ports[FAULTS].send(np.zeros(FAULTS.shape, FAULTS.dtype))
            self.queue.finish()

    def received(self) -> list[Array]:
        dtype = self.lowered.precision.storage.dtype
        return [
            self.ports[tensor].received().view(dtype(tensor)).reshape(value.shape).astype(value.dtype, copy=False)
            for tensor, value in zip(self.results, self.graph.outputs, strict=True)
        ]

    def close(self) -> None:
        self.queue.close()
