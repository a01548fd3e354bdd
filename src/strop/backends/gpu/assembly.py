"""Turns kernels' source into a GpuPartition: compiles it, packs the constants and plans the memory."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from strop.artifact.constants import Constant, constant_of
from strop.artifact.gpu import GpuBuffer, GpuFunction, GpuLaunch, GpuPartition, GpuTensor, OpenClProgram
from strop.backends.gpu.lowering import Lowered
from strop.backends.gpu.render.dialect import program
from strop.backends.gpu.render.source import FAULTS, SIZES, KernelSource, cache_key
from strop.backends.gpu.slots import plan_slots
from strop.ir.graph import Value
from strop.ir.size import is_open, typical
from strop.plan.backend import CodeCache
from strop.runtime.gpu.drivers.protocol import Device


def assemble(lowered: Lowered, device: Device, cache: CodeCache, afresh: bool = False) -> GpuPartition:
    """`afresh` ignores any machine code in the cache."""
    graph, sources, storage = lowered.graph, lowered.sources, lowered.settings.precision.storage
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # NumPy packs without the GIL, while the kernels compile
        packed = pool.map(_constant, sources)
        opencl, images = _compiled(sources, lowered, device, cache, afresh)
        constants = list(packed)

    results = [lowered.fusion.stored(value) for value in graph.outputs]
    used = dict.fromkeys(tensor for source in sources for tensor in source.arguments)
    outer = dict.fromkeys([*graph.inputs, *results, *(special for special in (SIZES, FAULTS) if special in used)])
    inner = {tensor: typical(storage.nbytes(tensor)) for tensor in used if tensor not in outer}
    slots = [[tensor] for tensor in outer] + plan_slots(inner, [source.arguments for source in sources])
    numbers = {tensor: number for number, slot in enumerate(slots) for tensor in slot}
    sizes = {tensor: storage.nbytes(tensor) for tensor in numbers} | {SIZES: 4 * len(lowered.settings.dims)}
    buffers = [GpuBuffer(tuple(dict.fromkeys(sizes[tensor] for tensor in slot))) for slot in slots]
    places: dict[bytes, int] = {}
    launches = []
    for source, constant in zip(sources, constants, strict=True):
        arguments = [numbers[tensor] for tensor in source.arguments]
        if constant:
            if constant.key not in places:
                places[constant.key] = len(buffers)
                buffers.append(GpuBuffer(constant=constant))
            arguments.append(places[constant.key])
        function = GpuFunction(source.name, source.threads, source.local_bytes, images.get(source.name, b""))
        launches.append(GpuLaunch(function, source.blocks, tuple(arguments)))

    def described(value: Value, stored: Value) -> GpuTensor:
        return GpuTensor(value.name, value.type, storage.dtype(stored), numbers[stored])

    return GpuPartition(
        device.address,
        lowered.settings.target,
        opencl,
        tuple(buffers),
        tuple(launches),
        tuple(described(value, value) for value in graph.inputs),
        tuple(map(described, graph.outputs, results)),
        lowered.settings.dims,
        tuple(dict.fromkeys(filter(is_open, (tensor.type.size for tensor in numbers)))),
        numbers.get(SIZES),
        numbers.get(FAULTS),
        lowered.settings.precision.kept_layers,
    )


def _compiled(
    sources: Sequence[KernelSource], lowered: Lowered, device: Device, cache: CodeCache, afresh: bool
) -> tuple[OpenClProgram | None, Mapping[str, bytes]]:
    """The OpenCL program, or each CUDA kernel's machine code by name."""
    target = lowered.settings.target
    if not sources:
        return None, {}
    if target.language == "cuda":
        from strop.backends.gpu import nvrtc

        return None, nvrtc.compile_all(sources, target, cache, afresh)
    from strop.runtime.gpu.drivers.opencl import OpenClDevice

    assert isinstance(device, OpenClDevice)
    # All go into one program: starting the compiler takes longer than a kernel does.
    text = program(target, {source.name: source.text for source in sources}.values())
    key = cache_key(device.compiler, text)
    if not afresh and (binary := cache.get(key)):
        return OpenClProgram(text, binary, device.compiler), {}
    built = device.build(text)
    if built.binary:
        cache.put(key, built.binary)
    return built, {}


def _constant(source: KernelSource) -> Constant | None:
    """Kernels with equal constants, such as the steps of an unrolled loop, get the same object."""
    data = source.packed_constants()
    return None if data is None else constant_of(data)
