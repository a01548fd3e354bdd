"""Finds the concatenations that need no kernel, because their inputs can be written straight into their place."""

import math

from strop.artifact.gpu import GpuTarget
from strop.backends.gpu.families.chain import fits_one_block
from strop.backends.gpu.render.storage import CHUNK, Layout, Part, Storage
from strop.ir.graph import Graph, Value
from strop.ir.size import is_open
from strop.ir.types import F16, F32
from strop.kernel.family import Context
from strop.kernel.fusion import Fusion, Group
from strop.ops.movement import Concat, Reshape


def joined_in_place(graph: Graph, fusion: Fusion, target: GpuTarget, fp16: bool) -> dict[Value, Part]:
    """Each input of such a concatenation, with its place."""
    context, found = Context(graph, fusion, None), dict[Value, Part]()
    read: set[Value] = set()  # concatenations with a part that some kernel reads on its own
    for previous, group in zip(fusion.groups, fusion.groups[1:], strict=False):
        parts = _parts(group)
        stored = [x for x in parts if not group.computes(x)]
        if not parts or not all(x in context.makers and x not in context.outputs and x not in found for x in stored):
            continue
        if fits_one_block(previous, target) and fits_one_block(group, target):  # it ends a chain at no cost
            continue
        # A store adapts to any place, but loads count on whole chunks.
        shared = [x for x in stored if x in read or context.readers[x] != [group]]
        itemsize = (F16 if fp16 and group.output.dtype == F32 else group.output.dtype).itemsize
        layouts = [layout for x in shared for layout in Storage(parts=parts).layouts(x)]
        if all(count * itemsize % CHUNK == 0 for layout in layouts for count in layout):
            found.update(parts)
            read.update([group.output] if shared else [])
    return found


def _parts(group: Group) -> dict[Value, Part]:
    """The place of each tensor that the group joins, if joining and reshaping is all that it does."""
    if not all(isinstance(node.op, Concat | Reshape) for node in group.nodes):
        return {}
    parts, sources = {}, dict[Value, Value]()
    for node in group.nodes:
        inputs = [sources.get(x) or group.storage.get(x, x) for x in node.inputs]
        if not isinstance(node.op, Concat):
            sources[node.output] = inputs[0]
            continue
        runs = [math.prod(x.shape[node.op.axis :]) for x in node.inputs]
        if is_open(*runs) or 0 in runs:
            return {}
        is_contiguous = math.prod(node.output.shape[: node.op.axis]) == 1
        for number, (x, run) in enumerate(zip(inputs, runs, strict=True)):
            if x in parts:
                return {}
            parts[x] = Part(node.output, Layout(run, run if is_contiguous else sum(runs), sum(runs[:number])))
    return {} if group.output in sources else parts
