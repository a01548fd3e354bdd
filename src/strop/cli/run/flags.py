"""ExecuteNetwork's flags, and the rules between them."""

import argparse
import logging

from strop.cli.inputs import add_input_arguments
from strop.cli.models import add_model_arguments
from strop.cli.options import (
    add_memory_argument,
    add_session_arguments,
    comma_list,
    count,
    non_negative,
    positive,
    seconds,
)
from strop.cli.profiling_options import add_profiling_arguments
from strop.cli.source import add_compiled_argument
from strop.errors import Error

logger = logging.getLogger(__name__)

_FROM_THE_MODEL = "Strop takes it from the model"
_NO_EFFECT = {
    "model_format": ("-f", _FROM_THE_MODEL),
    "input_type": ("-y", _FROM_THE_MODEL),
    "output_type": ("-z", _FROM_THE_MODEL),
    "MLGOTuningFilePath": ("--MLGOTuningFilePath", "use --tuning-path, which covers the choice of algorithms"),
    "bf16_turbo_mode": ("--bf16-turbo-mode", "use --enable-fast-math"),
    "infer_output_shape": ("--infer-output-shape", "Strop always infers shapes"),
    "allow_expanded_dims": ("--allow-expanded-dims", "Strop always infers shapes"),
    "reuse_buffers": ("-R", "Strop always reuses its input buffers"),
    "import_inputs_if_aligned": ("--import-inputs-if-aligned", "Strop always reads its inputs in place"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "strop run -m MODEL [options]"
    model = parser.add_mutually_exclusive_group()
    model.add_argument("-m", "--model-path", metavar="MODEL", help="a .tflite, .onnx or .armnn file")
    model.add_argument("model", nargs="?", metavar="MODEL", help="the same, without -m")
    add_compiled_argument(model)
    parser.add_argument("-t", "--test-cases", metavar="CSV", help="run each row of this file as a command line")
    add_model_arguments(parser)
    add_session_arguments(parser)
    add_memory_argument(parser)
    add_input_arguments(parser)
    _add_outputs(parser)
    _add_timing(parser)
    _add_kernels(parser)
    _add_debugging(parser)
    add_profiling_arguments(parser)
    _add_legacy(parser)


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("outputs").add_argument
    add("-o", "--output-name", type=comma_list, metavar="NAMES", help="the outputs to show and write, in order")
    add(
        "-w",
        "--write-outputs-to-file",
        type=comma_list,
        action="extend",
        metavar="FILES",
        help="one file for each output (text or .npy), or several such sets",
    )
    add("-N", "--do-not-print-output", action="store_true", help="print no values")
    add("-l", "--dequantize-output", action="store_true", help="print and write quantised outputs as real values")
    add(
        "--labels",
        metavar="FILE",
        help="print the top classes, or the detections, under these names (default: the model's own)",
    )
    add("--top", type=positive, default=5, metavar="N", help="how many of them (default: 5)")


def _add_timing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("timing").add_argument
    add("-I", "--iterations", type=positive, default=1, metavar="N", help="the number of inferences (default: 1)")
    add("-P", "--thread-pool-size", type=count, default=0, metavar="N", help="run the iterations on N threads at once")
    add("-r", "--threshold-time", type=non_negative, default=0, metavar="MS", help="fail if an inference takes longer")


def _add_kernels(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tuning and compiled kernels").add_argument
    add("--tuning-path", metavar="FILE", help="the tuning file to use, or to make")
    add("--tuning-level", metavar="LEVEL", help="tune first: 1 rapid, 2 normal, 3 exhaustive (default: 0, only read)")
    add("--tuning-budget", type=seconds, metavar="SECONDS", help="stop tuning after this long")
    add("--cached-network-filepath", metavar="FILE", help="take compiled kernels from this file")
    add("--save-cached-network", action="store_true", help="write that file instead")


def _add_debugging(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("checking and debugging").add_argument
    add("-C", "--compare-output", type=comma_list, metavar="FILES", help="compare with files that -w wrote")
    add("-B", "--compare-output-with-backend", nargs="+", metavar="BACKENDS", help="compare with a run on these")
    add("-A", "--compare-with-tflite", action="store_true", help="compare with TFLite's reference arithmetic (CpuRef)")
    add("-p", "--print-intermediate-layers", action="store_true", help="print the outputs of every layer")
    add("-F", "--print-intermediate-layers-to-file", action="store_true", help="write them to the temporary folder")
    add("-v", "--visualize-optimized-model", action="store_true", help="write the steps as MODEL.dot, for Graphviz")
    add("--serialize-to-armnn", action="store_true", help="write the model as a .armnn file, and run nothing")


def _add_legacy(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("accepted for old scripts (see docs/command-line.md)").add_argument
    add("-T", "--tflite-executor", choices=("parser", "delegate", "opaquedelegate", "tflite"), default="parser")
    add("--armnn-tflite-delegate", action="store_true")
    add("-n", "--concurrent", action="store_true")
    add("-f", "--model-format", metavar="FORMAT")
    add("-y", "--input-type", metavar="TYPES")
    add("-z", "--output-type", metavar="TYPES")
    add("--MLGOTuningFilePath", metavar="FILE")
    add("-R", "--reuse-buffers", action="store_true")
    switches = "bf16-turbo-mode infer-output-shape allow-expanded-dims import-inputs-if-aligned"
    for name in switches.split():
        add(f"--{name}", action="store_true")


def settle(args: argparse.Namespace) -> None:
    """Refuse flags that contradict each other, and put old spellings in terms of the present ones."""
    args.model_path = args.compiled or args.model_path or args.model
    for broken, message in (
        (not args.model_path, "no model was given; name one with -m MODEL, or a compiled file with --compiled"),
        (args.tuning_level and not args.tuning_path, "Option 'tuning-level' requires option 'tuning-path'."),
        (args.tuning_budget and not args.tuning_level, "Option 'tuning-budget' requires option 'tuning-level'."),
        (
            args.save_cached_network and not args.cached_network_filepath,
            "Option 'save-cached-network' requires option 'cached-network-filepath'.",
        ),
        (args.bf16_turbo_mode and args.fp16_turbo_mode, "give --bf16-turbo-mode or --fp16-turbo-mode, not both"),
        (
            args.infer_output_shape and args.allow_expanded_dims,
            "give --infer-output-shape or --allow-expanded-dims, not both",
        ),
    ):
        if broken:
            raise Error(message)
    if args.armnn_tflite_delegate:
        args.tflite_executor = "delegate"
    if args.tflite_executor == "tflite":
        args.compute = ["CpuRef"]
    if args.concurrent:
        args.thread_pool_size = 1


def warn_of_legacy(args: argparse.Namespace) -> None:
    for name, (flag, reason) in _NO_EFFECT.items():
        if getattr(args, name):
            logger.warning("%s has no effect: %s", flag, reason)
    if args.tflite_executor == "tflite":
        logger.warning("-T tflite runs on CpuRef, which has the arithmetic of TFLite's reference kernels")
    elif args.tflite_executor != "parser":
        logger.warning("-T %s has no effect: Strop runs the whole model itself", args.tflite_executor)
    if args.concurrent:
        logger.warning("-n is deprecated and means a thread pool of 1; use -P")
