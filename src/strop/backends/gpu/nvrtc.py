"""Compiles CUDA C to machine code. It needs no GPU, and runs without the GIL."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import nvrtc

from strop.artifact.gpu import GpuTarget
from strop.backends.gpu.render.dialect import program
from strop.backends.gpu.render.source import KernelSource, cache_key
from strop.errors import ScheduleRefused, Unavailable
from strop.plan.backend import CodeCache
from strop.runtime.gpu.drivers import DRIVERS


def version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError:
        raise Unavailable(f"NVRTC was not found; {DRIVERS['cuda']}") from None
    return f"{major}.{minor}"


def supports(capability: int) -> bool:
    return capability in nvrtc.nvrtcGetSupportedArchs()[1]


def compile_all(
    sources: Sequence[KernelSource], target: GpuTarget, cache: CodeCache, afresh: bool = False
) -> dict[str, bytes]:
    """The machine code of each distinct source, by name."""
    architecture = f"sm_{target.capability}" + "a" * target.warpgroups
    options = [f"--gpu-architecture={architecture}", "--fmad=false", "--std=c++17", "--disable-warnings"]
    texts = {source.name: program(target, [source.text]) for source in sources}
    keys = {name: cache_key("NVRTC", version(), *options, text) for name, text in texts.items()}
    images = {name: image for name, key in keys.items() if not afresh and (image := cache.get(key))}
    missing = [name for name in texts if name not in images]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, image in zip(
            missing, pool.map(lambda name: _compile(name, texts[name], options), missing), strict=True
        ):
            images[name] = image
            cache.put(keys[name], image)
    return images


def _compile(name: str, text: str, options: Sequence[str]) -> bytes:
    _, handle = nvrtc.nvrtcCreateProgram(text.encode(), f"{name}.cu".encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(handle)[1])
            nvrtc.nvrtcGetProgramLog(handle, log)
            raise ScheduleRefused(f"NVRTC could not build {name}: {' '.join(log[:-1].decode().split())[:500]}")
        image = bytearray(nvrtc.nvrtcGetCUBINSize(handle)[1])
        nvrtc.nvrtcGetCUBIN(handle, image)
        return bytes(image)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
