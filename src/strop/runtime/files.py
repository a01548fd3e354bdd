"""Opens compiled files."""

import io
import mmap
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from strop.artifact.alignment import aligned_empty
from strop.artifact.compiled import Build, CompiledModel
from strop.artifact.container import MAGIC, Container
from strop.errors import Error, Unavailable, refusing_exhaustion
from strop.files import FilePath, checked_path
from strop.runtime.cpu.host import why_not_runnable

if TYPE_CHECKING:
    from strop.artifact.gpu import GpuPartition

_MAPPED_FROM_BYTES = 32 << 20
"""A smaller file is copied, so that writing over it later cannot change a model that is loaded."""


class NotCompiled(Error):
    """The file is of another kind."""


@refusing_exhaustion
def read_compiled(path: FilePath, noun: str = "the compiled file") -> CompiledModel:
    """Raises Damaged with the bare reason, NotCompiled, or Error for a file that cannot be read."""
    try:
        with checked_path(path, noun).open("rb") as file:
            if not MAGIC.startswith(file.read(len(MAGIC))):
                raise NotCompiled(
                    f"{path} is not a compiled file, or its start is damaged; make one with strop compile"
                )
            if (size := os.fstat(file.fileno()).st_size) >= _MAPPED_FROM_BYTES:
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
                return CompiledModel.read(Container(data, file))
            file.seek(0)
            data = aligned_empty(size)
            return CompiledModel.read(Container(data[: file.readinto(data.data)]))
    except OSError as error:
        raise Error(f"cannot read {noun} {path}: {error.strerror}; check the path") from None


def compiled_as_bytes(compiled: CompiledModel) -> bytes:
    compiled.write(stream := io.BytesIO())
    return stream.getvalue()


def compiled_from_bytes(data: bytes) -> CompiledModel:
    aligned = aligned_empty(len(data))
    aligned[:] = np.frombuffer(data, np.uint8)
    return CompiledModel.read(Container(aligned))


def best_build(builds: Sequence[Build]) -> Build:
    """Raises Unavailable, with the reasons, if this machine can run none."""
    reasons = []
    for build in builds:
        if not (reason := why_not_here(build)):
            return build
        reasons.append(reason)
    raise Unavailable("; ".join(dict.fromkeys(reasons)))


def why_not_here(build: Build) -> str | None:
    """Why this machine's processor or GPUs cannot run a build, or None if they can."""
    if build.platform and (reason := why_not_runnable(build.platform)):
        return reason
    for partition in _gpu_partitions(build):
        from strop.runtime.gpu.placement import device_for

        try:
            device_for(partition)
        except Unavailable as error:
            return str(error)
    return None


def gpus_of(build: Build) -> list[str]:
    """The devices that a build was compiled for, such as "cuda:0"."""
    return list(dict.fromkeys(partition.address for partition in _gpu_partitions(build)))


def _gpu_partitions(build: Build) -> list["GpuPartition"]:
    parts = (part for region in build.regions for part in region.program.partitions)
    return [cast("GpuPartition", part.code) for part in parts if part.backend == "GpuAcc"]
