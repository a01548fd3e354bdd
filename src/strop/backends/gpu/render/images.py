"""Lets an OpenCL kernel read tensors through images, and so through the texture cache.

An image lies over the tensor's own buffer. Nothing is copied, and no other kernel needs to know of it.
"""

from collections.abc import Collection

from strop.artifact.gpu import GpuImage, GpuTarget
from strop.backends.gpu.render.source import constant_offsets, is_constant
from strop.ir.graph import Value
from strop.ir.size import is_open

CHANNELS = 4
MOST_IMAGES = 4
"""Of one kernel. Every device that has images allows eight."""


class Images:
    """The images of one kernel. Only `wanted` tensors are read through them.

    All constants share one buffer, in which `constants` must come first, in that order.
    """

    def __init__(self, target: GpuTarget) -> None:
        self.wanted: Collection[Value] = ()
        self.constants: list[Value] = []
        self._most_pixels = target.image_pixels
        self._pixels: dict[tuple[Value | None, int], int] = {}

    def find(self, tensor: Value, nbytes: int, pixel_bytes: int) -> tuple[str, int] | None:
        """The name of an image that holds `tensor`, and the tensor's first pixel; None if there can be none."""
        if tensor not in self.wanted or is_open(nbytes):
            return None
        key, constants, first = (None if is_constant(tensor) else tensor, pixel_bytes), self.constants, 0
        if is_constant(tensor):
            constants = list(dict.fromkeys([*constants, tensor]))
            first = constant_offsets(constants)[constants.index(tensor)] // pixel_bytes
        end = first + nbytes // pixel_bytes
        if not first < end <= self._most_pixels or len({*self._pixels, key}) > MOST_IMAGES:
            return None
        self.constants, self._pixels[key] = constants, max(end, self._pixels.get(key, 0))
        return f"image{list(self._pixels).index(key)}", first

    @property
    def parameters(self) -> list[str]:
        return [f"__read_only image1d_buffer_t image{number}" for number in range(len(self._pixels))]

    def described(self, arguments: list[Value]) -> tuple[GpuImage, ...]:
        """`arguments` are the kernel's tensors."""
        return tuple(
            GpuImage(arguments.index(tensor) if tensor else len(arguments), pixel_bytes, pixels)
            for (tensor, pixel_bytes), pixels in self._pixels.items()
        )
