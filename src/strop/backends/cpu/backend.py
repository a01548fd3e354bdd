"""The backend that generates SIMD code for a processor."""

from collections.abc import Mapping
from dataclasses import replace

from strop.artifact.native import NativeCode, View
from strop.artifact.schedule import Chooser
from strop.artifact.step import Step, Tunable
from strop.backends.cpu.adapting import AdaptingExecutable
from strop.backends.cpu.assembler import Assembler
from strop.backends.cpu.codegen.phase import Machine
from strop.backends.cpu.kernel_cache import compile_kernels, driver_code
from strop.backends.cpu.kernels import FAMILIES
from strop.backends.cpu.kernels.append import AppendFamily
from strop.backends.cpu.kernels.base import CpuFamily
from strop.backends.cpu.kernels.standalone import DTYPES
from strop.backends.cpu.precision import halved
from strop.backends.cpu.routine import Compiled, Routine, packed_side_by_side
from strop.backends.cpu.target import has_float16, named_target, processor_name, select_target
from strop.ir.graph import Graph, Node, Value
from strop.ir.size import bounds
from strop.ir.types import F16, F32, F64, I32
from strop.kernel.family import select_kernels
from strop.kernel.fusion import Fusion, Group, fuse
from strop.kernel.support import why_not_generated
from strop.ops.arithmetic import Add, Mul, Sub
from strop.ops.base import Formula
from strop.ops.contraction import Conv, MatMul
from strop.ops.control import Control
from strop.plan.backend import Options
from strop.runtime.cpu.executable import NativeExecutable
from strop.runtime.cpus import threads_to_use
from strop.runtime.executable import StoredExecutable

_FEWEST_PARAMETERS = 32


