"""Pictures as model inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from strop.cli.files.pixels import holds_picture, read_pixels
from strop.errors import Error, refusing_exhaustion
from strop.ir.spelling import spelt
from strop.ir.types import I8, U8, Array, TensorInfo
from strop.runtime.quantization import quantize

_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".ico", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg",
    ".jpg", ".jxl", ".mpo", ".pbm", ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".svg", ".tga", ".tif", ".tiff",
    ".webp",
}  # fmt: skip
_TENSOR_SUFFIXES = {".bin", ".csv", ".npy", ".npz", ".pb", ".raw", ".tsv", ".txt"}
_MODES: dict[int | str, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_MID_GREY = 127.5


@dataclass(frozen=True)
class Normalisation:
    """real = (pixel - mean) / std, with pixels from 0 to 255. Each holds one number, or one for each channel."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False

    def resolved(self, info: TensorInfo) -> tuple[Sequence[float], Sequence[float]] | None:
        """The mean and std for this input, or None if pixels are stored as they are."""
        if self.mean or self.std:
            return self.mean or [0.0], self.std or [1.0]
        if info.dtype in (U8, I8) or (info.dtype.kind != "f" and info.quantization is None):
            return None
        return [_MID_GREY], [_MID_GREY]

    def describe(self, info: TensorInfo) -> str:
        order = "BGR " if self.bgr else ""
        if (resolved := self.resolved(info)) is None:
            return f"{order}pixels {'less 128' if info.dtype == I8 else 'as they are'}"
        mean, std = (",".join(f"{number:g}" for number in numbers) for numbers in resolved)
        return f"({order}pixel - {mean}) / {std}"


def is_picture(path: str) -> bool:
    """By its extension or, if that is none of a picture's or a tensor's, by its content."""
    suffix = Path(path).suffix.lower()
    return suffix in _SUFFIXES or (suffix not in _TENSOR_SUFFIXES and Path(path).is_file() and holds_picture(path))


@refusing_exhaustion
def read_picture(path: str, info: TensorInfo, normalisation: Normalisation) -> Array:
    """The picture, stretched to the input's size, in its layout and type. A free size is the picture's own."""
    height, width, channels, channels_first = _layout(info)
    pixels = read_pixels(path, _MODES[channels], height, width)
    if normalisation.bgr and pixels.shape[2] >= 3:
        pixels = pixels[..., [2, 1, 0, *range(3, pixels.shape[2])]]
    if (resolved := normalisation.resolved(info)) is None:
        values = pixels.astype(np.int16) - (128 if info.dtype == I8 else 0)
    else:
        if not {len(numbers) for numbers in resolved} <= {1, channels}:
            raise Error(f"--mean and --std take one number, or one for each of the input's {channels} channel(s)")
        values = (pixels - np.array(resolved[0], np.float32)) / np.array(resolved[1], np.float32)
        if info.quantization:
            values = quantize(values, info.quantization, info.dtype)
        elif info.dtype.kind != "f":
            raise Error(
                f"input {info.name!r} is {info.dtype} with no scale, and takes plain pixels; drop --mean, --std"
            )
    values = values.transpose(2, 0, 1) if channels_first else values
    rank = len(info.shape or ())
    values = values[..., 0] if rank == 2 or (rank == 3 and _is_grey_batch(info)) else values
    return np.ascontiguousarray(values.reshape((1,) * (rank - values.ndim) + values.shape), info.dtype)


def _is_grey_batch(info: TensorInfo) -> bool:
    """Whether a shape of rank 3 is [batch, height, width]."""
    shape = info.shape or ()
    return shape[-1] not in _MODES and (shape[0] == 1 or isinstance(shape[0], str))


def _layout(info: TensorInfo) -> tuple[int | str, int | str, int | str, bool]:
    """Height, width, channels, and whether channels come first."""
    shape = info.shape or ()
    if len(shape) == 3 and _is_grey_batch(info):
        return shape[1], shape[2], 1, False
    if len(shape) == 2 and all(isinstance(size, int) and size > 1 for size in shape):
        return shape[0], shape[1], 1, False
    if len(shape) >= 3 and all(size == 1 or isinstance(size, str) for size in shape[:-3]):
        if shape[-1] in _MODES:
            return shape[-3], shape[-2], shape[-1], False
        if shape[-3] in _MODES:
            return shape[-2], shape[-1], shape[-3], True
    raise Error(f"input {info.name!r} {spelt(info.shape)} is not the shape of one picture; give it as .npy or text")
