"""Prints and writes the outputs of `strop run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from strop.cli.files.labels import read_labels
from strop.cli.files.tensors import spelt_values, write_tensor
from strop.cli.run.answers import Answers
from strop.cli.run.report import Report
from strop.cli.terminal import say
from strop.errors import Error
from strop.ir.model import Model
from strop.ir.spelling import listed, spelt
from strop.ir.types import Array
from strop.runtime.quantization import dequantize

MOST_ON_A_TERMINAL, MOST_BESIDE_AN_ANSWER = 64, 8
_SHOWN_AT_EACH_END = 4


class Outputs:
    """Prints and writes the outputs of each iteration. `infos` are those that -o chose, in its order."""

    def __init__(self, args: argparse.Namespace, model: Model, report: Report) -> None:
        infos, self._report = model.outputs, report
        self._args, self._all, names = args, infos, [info.name for info in infos]
        if unknown := [name for name in args.output_name or () if name not in names]:
            raise Error(f"the model has no output named {unknown[0]!r}; its outputs are {listed(infos)}")
        self._positions = [*map(names.index, args.output_name)] if args.output_name else range(len(infos))
        self.infos = [infos[position] for position in self._positions]
        self._files = args.write_outputs_to_file or []
        self.sets = self.sets_among(self._files, "-w")
        self.sets_among(args.compare_output or [], "-C")
        read = [args.model_path, args.labels, args.tuning_path, *(args.input_tensor_data or ())]
        _check_writable(self._files, [*filter(None, read), *(args.compare_output or ())])
        stated = model.metadata.labels if report.answer_first else {}
        self._answers = Answers(self.infos, read_labels(args.labels) if args.labels else None, stated, args.top)
        self._latest_written: dict[str, int] = {}

    def sets_among(self, files: Sequence[str], flag: str) -> int:
        if files and (not self.infos or len(files) % len(self.infos)):
            raise Error(f"{flag} names {len(files)} file(s) for {len(self.infos)} output(s): {listed(self.infos)}")
        return len(files) // max(len(self.infos), 1)

    def files_of(self, number: int, files: Sequence[str]) -> Sequence[str]:
        """The set of files that belongs to an iteration."""
        return files and files[number * len(self.infos) % len(files) :][: len(self.infos)]

    def chosen(self, results: Sequence[Array]) -> list[Array]:
        """The arrays that are printed and written."""
        real = self._args.dequantize_output
        return [dequantize(results[i], self._all[i].quantization if real else None) for i in self._positions]

    def write(self, number: int, results: Sequence[Array]) -> None:
        if not self._files:
            return
        arrays = self.chosen(results)
        for info, array, path in zip(self.infos, arrays, self.files_of(number, self._files), strict=False):
            if self._latest_written.get(path, -1) <= number:  # on a pool, a later iteration may have ended first
                self._latest_written[path] = number
                write_tensor(path, info.name if self._args.tflite_executor == "parser" else None, array)
                output = f"{info.name} bindingId: '{self._all.index(info)}'"
                if self._report.answer_first:
                    self._report.note(f"Info: Wrote {info.name} to {path}")
                else:
                    say(f"Info: Writing output: {output} of iteration: {number + 1} to file: '{path}'")

    def show_answer(self, results: Sequence[Array]) -> None:
        say(*self._answers.lines([dequantize(results[i], self._all[i].quantization) for i in self._positions]))

    def show_values(self, results: Sequence[Array]) -> None:
        if not self._args.do_not_print_output:
            pairs, brief = zip(self.infos, self.chosen(results), strict=True), self._report.answer_first
            say(*(f"{info.name}: {_values(array, brief)}" for info, array in pairs))


def _check_writable(written: Sequence[str], read: Sequence[str]) -> None:
    kept = set(map(os.path.realpath, read))
    for path in written:
        if os.path.realpath(path) in kept:
            raise Error(f"-w would write over {path}, which this run reads; choose another path")
        if not Path(path).parent.is_dir():
            raise Error(f"cannot write {path}: its folder does not exist")


def _values(array: Array, brief: bool) -> str:
    most = MOST_BESIDE_AN_ANSWER if brief else MOST_ON_A_TERMINAL if sys.stdout.isatty() else array.size
    if array.size <= most:
        return spelt_values(array, "f")
    flat, numbers = array.ravel(), np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)
    first, last = spelt_values(flat[:_SHOWN_AT_EACH_END], "f"), spelt_values(flat[-_SHOWN_AT_EACH_END:], "f")
    where = spelt([int(i) for i in np.unravel_index(numbers.argmax(), array.shape)])
    summary = f"{array.size} values from {numbers.min():g} to {numbers.max():g}, the largest at {where}"
    if brief:
        return f"{summary}; -w writes them"
    return f"{first}... {last}({summary}; a pipe or -w gives them all)"
