"""Puts a branch's operations in the place of its `If`, so that a region can end among them."""

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from strop.importers.onnx.body import Body, Operation
from strop.importers.onnx.registry import LOWERINGS
from strop.importers.regions import Splice

_renamed_branches: WeakKeyDictionary[Body, Body] = WeakKeyDictionary()
"""A random layer's stream goes with its operation, which so must be the same one at each binding."""


def splice_of(branch: Body, operation: Operation) -> Splice:
    """The branch's own tensors get new names, since another branch may use theirs."""
    if branch not in _renamed_branches:
        own = [*branch.constants, *(name for inner in branch.operations for name in inner.outputs if name)]
        _renamed_branches[branch] = _renamed(branch, {name: f"{'+'.join(operation.outputs)}/{name}" for name in own})
    body = _renamed_branches[branch]
    results = [
        Operation("Identity", operation.opset, (inner,), (outer,), {}, (), LOWERINGS["Identity"], None, None, ())
        for inner, outer in zip(body.outputs, operation.outputs, strict=False)
    ]
    return Splice([*body.operations, *results], body.constants)


def _renamed(body: Body, names: Mapping[str, str]) -> Body:
    def each(old: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    def inner(old: Operation) -> Operation:
        attributes = {key: _renamed(v, names) if isinstance(v, Body) else v for key, v in old.attributes.items()}
        return replace(
            old, inputs=each(old.inputs), outputs=each(old.outputs), captured=each(old.captured), attributes=attributes
        )

    return replace(
        body,
        inputs=each(body.inputs),
        outputs=each(body.outputs),
        captured=each(body.captured),
        constants={names.get(name, name): value for name, value in body.constants.items()},
        declared={names.get(name, name): info for name, info in body.declared.items()},
        operations=[*map(inner, body.operations)],
    )
