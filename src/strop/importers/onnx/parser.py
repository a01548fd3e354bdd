"""Turns protobuf messages into bodies, and finds everything that Strop cannot run before any of it is lowered."""

import functools
import heapq
import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from strop.errors import InvalidModel, Unsupported, require
from strop.importers.files import WeightFiles
from strop.importers.onnx import functions, operators, tensors
from strop.importers.onnx.body import Body, Lowering, Operation
from strop.importers.onnx.messages import (
    AttributeProto,
    AttributeType,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
)
from strop.importers.onnx.standard import NEWEST_OPSET, Schema, schema_of
from strop.ir.graph import Layer, Value
from strop.ir.verify import MAX_LAYERS, MAX_NESTING, MAX_TENSORS, check_calls, check_count
from strop.ops.builder import constant

_FunctionKey = tuple[str, str, str]


class Parser:
    def __init__(self, model: ModelProto, files: WeightFiles) -> None:
        self._model, self._files = model, files
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._depth = self._count = 0

    def main_body(self, weights: Mapping[int, memoryview]) -> Body:
        """`weights` holds the bytes that were taken out of initializers, by position."""
        graph, opsets = self._model.graph, _opsets(self._model.opset_import)
        require(graph.output, "the ONNX model has no outputs; download or export it again")
        if opsets.get("", 0) > NEWEST_OPSET:
            raise Unsupported(
                f"the model is of opset {opsets['']}; export it for opset {NEWEST_OPSET} or an earlier one"
            )
        check_count(len(graph.node), MAX_LAYERS, "operators")
        check_count(len(graph.initializer), MAX_TENSORS, "tensors")
        if self._functions:
            check_calls([None], lambda key: self._calls(self._functions[key].node if key else graph.node))
        body = _supported(self._graph(graph, opsets, {}, True, weights))
        if any(map(tensors.is_untyped, graph.output)):
            body.declared.update(tensors.inferred_outputs(self._model) | body.declared)
        if body.captured:
            raise InvalidModel(f"nothing in the model computes {body.captured[0]!r}; export it again")
        inputs = [value for value in graph.input if value.name in body.inputs]
        for value in (*inputs, *(value for value in graph.output if not tensors.is_untyped(value))):
            tensors.declared(value)
        return body

    def _calls(self, nodes: Sequence[NodeProto]) -> tuple[int, list[_FunctionKey | None]]:
        """The number of these nodes, with those of their graphs, and the model's functions that they call."""
        count = len(nodes)
        called: list[_FunctionKey | None] = []
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in self._functions:
                called.append(key)
            for inner, keys in (self._calls(a.g.node) for a in node.attribute if a.type == AttributeType.GRAPH):
                count += inner
                called += keys
        return count, called

    @classmethod
    def standard_function(cls, function: FunctionProto, given: Mapping[str, AttributeProto], opset: int) -> Body:
        """The body of one of ONNX's own functions. Its nodes belong to the layer that calls it."""
        return _supported(cls(ModelProto(), WeightFiles(None))._function(function, {"": opset}, given, layered=False))

    def _function(
        self,
        function: FunctionProto,
        opsets: Mapping[str, int],
        given: Mapping[str, AttributeProto],
        layered: bool,
    ) -> Body:
        opsets = {**opsets, **_opsets(function.opset_import)}
        given = {**{default.name: default for default in function.attribute_proto}, **given}
        body = self._body(function.node, function.input, function.output, {}, opsets, given, layered)
        require(not body.captured, f"the function {function.name} reads a tensor that nothing computes")
        return body

    def _graph(
        self,
        graph: GraphProto,
        opsets: Mapping[str, int],
        given: Mapping[str, AttributeProto],
        layered: bool,
        weights: Mapping[int, memoryview],
    ) -> Body:
        arrays = {t.name: tensors.read_tensor(t, self._files, weights.get(i)) for i, t in enumerate(graph.initializer)}
        arrays.update((t.values.name, tensors.read_sparse(t, self._files)) for t in graph.sparse_initializer)
        inputs = [value.name for value in graph.input if value.name not in arrays]
        constants = {name: constant(array) for name, array in arrays.items()}
        body = self._body(graph.node, inputs, [v.name for v in graph.output], constants, opsets, given, layered)
        for value in (*graph.input, *graph.output):
            with suppress(InvalidModel, Unsupported):  # only the main graph must declare tensors
                body.declared[value.name] = body.declared.get(value.name) or tensors.declared(value)
        return replace(
            body, defaults=tuple(v.name for v in graph.input if v.name in arrays and v.name in body.declared)
        )

    def _body(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Value],
        opsets: Mapping[str, int],
        given: Mapping[str, AttributeProto],
        layered: bool,
    ) -> Body:
        self._depth, self._count = self._depth + 1, self._count + len(nodes)
        check_count(self._count, MAX_LAYERS, "operators")
        check_count(self._depth - 1, MAX_NESTING, "levels of nested graphs")
        operations = []
        for position, node in enumerate(nodes):
            layer = Layer(node.name or f"{node.op_type}_{position}", node.op_type, (*node.input,), (*node.output,))
            operation = self._operation(node, opsets, given, layer if layered else None)
            if operation.operator == "Constant" and set(operation.attributes) == {"value"}:
                require(operation.outputs[0] not in constants, f"{operation.outputs[0]!r} is defined twice")
                constants[operation.outputs[0]] = constant(operation.attributes["value"])
            else:
                operations.append(operation)
        self._depth -= 1
        defined = [*inputs, *constants, *(name for o in operations for name in o.outputs if name)]
        require(len(set(defined)) == len(defined), "the model defines one of its tensors twice")
        operations, known = _ordered(_needed(operations, outputs)), set(defined)
        captured = dict.fromkeys(n for n in (*(n for o in operations for n in o.reads), *outputs) if n not in known)
        return Body(tuple(inputs), tuple(outputs), constants, operations, tuple(captured), {})

    def _operation(
        self, node: NodeProto, opsets: Mapping[str, int], given: Mapping[str, AttributeProto], layer: Layer | None
    ) -> Operation:
        domain = "" if node.domain == "ai.onnx" else node.domain
        name = f"{domain}.{node.op_type}" if domain else str(node.op_type)
        require(domain in opsets or domain, f"the model uses {name} but names no opset for it")
        opset = opsets.get(domain, 1)
        protos = {
            a.name: given[a.ref_attr_name] if a.ref_attr_name else a
            for a in node.attribute
            if not a.ref_attr_name or a.ref_attr_name in given
        }
        schema = None if domain else schema_of(name, opset)
        lowering = operators.find(name) if schema or domain or name in operators.UNOFFICIAL else None
        attributes: dict[str, Any] = {}
        missing: list[str] = []
        if schema:
            _check_against(schema, node, protos)
        if lowering is None and (function := self._functions.get((node.domain, node.op_type, node.overload))):
            lowering = Lowering(functions.call, raw=True)
            attributes["body"] = self._function(function, opsets, protos, layered=layer is not None)
        elif lowering is None and schema and functions.is_function(name, opset):
            expand = functools.partial(self.standard_function, opset=opset)
            call = functions.standalone(node, protos)
            lowering = Lowering(functools.partial(functions.call_standard, expand, call), raw=True)
            missing = [f"{name} with the attribute {a}" for a in protos if a not in schema.attributes]
        elif lowering is None:
            missing = [name]
            lowering = Lowering(functions.call)
        else:
            known = _attribute_names(lowering)
            missing = [f"{name} with the attribute {a}" for a in protos if a not in known]
            attributes = {a: self._attribute(proto, opsets, given, layer is not None) for a, proto in protos.items()}
        captured = dict.fromkeys(n for value in attributes.values() if isinstance(value, Body) for n in value.captured)
        inputs, outputs = _trimmed(node.input), _trimmed(node.output)
        return Operation(name, opset, inputs, outputs, attributes, tuple(captured), lowering, layer, schema, missing)

    def _attribute(
        self, proto: AttributeProto, opsets: Mapping[str, int], given: Mapping[str, AttributeProto], layered: bool
    ) -> Any:
        match proto.type:
            case AttributeType.TENSOR:
                return tensors.read_tensor(proto.t, self._files)
            case AttributeType.SPARSE_TENSOR:
                return tensors.read_sparse(proto.sparse_tensor, self._files)
            case AttributeType.GRAPH:
                return self._graph(proto.g, opsets, given, layered, {})
            case AttributeType.STRING:
                return proto.s.decode(errors="replace")
            case AttributeType.STRINGS:
                return tuple(text.decode(errors="replace") for text in proto.strings)
            case AttributeType.INTS | AttributeType.FLOATS:
                return tuple(proto.ints if proto.type == AttributeType.INTS else proto.floats)
            case AttributeType.INT | AttributeType.FLOAT:
                return proto.i if proto.type == AttributeType.INT else proto.f
        return None


