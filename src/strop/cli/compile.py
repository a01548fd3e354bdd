"""`strop compile`: writes a compiled file, or an object and a header for C."""

import argparse
from pathlib import Path

from strop.api.compile import FORMATS, compile
from strop.cli.inputs import add_input_arguments, read_input_sets, shaped_inputs
from strop.cli.models import add_model_arguments, open_model, reads_whole_file
from strop.cli.options import add_memory_argument, add_session_arguments, comma_list, positive, session_keywords
from strop.cli.terminal import say
from strop.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Free dimensions stay open unless -s fixes them. -d gives a sample, for a model that needs one."
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .tflite, .onnx or .armnn file")
    add("-o", "--output", required=True, metavar="PATH", help="the file to write, or for C the folder")
    add("--format", choices=FORMATS, default="strop", help="a file for strop.load (the default), or C")
    add("--prefix", metavar="NAME", help="for C: what every symbol starts with (default: the model's name)")
    add("--system", type=comma_list, action="extend", metavar="SYSTEMS", help="linux, windows or macos (default: this)")
    add("--tuning-path", metavar="FILE", help="use this tuning file, which may be another machine's")
    add("--max-sizes", type=_pairs, action="extend", metavar="NAME=N,...", help="the most that free dimensions can be")
    add("--state", type=_pairs, action="extend", metavar="INPUT=OUTPUT,...", help="feed these outputs back to inputs")
    add_memory_argument(parser)
    add_session_arguments(parser, several_devices=True)
    add_model_arguments(parser)
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> int:
    output, keywords = Path(args.output), session_keywords(args)
    for path in (args.model, args.tuning_path, *(args.input_tensor_data or ())):
        if path and output.resolve() == Path(path).resolve():
            raise Error(f"-o {output} is a file that this command reads; choose another name")
    try:
        keywords["max_sizes"] = {name: positive(size) for name, size in args.max_sizes or ()}
    except argparse.ArgumentTypeError as error:
        raise Error(f"--max-sizes: {error}") from None
    model = open_model(args.model, args) if args.input_tensor_data or args.input_tensor_shape else None
    if model:
        infos = shaped_inputs(args, model.inputs)
        if "shapes" in keywords:
            keywords["shapes"] = [info.shape for info in infos]
        if len(sets := read_input_sets(args, infos, model)) > 1:
            raise Error(f"-d names {len(sets)} sets of inputs, and a sample is one; give one file for each input")
        keywords["inputs"] = sets[0] if sets else None
    compile(
        args.model if reads_whole_file(args) else model or open_model(args.model, args),
        output,
        system=args.system,
        tuning=args.tuning_path,
        state=dict(args.state) if args.state else None,
        format=args.format,
        prefix=args.prefix,
        **keywords,
    )
    if args.format == "c":
        say(f"Wrote model.h, model.o ({_size(output / 'model.o')}) and example.c in {output}")
    elif output.is_file():
        say(f"Wrote {output} ({_size(output)})")
    return 0


def _size(path: Path) -> str:
    size = path.stat().st_size
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [item.rpartition("=")[::2] for item in comma_list(text)]
    if not all(map(all, pairs)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of NAME=VALUE")
    return pairs
