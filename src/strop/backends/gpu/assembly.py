"""Turns kernels' source into a GpuPartition: compiles it, packs the constants and plans the memory."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from strop.artifact.constants import Constant, constant_of
from strop.artifact.gpu import GpuBuffer, GpuFunction, GpuLaunch, GpuPartition, GpuTensor, OpenClProgram
from strop.backends.gpu.lowering import Lowered
from strop.backends.gpu.render.dialect import program
from strop.backends.gpu.render.source import FAULTS, SIZES, KernelSource, cache_key
from strop.backends.gpu.slots import plan_slots
from strop.ir.graph import Value
from strop.ir.size import ceil_div, is_open, typical
from strop.ops.append import Append
from strop.plan.backend import CodeCache
from strop.runtime.gpu.drivers.protocol import Device

_KERNELS_PER_PROGRAM = 4
_MOST_PROGRAMS = 8


def assemble(lowered: Lowered, device: Device, cache: CodeCache, afresh: bool = False) -> GpuPartition:
    """`afresh` ignores any machine code in the cache."""
    graph, sources, storage = lowered.graph, lowered.sources, lowered.settings.precision.storage
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # NumPy packs without the GIL, while the kernels compile
        packed = pool.map(_constant, sources)
        opencl, images = _compiled(sources, lowered, device, cache, afresh)
        constants = list(packed)

    results = [lowered.fusion.stored(value) for value in graph.outputs]
    touched = [list(map(storage.home, source.arguments)) for source in sources]
    used = dict.fromkeys(tensor for tensors in touched for tensor in tensors)
    outer = dict.fromkeys([*graph.inputs, *results, *(special for special in (SIZES, FAULTS) if special in used)])
    inner = {tensor: typical(storage.nbytes(tensor)) for tensor in used if tensor not in outer}
    grown = {node.output: node.inputs[0] for node in graph.nodes if isinstance(node.op, Append)}
    slots = [[tensor] for tensor in outer if tensor not in grown] + plan_slots(inner, touched)
    numbers = {tensor: number for number, slot in enumerate(slots) for tensor in slot}
    numbers |= {after: numbers[before] for after, before in grown.items()}
    sizes = {tensor: storage.nbytes(tensor) for tensor in numbers} | {SIZES: 4 * len(lowered.settings.dims)}
    buffers = [GpuBuffer(tuple(dict.fromkeys(sizes[tensor] for tensor in slot))) for slot in slots]
    places: dict[bytes, int] = {}
    launches = []
    for source, tensors, constant in zip(sources, touched, constants, strict=True):
        arguments = [numbers[tensor] for tensor in tensors]
        if constant:
            if constant.key not in places:
                places[constant.key] = len(buffers)
                buffers.append(GpuBuffer(constant=constant))
            arguments.append(places[constant.key])
        function = GpuFunction(source.name, source.threads, source.local_bytes, images.get(source.name, b""))
        read_as_images = tuple(image._replace(buffer=arguments[image.buffer]) for image in source.images)
        launches.append(GpuLaunch(function, source.blocks, tuple(arguments), read_as_images))
    # A device that runs this needs only the images that it uses.
    pixels = max((image.pixels for source in sources for image in source.images), default=0)

    def described(value: Value, stored: Value) -> GpuTensor:
        return GpuTensor(value.name, value.type, storage.dtype(stored), numbers[stored])

    return GpuPartition(
        device.address,
        replace(lowered.settings.target, image_pixels=pixels),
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
) -> tuple[tuple[OpenClProgram, ...], Mapping[str, bytes]]:
    """The OpenCL programs, or each CUDA kernel's machine code by name."""
    target = lowered.settings.target
    if not sources:
        return (), {}
    if target.language == "cuda":
        from strop.backends.gpu import nvrtc

        return (), nvrtc.compile_all(sources, target, cache, afresh)
    from strop.runtime.gpu.drivers.opencl import OpenClDevice

    assert isinstance(device, OpenClDevice)
    # A GPU's driver builds several programs at once. Each has a few kernels, since starting the compiler takes time.
    texts = {source.name: source.text for source in sources}
    count = min(ceil_div(len(texts), _KERNELS_PER_PROGRAM), _MOST_PROGRAMS) if target.is_gpu else 1
    shares = (tuple(texts)[first::count] for first in range(count))
    programs = [OpenClProgram(names, program(target, map(texts.__getitem__, names))) for names in shares]
    keys = {each: cache_key(device.compiler, each.source) for each in programs}
    cached = {each: binary for each, key in keys.items() if not afresh and (binary := cache.get(key))}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = list(pool.map(device.build, [each for each in programs if each not in cached]))
    for each in built:
        if each.binary:
            cache.put(cache_key(device.compiler, each.source), each.binary)
    return (*built, *(replace(each, binary=binary, built_by=device.compiler) for each, binary in cached.items())), {}


def _constant(source: KernelSource) -> Constant | None:
    """Kernels with equal constants, such as the steps of an unrolled loop, get the same object."""
    data = source.packed_constants()
    return None if data is None else constant_of(data)
