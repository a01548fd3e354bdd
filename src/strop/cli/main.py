"""The `strop` command: picks a subcommand, and turns every refusal into one line and exit status 1."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from strop import __version__
from strop.cli.parser import Parser
from strop.cli.terminal import LogLines, printable
from strop.errors import Error

# Each is the module strop.cli.NAME, with `add_arguments` and `run`. Only the one asked for is imported.
COMMANDS = {
    "run": "run a model, with the flags of Arm NN's ExecuteNetwork",
    "inspect": "show a model's inputs, outputs, operators and steps",
    "compile": "write a model as a file that runs without the compiler, or as C",
    "compare": "run a model in two configurations and find where they differ",
    "tune": "find the fastest kernels for models on this machine",
    "tuning": "show or merge tuning files",
    "bench": "time models, untuned and tuned",
    "profile": "show where a model's time goes",
    "timeline": "decode a profiling capture",
    "devices": "list the devices that can run models here",
}

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names and labels may hold what the locale lacks
    logger, handler = logging.getLogger("strop"), LogLines()
    logger.addHandler(handler)
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python flushes once more at exit, and must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError) as error:
        return _refuse(str(error))
    except ModuleNotFoundError as error:  # after `pip install --no-deps`, which is enough for --compiled alone
        elsewhere = "a 32-bit Python cannot compile, so use 'strop compile' elsewhere and --compiled here"
        cure = elsewhere if sys.maxsize < 2**32 and error.name != "PIL" else "run 'pip install strop' to get all of it"
        return _refuse(f"this needs the module {error.name}, which is missing; {cure}")
    except MemoryError:
        return _refuse("out of memory; use smaller shapes or a machine with more")
    except KeyboardInterrupt:
        print("Interrupted", file=sys.stderr)
        return INTERRUPTED
    finally:
        logger.removeHandler(handler)


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        return _explain(argv)
    name, *rest = argv
    command = import_module(f"strop.cli.{name}")
    parser = Parser(prog=f"strop {name}", description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}.")
    command.add_arguments(parser)
    if name == "run" and not rest:  # as ExecuteNetwork does
        parser.print_help()
        return 0
    status: int = command.run(parser.parse_args(rest))
    return status


def _explain(argv: list[str]) -> int:
    parser = Parser(
        prog="strop",
        usage="strop COMMAND [options]",
        description="Runs TFLite and ONNX models on CPUs and GPUs through generated, tuned kernels.",
        epilog="commands:\n"
        + "".join(f"  {name:10}{summary}\n" for name, summary in COMMANDS.items())
        + "\n'strop COMMAND --help' lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"strop {__version__}")
    if argv and argv[0] not in ("-h", "--help", "--version"):
        raise Error(f"unknown command {argv[0]!r}; choose from {', '.join(COMMANDS)}")
    parser.parse_args(argv[:1])
    parser.print_help()
    return 0


def _refuse(message: str) -> int:
    with suppress(OSError):
        sys.stdout.flush()  # the refusal is the last line of a log that holds both streams
    print(f"Error: {printable(message)}", file=sys.stderr)
    return 1
