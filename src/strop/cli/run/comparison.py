"""Compares a run's outputs with files or with other backends (-A, -B and -C). A difference is not an error."""

import argparse
from collections.abc import Sequence

import numpy as np

from strop.cli.difference import Difference
from strop.cli.files.arrays import is_array_file
from strop.cli.files.tensors import read_tensor, spelt_values
from strop.cli.options import backend_list
from strop.cli.run.outputs import Outputs
from strop.cli.source import Source
from strop.cli.terminal import say
from strop.ir.types import Array, TensorInfo


class Comparisons:
    """The files and reference sessions that each iteration's outputs are compared with."""

    def __init__(self, args: argparse.Namespace, source: Source) -> None:
        self._files = args.compare_output or []
        lists = [args.compare_output_with_backend, args.compare_with_tflite and ["CpuRef"]]
        self._sessions = [
            source.session(backend_list(words), device=args.device, plugins=args.dynamic_backends_path)
            for words in lists
            if words
        ]

    def show(self, number: int, inputs: list[Array], results: Sequence[Array], outputs: Outputs) -> None:
        if not (self._files or self._sessions):
            return
        arrays = outputs.chosen(results)
        for info, array, path in zip(outputs.infos, arrays, outputs.files_of(number, self._files), strict=False):
            stored = read_tensor(path, TensorInfo(info.name, array.shape, array.dtype), role="output")
            _show(info.name, path, array if is_array_file(path) else _as_written(array, stored), stored)
        for session in self._sessions:
            for info, array, other in zip(outputs.infos, arrays, outputs.chosen(session.run(inputs)), strict=True):
                _show(info.name, ",".join(session.backends), array, other)


def _as_written(array: Array, stored: Array) -> Array:
    """Text keeps six digits of a float, so a value that -w would write the same way counts as equal."""
    if array.dtype.kind != "f":
        return array
    rounded = np.array(spelt_values(array, "g").split(), np.float64).astype(array.dtype).reshape(array.shape)
    return np.where(rounded == stored, stored, array)


def _show(name: str, source: str, array: Array, other: Array) -> None:
    say(f"Info: Output {name} against {source}: {Difference.between(array, other)}")
    if array.shape == other.shape:
        ours, theirs = (np.frombuffer(each.tobytes(), np.uint8).astype(np.float64) for each in (array, other))
        say(f"Byte level root mean square error: {np.sqrt(np.square(ours - theirs).sum() / max(ours.size, 1)):g}")