class CpuAcc:
    name = "CpuAcc"
    takes_open_sizes = True

    def __init__(self, options: Options) -> None:
        device = options.device_among("cpu")
        if options.system is None:
            self.machine = Machine(select_target(device), threads_to_use(options.threads), options.fast_math)
        else:
            self.machine = Machine(named_target(device, options.system), options.threads or 4, options.fast_math)
        self._cache, self._deadline, self._processor = options.cache, options.deadline, options.processor
        self._fp16, self._can_adapt = options.fp16 and has_float16(device, options.system), options.system is None

    @property
    def identity(self) -> str:
        machine = self.machine
        precision = "fast math" if machine.fast_math else "exact"
        return f"{self._processor or processor_name()}, {machine.target.name}, {precision}, threads {machine.threads}"

    def declines(self, node: Node) -> str | None:
        if isinstance(node.op, Control):
            nodes = (inner for body in node.op.graphs for inner in body.nodes)
            reasons = (self.declines(inner) for inner in nodes)
            return next((f"in its body, {reason}" for reason in reasons if reason), None)
        if not isinstance(node.op, Formula):
            return self._why_no_family(node)
        has_doubles = any(value.dtype == F64 for value in node.inputs)
        return why_not_generated(node, DTYPES, missing=["erf"] if has_doubles else [])

    def _why_no_family(self, node: Node) -> str | None:
        """A family that is meant for the node's operator gives the reason."""
        if any(value.type.size == 0 for value in (*node.inputs, *node.outputs)):
            return "it has an empty tensor"
        families = [family for family in FAMILIES if isinstance(node.op, family.operators)]
        reasons = [family.why_not(Group([node], node, {}), self.machine) for family in families]
        return None if None in reasons else next(iter(reasons), f"{node.op.name} has no generated kernel")

    def kernels(self, graph: Graph) -> tuple[Fusion, list[CpuFamily]]:
        fusion = fuse(graph, _reads_in_place)
        for group in fusion.groups:
            group.opaque = _parameters(group)
        kernels = select_kernels(FAMILIES, graph, fusion, self.machine)
        for kernel in filter(_has_halves, kernels):
            kernel.settings = replace(self.machine, target=self.machine.target.with_float16)
        return fusion, kernels

    def compile(self, graph: Graph, choose: Chooser) -> StoredExecutable:
        """A compiled file cannot change its precision, and reports an overflow of float16 instead."""
        if not self._fp16:
            return self._compile(graph, choose)
        first = halved(graph, self.machine)
        if first.nodes and self._can_adapt:
            return AdaptingExecutable(graph, first, self.machine, lambda each: self._compile(each, choose))
        return self._compile(first.graph, choose)

    def _compile(self, graph: Graph, choose: Chooser) -> NativeExecutable:
        routine, steps, chosen = Routine(graph, self.kernels), [], []
        for kernel, repeats in routine.kernels():
            problem, space = kernel.problem, kernel.space()
            schedule = choose(problem, space)
            steps.append(Step(self.name, kernel.name, kernel.nodes, Tunable(problem, space, schedule), repeats=repeats))
            chosen.append((kernel, schedule))
        compiled = {
            kernel: Compiled(phases, kernel.worth(schedule), step)
            for step, ((kernel, schedule), phases) in enumerate(
                zip(chosen, compile_kernels(chosen, self._cache, self._deadline), strict=True)
            )
        }
        executable = NativeExecutable(self._assembled(routine, compiled), self.machine.threads)
        executable.steps = steps
        return executable

    def _assembled(self, routine: Routine, compiled: Mapping[CpuFamily, Compiled]) -> NativeCode:
        graph, target = routine.graph, self.machine.target
        homes = [routine.stored(value) for value in graph.outputs]
        stored = [value for value in dict.fromkeys(homes) if value not in graph.inputs]
        arrays = [*graph.inputs, *stored]
        views = None
        if stored != graph.outputs:  # an output that is another's memory, or an input's, is copied
            copied = [home not in stored or home in homes[:i] for i, home in enumerate(homes)]
            views = tuple(map(View, map(arrays.index, homes), (value.type for value in graph.outputs), copied))
        in_float16 = any(map(_has_halves, compiled))
        caches = {kernel.groups[-1].outputs[0] for kernel in compiled if isinstance(kernel, AppendFamily)}  # too large
        assembler = Assembler(len(arrays))
        held = packed_side_by_side(
            a for kernel in compiled.values() for phase in kernel.phases for a in phase.arguments
        )
        routine.assemble(assembler, dict(zip(arrays, assembler.arrays, strict=True)), compiled)
        del held
        instructions, sizing, running, registers = assembler.finish()
        return NativeCode(
            platform=(target.with_float16 if in_float16 else target).platform,
            driver=driver_code(target.baseline),
            image=bytes(assembler.image),
            instructions=instructions,
            sizing=sizing,
            running=running,
            registers=registers,
            dims=assembler.dims,
            constants={place.register: constant for constant, place in assembler.constants.items()},
            inputs=len(graph.inputs),
            stored=tuple(value.type for value in stored),
            views=views,
            steps=len(compiled),
            most_threads=max((bounds(kernel.worth)[1] for kernel in compiled.values()), default=1),
            peak_live_bytes=assembler.peak_live_bytes,
            watched=tuple(i for i, v in enumerate(stored) if in_float16 and v.dtype == F32 and v not in caches),
        )


def _has_halves(kernel: CpuFamily) -> bool:
    """Whether it has float16 tensors, which only `precision.py` makes."""
    return any(v.dtype == F16 and v.data is None for node in kernel.nodes for v in (*node.inputs, *node.outputs))


def _parameters(group: Group) -> set[Value]:
    """The constants that knowing would not make faster: biases and scales, which differ from layer to layer."""
    is_quantized = bool(group.anchor and group.anchor.outputs[0].dtype == I32)
    has_scales = is_quantized or (not group.anchor and group.output.type.size == 1)

    def is_parameter(node: Node, value: Value) -> bool:
        plain = isinstance(node.op, Mul) or (value.dtype in (F16, F32) and isinstance(node.op, Add | Sub))
        is_scale = value.dtype == F32 and (has_scales or (group.anchor is not None and _looks_learned(value)))
        return plain and (value.type.size >= _FEWEST_PARAMETERS or is_scale)

    uses = [(node, value) for node in group.nodes for value in node.inputs if value.data is not None]
    return {value for _, value in uses} - {value for node, value in uses if not is_parameter(node, value)}


def _looks_learned(value: Value) -> bool:
    """Whether a float32 constant has more digits than a round number, such as 0.5 or 3."""
    return value.data is not None and bool((value.data.view(I32) & 0xFF).any())


def _reads_in_place(node: Node, value: Value) -> bool:
    """A product reads its activations through their formula, copying them to scratch where it must."""
    return isinstance(node.op, Conv | MatMul) or any(
        isinstance(node.op, f.operators) for f in FAMILIES if f.reads_in_place
    )
