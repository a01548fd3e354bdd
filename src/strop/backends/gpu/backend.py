"""The backend that runs generated OpenCL or CUDA kernels."""

import functools
import logging
import math

from strop.artifact.gpu import MOST_ELEMENTS, GpuTarget
from strop.artifact.schedule import Chooser
from strop.backends.gpu.devices import identity, open_device
from strop.backends.gpu.executable import AdaptingExecutable
from strop.backends.gpu.lowering import BACKEND
from strop.ir.graph import Graph, Node
from strop.ir.size import is_open, surely
from strop.ir.types import F32
from strop.kernel.support import why_not_generated
from strop.ops.append import Append
from strop.ops.attention import Attention
from strop.ops.quantized_dense import QuantizedDense
from strop.plan.backend import Options
from strop.runtime.gpu.drivers import DRIVERS

logger = logging.getLogger(__name__)

_MOST_PACKED_ROWS = 32
_DEEPEST_HEAD = 512


class GpuAcc:
    """Compiles partitions for one OpenCL or CUDA device."""

    name = BACKEND
    takes_open_sizes = True

    def __init__(self, options: Options) -> None:
        self._options = options
        address = options.device_among(*DRIVERS)
        self.device = open_device(address)
        self.is_gpu = self.device.target.is_gpu
        self.identity = f"{identity(self.device)}; {'fp16' if options.fp16 else 'float32'}"
        if not self.is_gpu and not address:
            _say_no_gpu(self.device.address, self.device.name)

    def declines(self, node: Node) -> str | None:
        if any(surely(value.type.size > MOST_ELEMENTS) for value in (*node.inputs, *node.outputs)):
            return f"it has a tensor of more than {MOST_ELEMENTS} elements"
        if isinstance(node.op, Append):
            return None if node.output.dtype in self.device.target.dtypes else f"it holds {node.output.dtype}"
        if isinstance(node.op, Attention | QuantizedDense):
            return _why_not_whole(node, self.device.target)
        return why_not_generated(node, self.device.target.dtypes)

    def compile(self, graph: Graph, choose: Chooser) -> AdaptingExecutable:
        return AdaptingExecutable(graph, self.device, self._options, choose)


def _why_not_whole(node: Node, target: GpuTarget) -> str | None:
    """Why a composite operator has no kernel of its own. It then runs as its parts."""
    x = node.inputs[0]
    if x.dtype != F32 or any(value.type.size == 0 or value.dtype not in target.dtypes for value in node.inputs):
        return "it is empty, or not in float32"
    if isinstance(node.op, QuantizedDense):
        op, rows = node.op, math.prod(x.shape[:-1])
        if op.bits == 16 or op.block * op.bits % 32 or node.inputs[1].data is None:
            return "its weights are not constant integers in blocks of whole words"
        if op.int8_input and x.shape[-1] % op.block:
            return "its input is rounded in blocks, of which the last is not whole"
        return None if is_open(rows) or rows <= _MOST_PACKED_ROWS else "so many rows are faster with unpacked weights"
    depths = (x.shape[3], node.output.shape[3])
    if is_open(*depths, x.shape[1], node.inputs[1].shape[1]) or max(depths) > _DEEPEST_HEAD:
        return f"its heads are not of a fixed number and a depth of up to {_DEEPEST_HEAD}"
    return None


@functools.cache
def _say_no_gpu(address: str, name: str) -> None:
    logger.warning("no GPU was found, so GpuAcc runs on the CPU device %s (%s); CpuAcc is faster there", address, name)
