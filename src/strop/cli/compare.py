"""`strop compare`: runs a model in two configurations, and finds the first layer where their results differ."""

import argparse
import bisect
from collections.abc import Callable
from typing import Any, TypeAlias

from strop.api.debug import intermediates
from strop.api.session import Session
from strop.cli.difference import Difference
from strop.cli.inputs import add_input_arguments, read_input_sets, shaped_inputs, with_random_inputs
from strop.cli.models import add_model_arguments, open_model
from strop.cli.options import add_session_arguments, backend_list, count, non_negative, session_keywords
from strop.cli.table import table
from strop.cli.terminal import say
from strop.errors import Error
from strop.ir.types import Array

Judge: TypeAlias = Callable[[Difference], bool]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without -d, the inputs are seeded random values. The exit status is 1 past a tolerance."
    parser.add_argument("model", metavar="MODEL", help="a .tflite, .onnx or .armnn file")
    add = parser.add_argument_group("tolerances").add_argument
    add(
        "--tolerance",
        type=non_negative,
        default=1e-4,
        metavar="PART",
        help="for floats, as a part of the tensor's largest magnitude (default: 1e-4)",
    )
    add("--integer-tolerance", type=count, default=0, metavar="STEPS", help="for integers (default: 0)")
    add_session_arguments(parser)
    parser.add_argument("--tuning-path", metavar="FILE", help="run the configuration under test with this tuning file")
    add = parser.add_argument_group("the configuration to compare with").add_argument
    add("-B", "--against", nargs="+", default=["CpuRef"], metavar="BACKENDS", help="its backends (default: CpuRef)")
    add("--against-device", metavar="DEVICE", help="its device (default: that of --device)")
    add("--against-fp16", action="store_true", help="run it in half precision")
    add("--against-fast-math", action="store_true", help="run it with fast math")
    add("--against-tuning-path", metavar="FILE", help="run it with this tuning file")
    add_input_arguments(parser)
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    model = open_model(args.model, args)
    infos = shaped_inputs(args, model.inputs)
    sets = read_input_sets(args, infos, model)
    keywords: dict[str, Any] = session_keywords(args) | {"shapes": [a.shape for a in sets[0]] if sets else None}
    other: dict[str, Any] = keywords | {
        "backends": backend_list(args.against),
        "device": args.against_device or args.device,
        "fp16": args.against_fp16,
        "fast_math": args.against_fast_math,
    }

    def too_far(difference: Difference) -> bool:
        return bool(difference.size > (args.integer_tolerance if difference.integer else args.tolerance))

    with (
        Session(model, tuning=args.tuning_path, **keywords) as tested,
        Session(model, tuning=args.against_tuning_path, **other) as expected,
    ):
        if not sets:
            wide = any(info.dtype.kind in "iu" and info.dtype.itemsize > 1 for info in infos)
            sets = [with_random_inputs(infos, expected.run if wide else len)[0]]  # wide integers may be indices
            expected.reset_state()
        say(f"Comparing {_described(tested, keywords)} with {_described(expected, other)}")
        for number, arrays in enumerate(sets, 1):
            say(f"Input set {number}:" if args.input_tensor_data else "Random inputs:")
            _compare(tested, expected, arrays, too_far)
    say("Every output is within the tolerance")
    return 0


def _described(session: Session, keywords: dict[str, object]) -> str:
    traits = {"fp16": keywords.get("fp16"), "fast math": keywords.get("fast_math"), "tuned": session.tuning is not None}
    named = [trait for trait, on in traits.items() if on]
    return ",".join(session.backends) + (f" ({', '.join(named)})" if named else "")


def _compare(tested: Session, expected: Session, arrays: list[Array], too_far: Judge) -> None:
    states = tested.engine.state, expected.engine.state
    differences = list(map(Difference.between, tested.run(arrays), expected.run(arrays)))
    rows = zip(tested.outputs, differences, strict=True)
    say(*table(((info.name, "FAILS" if too_far(each) else "ok", each) for info, each in rows), "<<<"))
    if failures := sum(map(too_far, differences)):
        tested.engine.state, expected.engine.state = states
        say(_first_divergence(tested, expected, arrays, too_far))
        raise Error(f"{failures} of {len(differences)} output(s) differ by more than the tolerance")


def _first_divergence(tested: Session, expected: Session, arrays: list[Array], too_far: Judge) -> str:
    """Storing every tensor parts fused layers, which may hide the fault. Then they are stored one at a time."""
    wanted = intermediates(expected, arrays)

    def diverging(only: str | None = None) -> str:
        others = (tensor for tensor in wanted if only in (None, tensor.info.name))
        for tensor, other in zip(intermediates(tested, arrays, only), others, strict=False):
            difference = Difference.between(tensor.array, other.array)
            if too_far(difference):
                layer = f"{tensor.layer.name} ({tensor.layer.operator})" if tensor.layer else tensor.info.name
                return f"First layer that diverges: {layer}: {difference}"
        return ""

    if found := diverging():
        return found
    names = list(dict.fromkeys(tensor.info.name for tensor in wanted))
    first = bisect.bisect_left(names, True, key=lambda name: bool(diverging(name)))
    if first == len(names):
        return "No layer diverges once its output is stored: the difference comes from fusing the last layers"
    return f"{diverging(names[first])}; only when fused with the layers ahead of it"
