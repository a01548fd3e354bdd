"""One process of the guided fuzzer: python -m benchmarks.fuzz.worker READER FOLDER [libFuzzer's flags]."""

import random
import re
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import atheris
from google.protobuf.message import DecodeError

with atheris.instrument_imports(include=["strop.importers", "strop.profiling.timeline"], enable_loader_override=False):
    from benchmarks.fuzz.campaign import SOUND, confine, outcome
    from benchmarks.fuzz.readers import READERS

    import_module(f"strop.{READERS[sys.argv[1]].package}")


def main():
    name, folder, *flags = sys.argv[1:]
    reader = READERS[name]
    case = Path(tempfile.mkdtemp(), f"case.{name}")

    def try_case(data):
        """A traceback is kept, once for each line that raises, and the search goes on."""
        case.write_bytes(data)
        if (found := outcome(reader, case)) not in SOUND:
            place = re.sub(r"\W+", "-", found.partition(": ")[0])
            Path(folder, "findings", f"{name}-{place}").write_bytes(data)
        case.unlink()

    def mutate(data, longest, seed):
        """Half of the changes keep the file's structure, which libFuzzer's own seldom do."""
        if seed % 2:
            with suppress(ValueError, IndexError, DecodeError):  # no structure is left to change
                return reader.mutation(random.Random(seed), data)[:longest]
        return atheris.Mutate(data, longest)

    confine()
    atheris.Setup([sys.argv[0], *flags], try_case, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