def _supported(body: Body) -> Body:
    if missing := dict.fromkeys(name for operation in body.walk() for name in operation.unsupported):
        if any(name.startswith("com.microsoft.nchwc.") for name in missing):
            raise Unsupported(
                "ONNX Runtime has rearranged the model's weights for one processor (com.microsoft.nchwc), and the file "
                "does not say which; use the original model, or optimise it at the level ORT_ENABLE_EXTENDED"
            )
        raise Unsupported(f"the model needs operators that Strop does not have: {', '.join(missing)}")
    return body


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(names[: max((i + 1 for i, name in enumerate(names) if name), default=0)])


@functools.cache
def _attribute_names(lowering: Lowering) -> frozenset[str]:
    parameters = inspect.signature(lowering.function).parameters.values()
    return frozenset(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)


def _check_against(schema: Schema, node: NodeProto, protos: Mapping[str, AttributeProto]) -> None:
    where = f"the {node.op_type} node {node.name!r}"
    counted = schema.input_count[0] <= len(node.input) <= schema.input_count[1]
    counted &= schema.output_count[0] <= len(node.output) <= schema.output_count[1] and any(node.output)
    require(counted, f"{where} has the wrong number of inputs or outputs")
    for name, (formal, _, is_optional) in zip(node.input, schema.inputs, strict=False):
        require(name or is_optional, f"{where} lacks its input {formal}")
    for name, type_ in schema.attributes.items():
        if name in protos:
            require(protos[name].type == type_, f"the attribute {name} of {where} has the wrong type")
        else:
            require(name not in schema.required, f"{where} lacks its attribute {name}")


def _needed(operations: Sequence[Operation], outputs: Iterable[str]) -> list[Operation]:
    producers = {name: operation for operation in operations for name in operation.outputs}
    needed, waiting = set(), list(outputs)
    while waiting:
        if (operation := producers.get(waiting.pop())) and operation not in needed:
            needed.add(operation)
            waiting += operation.reads
    return [operation for operation in operations if operation in needed]


def _ordered(operations: Sequence[Operation]) -> list[Operation]:
    """In execution order, and otherwise in the file's. ONNX asks for that already, but some tools do not keep to it."""
    computed = {name for operation in operations for name in operation.outputs}
    awaited = [computed.intersection(operation.reads) for operation in operations]
    readers = defaultdict(list)
    for position, names in enumerate(awaited):
        for name in names:
            readers[name].append(position)
    ready, ordered = [position for position, names in enumerate(awaited) if not names], []
    while ready:
        ordered.append(operations[heapq.heappop(ready)])
        for name in ordered[-1].outputs:
            for position in readers[name]:
                awaited[position].remove(name)
                if not awaited[position]:
                    heapq.heappush(ready, position)
    require(len(ordered) == len(operations), "the model's nodes form a cycle")
    return ordered
