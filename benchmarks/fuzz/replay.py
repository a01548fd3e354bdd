"""Prints the share of a reader's statements and branches that a corpus reaches, then that of its whole package.

python -m benchmarks.fuzz.replay READER CORPUS
"""

import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import coverage


def main():
    name, corpus = sys.argv[1:]
    measure = coverage.Coverage(data_file=None, branch=True, include=["*/strop/importers/*", "*/timeline/*"])
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere:
        with measure.collect(), redirect_stdout(nowhere), redirect_stderr(nowhere):
            from benchmarks.fuzz.campaign import confine, outcome  # a module's definitions run as it is imported
            from benchmarks.fuzz.readers import READERS

            confine()
            reader, case = READERS[name], Path(folder, f"case.{name}")
            for path in Path(corpus).iterdir():
                case.write_bytes(path.read_bytes())
                outcome(reader, case)
        package = f"*/strop/{reader.package.replace('.', '/')}"
        groups = ([f"{package}/{module}.py" for module in reader.modules], [f"{package}/*"])
        print(*(f"{measure.report(include=group, file=nowhere):.1f}%" for group in groups))


if __name__ == "__main__":
    main()
