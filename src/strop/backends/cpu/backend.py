"""The backend that generates SIMD code for this processor."""

from strop.artifact.schedule import Chooser
from strop.artifact.step import Step, Tunable
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.executable import CpuExecutable
from strop.backends.cpu.kernel_cache import compile_kernels
from strop.backends.cpu.kernels import FAMILIES
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.target import processor_name, select_target
from strop.ir.graph import Graph, Node, Value
from strop.ir.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64
from strop.kernel.family import select_kernels
from strop.kernel.fusion import Fusion, fuse
from strop.kernel.support import why_not_generated
from strop.plan.backend import Options
from strop.runtime.cpus import allowed_cpus, usable_cpus

_DTYPES = frozenset({BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F32, F64})


class CpuAcc:
    name = "CpuAcc"

    def __init__(self, options: Options) -> None:
        threads = min(options.threads, allowed_cpus()) if options.threads else usable_cpus()
        self.machine = Machine(select_target(options.device_among("cpu")), threads, options.fast_math)
        self._cache = options.cache

    @property
    def identity(self) -> str:
        machine = self.machine
        precision = "fast math" if machine.fast_math else "exact"
        return f"{processor_name()}, {machine.target.name}, {precision}, threads {machine.threads}"

    def declines(self, node: Node) -> str | None:
        has_doubles = any(value.dtype == F64 for value in node.inputs)
        return why_not_generated(node, _DTYPES, missing=["erf"] if has_doubles else [])

    def kernels(self, graph: Graph) -> tuple[Fusion, list[CpuFamily]]:
        fusion = fuse(graph, _reads_in_place)
        return fusion, select_kernels(FAMILIES, graph, fusion, self.machine)

    def compile(self, graph: Graph, choose: Chooser) -> CpuExecutable:
        fusion, kernels = self.kernels(graph)
        steps, chosen = [], []
        for kernel in kernels:
            problem, space = kernel.problem, kernel.space()
            schedule = choose(problem, space)
            steps.append(Step(self.name, kernel.name, kernel.nodes, Tunable(problem, space, schedule)))
            chosen.append((kernel, schedule))
        compiled = list(zip(steps, compile_kernels(chosen, self._cache), strict=True))
        return CpuExecutable(graph, fusion, self.machine, compiled)


def _reads_in_place(node: Node, value: Value) -> bool:
    """Every kernel reads its activations through their formula, copying them to scratch where it must."""
    return True
