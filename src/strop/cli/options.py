"""The flags that every subcommand with a Session shares."""

import argparse
import math
import re
from collections.abc import Iterable
from typing import Any

_BYTE_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def add_session_arguments(parser: argparse.ArgumentParser, several_devices: bool = False) -> None:
    group = parser.add_argument_group("backends")
    group.add_argument(
        "-c",
        "--compute",
        nargs="+",
        action="extend",
        metavar="BACKENDS",
        help="backends in order of preference, such as GpuAcc,CpuAcc,CpuRef, or auto (default: CpuAcc,CpuRef)",
    )
    group.add_argument(
        "--number-of-threads", type=count, default=0, metavar="N", help="CpuAcc's threads (default: one for each CPU)"
    )
    group.add_argument("-b", "--dynamic-backends-path", metavar="FOLDER", help="look for plug-in backends here too")
    if several_devices:
        help = "the targets to compile for, such as cpu:dotprod,cpu:neon (default: this processor)"
        group.add_argument("--device", type=comma_list, action="extend", metavar="DEVICES", help=help)
    else:
        group.add_argument("--device", help="the device to use, as 'strop devices' names it")
    group.add_argument("--fp16-turbo-mode", action="store_true", help="compute in half precision where that pays")
    group.add_argument("--enable-fast-math", action="store_true", help="allow kernels that trade accuracy for speed")
    group.add_argument(
        "-s", "--input-tensor-shape", type=shapes, metavar="SHAPES", help="one shape for each input: 1,3,320,320:1,8"
    )


def add_memory_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--memory-limit", type=byte_count, metavar="BYTES", help="refuse a model that needs more memory, as 512M or 2G"
    )


def add_remote_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remote", metavar="COMMAND", help="compile here and measure on a board, as in 'ssh pi@board python3'"
    )


def session_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for Session and tune, for the flags that were given."""
    keywords = {
        "backends": backend_list(args.compute or []),
        "threads": args.number_of_threads,
        "device": args.device,
        "fp16": args.fp16_turbo_mode,
        "fast_math": args.enable_fast_math,
        "shapes": args.input_tensor_shape,
        "plugins": args.dynamic_backends_path,
        "memory_limit": getattr(args, "memory_limit", None),
    }
    return {name: value for name, value in keywords.items() if value}


def backend_list(words: Iterable[str]) -> list[str] | str:
    """The backends in words that may each hold several, without repeats; or "auto"."""
    names = list(dict.fromkeys(name for word in words for name in word.replace(",", " ").split()))
    return "auto" if names == ["auto"] else names


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def count(text: str) -> int:
    """An argument that is a whole number, zero or more."""
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def positive(text: str) -> int:
    """An argument that is a whole number, one or more."""
    if not text.strip().isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def byte_count(text: str) -> int:
    """An argument that is a number of bytes. K, M and G are powers of 1024."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?)(?:I?B)?", text.strip().upper())
    if not found or (size := int(float(found[1]) * _BYTE_UNITS[found[2]])) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of bytes, such as 512M or 2G")
    return size


def non_negative(text: str) -> float:
    """An argument that is a finite number, zero or more."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return value


def seconds(text: str) -> float:
    """An argument that is a time above zero."""
    if not (value := non_negative(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return value


def shapes(text: str) -> list[tuple[int, ...]]:
    """An argument with commas between dimensions, and colons or semicolons between inputs. A scalar is empty."""
    return [tuple(map(count, comma_list(shape))) for shape in re.split("[:;]", text)]
