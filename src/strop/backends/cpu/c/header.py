"""Writes `model.h` and `example.c` from their templates."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

from strop.artifact.native import Platform
from strop.backends.cpu.c.exported import Exported, Result
from strop.backends.cpu.target import Target
from strop.ir.size import LARGEST_SIZE
from strop.ir.spelling import spelt
from strop.ir.types import TensorInfo, TensorType
from strop.ir.verify import MAX_RANK
from strop.runtime.cpu.host import AARCH64_CAPABILITIES, ARM_CAPABILITIES, X86_FEATURES
from strop.version import __version__


def header(model: Exported, prefix: str, target: Target) -> str:
    description, signature = model.description, model.signature
    dims = (
        f"dims[{i}]: {d.name}" + f", up to {d.maximum}" * (d.maximum < LARGEST_SIZE)
        for i, d in enumerate(signature.dims)
    )
    values = (f"inputs[{position}] must be {array.tolist()}" for position, array in signature.contents.items())
    facts = [
        *dims,
        *_tensors("inputs", description.inputs, signature.types),
        *values,
        *_tensors("outputs", description.outputs, model.outputs),
    ]
    return _filled(
        "model.h",
        prefix,
        version=__version__,
        target=f"cpu:{target.name} ({target.architecture}, {target.system})",
        facts="\n".join(f" *   {_plain(fact)}" for fact in facts),
        results=",\n".join(f"    STROP_{result.name} = {result:d}" for result in Result),
        max_rank=MAX_RANK,
        dims=len(signature.dims),
        dim_names="".join(f'"{_plain(dim.name)}", ' for dim in signature.dims),
        inputs=len(description.inputs),
        outputs=len(description.outputs),
        states=len(signature.types) - len(description.inputs),
        check="\n".join(_processor_check(model.code.platform if model.code else target.platform)),
    )


def example(prefix: str) -> str:
    return _filled("example.c", prefix)


def _filled(name: str, prefix: str, **fields: object) -> str:
    template = Template((files(__package__) / f"{name}.in").read_text("utf-8"))
    return template.substitute(fields, prefix=prefix, PREFIX=prefix.upper())


def _tensors(side: str, infos: Sequence[TensorInfo], types: Sequence[TensorType]) -> Iterator[str]:
    for position, type_ in enumerate(types):
        info = infos[position] if position < len(infos) else None
        line = f"{side}[{position}]: {info.name if info else f'state {position - len(infos)}'}"
        line += f", {type_.dtype} {spelt(type_.shape)}"
        if info and (q := info.quantization) and len(q.scales) == 1 and type_.dtype.kind != "f":
            line += f", scale {q.scale:.9g}, zero point {q.zero_point}"
        yield line


def _plain(text: str) -> str:
    """Text from a model, without whatever would end or start a comment, a string or a trigraph."""
    return re.sub(r"""[^ -~]|["\\]|(?<=\*)/|(?<=/)\*|(?<=\?)\?""", "_", text)


def _processor_check(target: Platform) -> Iterator[str]:
    """Statements that return zero if the processor lacks one of the target's features."""
    capabilities = ARM_CAPABILITIES if target.architecture == "arm" else AARCH64_CAPABILITIES
    if target.architecture == "x86_64" and target.features:
        yield "#ifdef __GNUC__"
        yield from (f"    if (!strop_x86_has{X86_FEATURES[name]}) return 0; /* {name} */" for name in target.features)
        yield "#endif"
    elif wanted := [name for name in target.features if name in capabilities]:
        yield "#ifdef __linux__"
        for name in wanted:
            entry, bit = capabilities[name]
            yield f"    if (!(getauxval({entry}) >> {bit} & 1)) return 0; /* {name} */"
        yield "#endif"
