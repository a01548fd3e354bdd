"""The kernel families. Listing one here enrols it in compilation, tuning and the conformance tests."""

from strop.backends.cpu.kernels.base import Context, Kernel
from strop.backends.cpu.kernels.block import BlockKernel
from strop.backends.cpu.kernels.conv import ConvKernel
from strop.backends.cpu.kernels.formula import FormulaKernel
from strop.backends.cpu.kernels.matmul import MatMulKernel
from strop.backends.cpu.phase import Machine
from strop.ir.graph import Graph
from strop.kernel.fusion import Fusion

FAMILIES: tuple[type[Kernel], ...] = (BlockKernel, ConvKernel, MatMulKernel, FormulaKernel)
"""Each takes the groups that it can from those that the families before it left."""


def select_kernels(graph: Graph, fusion: Fusion, machine: Machine) -> list[Kernel]:
    """The kernels of a graph, in execution order."""
    context, kernels = Context(graph, fusion, machine), []
    for family in FAMILIES:
        for group in fusion.groups:
            if group not in context.taken and (kernel := family.claim(group, context)):
                context.taken.update(kernel.groups)
                kernels.append(kernel)
    order = {group: i for i, group in enumerate(fusion.groups)}
    return sorted(kernels, key=lambda kernel: order[kernel.groups[-1]])
