"""Writes a compiled model as a C library: a header, an object that holds the code and the weights, and an example."""

from pathlib import Path

from strop.artifact.compiled import CompiledModel
from strop.backends.cpu.c.exported import exported
from strop.backends.cpu.c.header import example, header
from strop.backends.cpu.c.module import object_file
from strop.backends.cpu.target import Target
from strop.errors import Error
from strop.files import writing


def write_c_library(compiled: CompiledModel, folder: Path, prefix: str, target: Target) -> None:
    model = exported(compiled)
    files = {
        "model.o": object_file(model, prefix, target),
        "model.h": header(model, prefix, target).encode(),
        "example.c": example(prefix).encode(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}; choose another path") from None
    for name, content in files.items():
        with writing(folder / name, "the file") as stream:
            stream.write(content)
