"""The flags that say how a model file is read."""

import argparse
from dataclasses import replace

from strop.cli.options import count
from strop.errors import Error
from strop.importers import load_model
from strop.ir.model import Model


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("TFLite models")
    part = group.add_mutually_exclusive_group()
    part.add_argument("-x", "--subgraph-number", type=count, default=0, metavar="N", help="use this subgraph")
    part.add_argument("--signature", metavar="KEY", help="use this signature, with its names for inputs and outputs")
    group.add_argument(
        "--parse-unsupported", action="store_true", help="make unknown operators stand-ins, for a plug-in backend"
    )


def reads_whole_file(args: argparse.Namespace) -> bool:
    """Whether the model is the one that `Session` would make of the file by itself."""
    return not (args.subgraph_number or args.signature or args.parse_unsupported)


def open_model(path: str, args: argparse.Namespace) -> Model:
    model = load_model(path)
    if reads_whole_file(args):
        return model
    from strop.importers.tflite.model import TFLiteModel

    if not isinstance(model, TFLiteModel):
        if args.subgraph_number or args.signature:
            raise Error(f"{path} is not a TFLite model, and has no subgraphs or signatures; drop -x and --signature")
        return model
    subgraphs = model.document.subgraphs
    if args.subgraph_number >= len(subgraphs):
        raise Error(f"{path} has no subgraph {args.subgraph_number}; -x takes 0 to {len(subgraphs) - 1}")
    document = model.document
    if args.subgraph_number:  # the metadata describes the first subgraph
        document = replace(document, subgraphs=subgraphs[args.subgraph_number :], file=None)
    return TFLiteModel(document, args.signature, args.parse_unsupported)
