"""Operators that are defined by other operators: a model's own functions, and those of the ONNX standard."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from strop.errors import InvalidModel, Unsupported
from strop.importers.onnx.body import Body
from strop.importers.onnx.messages import AttributeProto, FunctionProto, NodeProto
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.control import inlined
from strop.importers.onnx.standard import full_schema
from strop.importers.regions import Item, Stacked
from strop.ir.graph import Value
from strop.ir.size import is_open
from strop.ir.types import TensorType


def is_function(operator: str, opset: int) -> bool:
    return bool(_versions(full_schema(operator, opset)))


def _versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def standalone(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """A copy of `node` with these attributes, which does not keep the whole model's message alive."""
    copy = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
    for attribute, name in zip(copy.attribute, attributes, strict=True):
        attribute.name = name
    return copy


def call(b: NodeBuilder, *inputs: Item, body: Body) -> Sequence[Item]:
    return inlined(b, body, [*inputs, *[None] * (len(body.inputs) - len(inputs))])


def call_standard(
    parse: Callable[[FunctionProto, Mapping[str, AttributeProto]], Body],
    node: NodeProto,
    b: NodeBuilder,
    *inputs: Item,
) -> Sequence[Item]:
    """Many of the standard's bodies depend on the types of the inputs, so they are made only now."""
    from onnx.shape_inference import InferenceError

    schema = full_schema(b.operation.operator, b.opset)
    version = max((v for v in _versions(schema) if v <= b.opset), default=min(_versions(schema)))
    if version in schema.function_opset_versions:
        encoded = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(item).SerializeToString() for item in (*inputs, *[None] * (len(node.input) - len(inputs)))]
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (InferenceError, RuntimeError) as error:
            raise InvalidModel(str(error)) from None
    function = FunctionProto.FromString(encoded)
    if not function.output:
        raise Unsupported("ONNX does not define it for these inputs and attributes")
    declared = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    defaults = {name: AttributeProto.FromString(value.SerializeToString()) for name, value in declared.items()}
    computed = {name for inner in function.node for name in inner.output}
    for position, name in enumerate(function.output):
        if name not in computed or not b.wants(position):  # an output that is left out may be undefined
            function.output[position] = next(name for name in function.output if name in computed)
    return call(b, *inputs[: len(function.input)], body=parse(function, defaults | {a.name: a for a in node.attribute}))


def _type_of(item: Item) -> Any:
    from onnx import TypeProto, helper

    if isinstance(item, Value):
        shape = [str(size) if is_open(size) else size for size in item.shape]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), shape)
    if isinstance(item, Stacked):
        return helper.make_sequence_type_proto(_type_of(Value(TensorType(item.rows.dtype, item.rows.shape[1:]))))
    return helper.make_sequence_type_proto(_type_of(item[0])) if item else TypeProto()
