"""The flags that say what a model is run on, and the input sets that they give."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from strop.api.inputs import checked_shapes, implied_shapes
from strop.cli.files.arrays import holds_all
from strop.cli.files.pictures import Normalisation, is_picture, read_picture
from strop.cli.files.tensors import read_tensor
from strop.cli.options import comma_list
from strop.cli.terminal import say
from strop.errors import Error
from strop.ir.model import Model
from strop.ir.spelling import listed
from strop.ir.types import Array, TensorInfo, TensorType
from strop.tuning.samples import Result, with_samples


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs")
    group.add_argument(
        "-d",
        "--input-tensor-data",
        type=comma_list,
        action="extend",
        metavar="FILES",
        help="one file for each input (text, .npy, .npz, ONNX .pb, raw .bin or a picture), or several such sets",
    )
    group.add_argument(
        "-i", "--input-name", type=comma_list, metavar="NAMES", help="the inputs, in the order of -d and -s"
    )
    group.add_argument(
        "-q", "--quantize-input", action="store_true", help="the files hold real values: quantise them to the input"
    )
    group.add_argument(
        "--mean",
        type=_numbers,
        metavar="M[,M,M]",
        help="pictures become (pixel - mean) / std (default: an 8-bit input's whole range; "
        "for floats, what the model's metadata says, or -1 to 1)",
    )
    group.add_argument("--std", type=_divisors, metavar="S[,S,S]", help="see --mean; pixels run from 0 to 255")
    group.add_argument("--bgr", action="store_true", help="give a picture's channels as blue, green, red")


def shaped_inputs(args: argparse.Namespace, infos: Sequence[TensorInfo]) -> list[TensorInfo]:
    """The model's inputs, in its own order, with the shapes that -s gave them."""
    positions = _positions(args, infos)
    if not (shapes := args.input_tensor_shape):
        return list(infos)
    if len(shapes) != len(infos):
        raise Error(f"-s gives {len(shapes)} shape(s) for {len(infos)} input(s); separate inputs with ':'")
    checked = checked_shapes(infos, [shapes[position] for position in positions])
    return [replace(info, shape=shape) for info, shape in zip(infos, checked, strict=True)]


def read_input_sets(
    args: argparse.Namespace, infos: Sequence[TensorInfo], model: Model, tell: Callable[[str], None] = say
) -> list[list[Array]]:
    """The sets of arrays that -d names, each in model order. `infos` come from `shaped_inputs`.

    `tell` takes the line that says how each picture became values.
    """
    paths = args.input_tensor_data or []
    if not paths:
        return []
    if len(paths) == 1 < len(infos) and holds_all(paths[0], [info.name for info in infos]):
        paths = paths * len(infos)
    if not infos or len(paths) % len(infos):
        raise Error(f"-d names {len(paths)} file(s), but the model has {len(infos)} input(s): {listed(infos)}")
    positions = _positions(args, infos)
    read = partial(_read, args, model, tell)
    return [
        [read(paths[start + position], info) for info, position in zip(infos, positions, strict=True)]
        for start in range(0, len(paths), len(infos))
    ]


def with_random_inputs(infos: Sequence[TensorInfo], use: Callable[[list[Array]], Result]) -> tuple[list[Array], Result]:
    """Seeded inputs that `use` accepts, and what it gave."""
    shapes = implied_shapes(infos)
    return with_samples([TensorType(info.dtype, shape) for info, shape in zip(infos, shapes, strict=True)], use)


def _positions(args: argparse.Namespace, infos: Sequence[TensorInfo]) -> list[int]:
    """Where each of the model's inputs stands in the lists of -d and -s."""
    if not args.input_name:
        return list(range(len(infos)))
    if sorted(args.input_name) != sorted(info.name for info in infos):
        raise Error(f"-i {','.join(args.input_name)} must name each of the model's inputs once: {listed(infos)}")
    return [args.input_name.index(info.name) for info in infos]


def _read(args: argparse.Namespace, model: Model, tell: Callable[[str], None], path: str, info: TensorInfo) -> Array:
    if not is_picture(path):
        return read_tensor(path, info, args.quantize_input)
    # As in TFLite's own task library, an 8-bit input takes plain pixels whatever the metadata says.
    stated = None if args.mean or args.std or info.dtype.itemsize == 1 else model.metadata.normalization.get(info.name)
    bgr = args.bgr or model.metadata.get("Image.BitmapPixelFormat", "").lower().startswith("bgr")
    normalisation = Normalisation(*stated, bgr) if stated else Normalisation(args.mean, args.std, bgr)
    picture = read_picture(path, info, normalisation)
    source = ", as the model's metadata says" if stated else ""
    tell(f"Info: Picture {path} goes to {info.name!r}: {normalisation.describe(info)}{source}")
    return picture


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(item) for item in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or one for each channel")
    return numbers


def _divisors(text: str) -> list[float]:
    numbers = _numbers(text)
    if 0 in numbers:
        raise argparse.ArgumentTypeError("pixels cannot be divided by 0")
    return numbers
