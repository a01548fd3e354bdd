"""Decodes a picture file to the 8-bit pixels that a viewer would show."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from strop.cli.files import unreadable
from strop.errors import Error
from strop.ir.types import U8, Array

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# Not every format of Pillow's, since some of them start other programs.
_FORMATS = ("AVIF", "BMP", "DIB", "GIF", "ICO", "JPEG", "JPEG2000", "PNG", "PPM", "QOI", "TIFF", "WEBP", "TGA")
_AS_ARRAY = "save it with 8 bits a channel, or give the values as .npy"

logger = logging.getLogger(__name__)


def holds_picture(path: str) -> bool:
    """Whether the file begins as one of the common formats that no text could be taken for."""
    if not find_spec("PIL"):  # on a board with NumPy alone
        return False
    from PIL import Image

    try:
        with _without_warnings(), Image.open(path, formats=("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP")):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def read_pixels(path: str, mode: str, height: int | str, width: int | str) -> Array:
    """[height, width, channels] in one of Pillow's modes. A size that is a name is the picture's own."""
    from PIL import Image, ImageOps

    Image.init()
    try:
        with _without_warnings(), Image.open(path, formats=[f for f in _FORMATS if f in Image.OPEN]) as stored:
            if stored.format != "MPO" and getattr(stored, "is_animated", False):  # MPO's others are previews
                logger.warning("%s holds several frames; taking the first", path)
            picture = ImageOps.exif_transpose(stored)
            if picture.mode[0] in "IF":  # `convert` would clip these
                wide = picture.mode != "I" or stored.format != "TIFF"
                picture = Image.fromarray(_eight_bits(path, np.asarray(picture), wide))
            if mode != "RGBA" and ("transparency" in picture.info or picture.mode in ("LA", "PA", "RGBA")):
                picture = _on_white(path, picture.convert("RGBA"))
            size = (
                picture.width if isinstance(width, str) else width,
                picture.height if isinstance(height, str) else height,
            )
            return np.atleast_3d(np.asarray(picture.convert(mode).resize(size, Image.Resampling.BILINEAR)))
    except (
        OSError,
        ValueError,
        TypeError,
        SyntaxError,
        EOFError,
        IndexError,
        RuntimeError,
        Image.DecompressionBombError,
    ) as error:
        if isinstance(error, OSError) and error.strerror:
            raise unreadable(path, error) from None
        raise Error(f"cannot decode the picture {path} ({error}); save it again as PNG or JPEG") from None


@contextmanager
def _without_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _eight_bits(path: str, values: Array, sixteen_bits: bool) -> Array:
    """White is 1 in floats and 65535 in 16 bits. Signed and 32-bit integers have no agreed white."""
    span = f"from {values.min():g} to {values.max():g}"
    if values.dtype.kind == "f":
        if not -0.002 < values.min() <= values.max() < 1.002:
            raise Error(f"{path} holds floats {span}, outside the range 0 to 1; {_AS_ARRAY}")
        return np.asarray(np.rint(values.clip(0, 1) * 255), U8)
    if not sixteen_bits:
        if not 0 <= values.min() <= values.max() <= 255:
            raise Error(f"{path} holds signed or 32-bit integers {span}, outside the range 0 to 255; {_AS_ARRAY}")
        return values.astype(U8)
    if 0 < values.max() < 256:
        raise Error(f"{path} has 16 bits a pixel, but its range is only {span}, which is black; {_AS_ARRAY}")
    if 0 < values.max() < 4096:
        logger.warning("%s has 16 bits a pixel, but its range is only %s, so it reads as nearly black", path, span)
    return (values >> 8).astype(U8)


def _on_white(path: str, picture: "Picture") -> "Picture":
    """The colour that is stored under a transparent pixel is arbitrary, and mostly black."""
    from PIL import Image

    if np.asarray(picture.getchannel("A")).min() == 255:
        return picture
    shown = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if np.asarray(shown).min() == 255:
        raise Error(f"{path} is transparent where it is not white, so nothing shows; save it on a background")
    logger.warning("%s is partly transparent; laying it on white", path)
    return shown
