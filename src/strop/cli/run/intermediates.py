"""Prints the output of every layer (-p), or writes each to a file (-F)."""

import argparse
import os
import re
import tempfile
from pathlib import Path

from strop.api.debug import debug_tensors
from strop.api.session import Session
from strop.cli.terminal import say
from strop.errors import Error
from strop.files import writing
from strop.ir.types import Array

FOLDER = "ArmNNIntermediateLayerOutputs"


def show_intermediates(args: argparse.Namespace, session: Session, arrays: list[Array]) -> None:
    if args.print_intermediate_layers_to_file:
        folder = Path(tempfile.gettempdir(), FOLDER)
        folder.mkdir(mode=0o700, exist_ok=True)
        if hasattr(os, "getuid") and folder.lstat().st_uid != os.getuid():
            raise Error(f"{folder} belongs to another user; set TMPDIR to a folder of your own")
        for tensor in debug_tensors(session, arrays):
            name = re.sub(r"[^\w.-]", "_", tensor.layer, flags=re.ASCII)[-120:]
            with writing(folder / f"{tensor.guid:04}_{name}_{tensor.slot}.json", "the tensor", durable=False) as file:
                file.write(f"{tensor.line()}\n".encode())
        say(f"Info: The outputs of each layer are in {folder}")
    elif args.print_intermediate_layers:
        for tensor in debug_tensors(session, arrays):
            say(tensor.line())
