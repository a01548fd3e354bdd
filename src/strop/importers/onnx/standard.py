"""What the ONNX standard says about an operator's inputs, outputs and attributes.

`standard.json` has these facts for the operators that have a lowering, so that most models load without the `onnx`
package. `python -m tests.support.onnx_standard` writes it, and a test keeps it current.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from strop.errors import Unsupported

OLDEST_OPSET, NEWEST_OPSET = 7, 29


class Schema(NamedTuple):
    """An input is its name, its type variable such as "T", and whether it is optional. An output is its type variable.

    The two counts are the least and the most that a node may have. `attributes` has ONNX's code for each one's type.
    """

    inputs: Sequence[tuple[str, str, bool]]
    outputs: Sequence[str]
    input_count: tuple[int, int]
    output_count: tuple[int, int]
    attributes: Mapping[str, int]
    required: Sequence[str]


@functools.lru_cache(1024)
def schema_of(operator: str, opset: int) -> Schema | None:
    """None if this opset of the default domain has no such operator."""
    if opset >= OLDEST_OPSET and operator in _table():
        found = [facts for since, facts in _table()[operator].items() if int(since) <= opset]
        return Schema(*found[-1]) if found else None
    if (full := full_schema(operator, opset)) is None:
        return None
    if opset < OLDEST_OPSET and full.since_version != full_schema(operator, OLDEST_OPSET).since_version:
        cure = f"convert it to opset {OLDEST_OPSET} or later with onnx.version_converter"
        raise Unsupported(f"the model is of opset {opset}, in which {operator} had another meaning; {cure}")
    return summarised(full)


def full_schema(operator: str, opset: int) -> Any:
    """The `onnx` package's own schema, or None."""
    from onnx import defs

    if opset > defs.onnx_opset_version():
        raise Unsupported(f"the installed onnx package does not know {operator} in opset {opset}; pip install -U onnx")
    try:
        return defs.get_schema(operator, opset)
    except (defs.SchemaError, TypeError):
        return None


def summarised(full: Any) -> Schema:
    attributes = dict(sorted(full.attributes.items()))
    return Schema(
        [(formal.name, formal.type_str, formal.option == formal.option.Optional) for formal in full.inputs],
        [formal.type_str for formal in full.outputs],
        (full.min_input, full.max_input),
        (full.min_output, full.max_output),
        {name: int(attribute.type) for name, attribute in attributes.items()},
        [name for name, attribute in attributes.items() if attribute.required],
    )


@functools.cache
def _table() -> Mapping[str, Mapping[str, Any]]:
    """By operator, and then by the opsets in which its schema changed, in order."""
    table: Mapping[str, Mapping[str, Any]] = json.loads((resources.files(__package__) / "standard.json").read_bytes())
    return table
