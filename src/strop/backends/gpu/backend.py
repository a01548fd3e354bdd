"""The backend that runs generated OpenCL or CUDA kernels."""

import functools
import logging

from strop.artifact.schedule import Chooser
from strop.backends.gpu.devices import identity, open_device
from strop.backends.gpu.executable import AdaptingExecutable
from strop.backends.gpu.lowering import BACKEND
from strop.ir.graph import Graph, Node
from strop.kernel.support import why_not_generated
from strop.plan.backend import Options
from strop.runtime.gpu.drivers import DRIVERS

logger = logging.getLogger(__name__)

_MOST_ELEMENTS = 1 << 30
"""Indices are 32-bit, and a launch that is rounded up to whole tiles goes past the end."""


class GpuAcc:
    """Compiles partitions for one OpenCL or CUDA device."""

    name = BACKEND

    def __init__(self, options: Options) -> None:
        self._options = options
        address = options.device_among(*DRIVERS)
        self.device = open_device(address)
        self.is_gpu = self.device.target.is_gpu
        self.identity = f"{identity(self.device)}; {'fp16' if options.fp16 else 'float32'}"
        if not self.is_gpu and not address:
            _say_no_gpu(self.device.address, self.device.name)

    def declines(self, node: Node) -> str | None:
        if any(value.type.size > _MOST_ELEMENTS for value in (*node.inputs, *node.outputs)):
            return f"it has a tensor of more than {_MOST_ELEMENTS} elements"
        return why_not_generated(node, self.device.target.dtypes)

    def compile(self, graph: Graph, choose: Chooser) -> AdaptingExecutable:
        return AdaptingExecutable(graph, self.device, self._options, choose)


@functools.cache
def _say_no_gpu(address: str, name: str) -> None:
    logger.warning("no GPU was found, so GpuAcc runs on the CPU device %s (%s); CpuAcc is faster there", address, name)
