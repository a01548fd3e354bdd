"""Writes small TFLite files and runs them on LiteRT. It shares no code with Strop's reader.

model = ModelWriter()
x = model.input((1, 8, 8, 3), "int8", (0.5, -3))  # (scale, zero point)
w = model.constant(weights, (scales, 0, 0))  # (scales, zero points, axis)
y = model.op("CONV_2D", x, w, bias, quantization=(0.1, 0), padding="VALID", stride_h=2)
data = model.finish(y)
expected = run_litert(data, [array])
"""

import re

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "Conv3D": "CONV_3D_TRANSPOSE",
}
_DEFAULTS = {"strideW": 1, "strideH": 1, "strideD": 1, "beta": 1.0}
_ENUMS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
}
_VERSIONS = {"BROADCAST_TO": 2}


def options_class_name(operator):
    """The name of a builtin operator's options in the schema, or None."""
    stem = next((stem for stem, operators in _OPTIONS.items() if operator in operators.split()), operator)
    names = [*vars(schema.BuiltinOptions), *vars(schema.BuiltinOptions2)]
    return next((name for name in names if name.lower() == stem.replace("_", "").lower() + "options"), None)


class SubgraphWriter:
    """Tensors are indices. `self.graph` and `self.model` are the schema's own objects, free to be altered."""

    def __init__(self, model):
        self.model, self.index, self.graph = model, len(model.subgraphs), schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.outputs, self.graph.operators = [], [], [], []
        model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", quantization=None, name=None, variable=False):
        """A size of -1 is free. `dtype` may be a name that only TFLite has, such as "int4"."""
        tensor = schema.TensorT()
        tensor.name, tensor.isVariable = name or f"t{len(self.graph.tensors)}", variable
        tensor.shape, tensor.shapeSignature = [abs(n) for n in shape], list(shape) if -1 in shape else None
        tensor.type = getattr(schema.TensorType, (dtype if isinstance(dtype, str) else np.dtype(dtype).name).upper())
        if quantization:
            scales = np.atleast_1d(quantization[0])
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = scales.tolist()
            tensor.quantization.zeroPoint = np.broadcast_to(quantization[1], scales.shape).tolist()
            tensor.quantization.quantizedDimension = quantization[2] if len(quantization) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", quantization=None, name=None):
        self.graph.inputs.append(self.tensor(shape, dtype, quantization, name))
        return self.graph.inputs[-1]

    def constant(self, data, quantization=None, name=None):
        """Python's floats become float32, and its integers int32."""
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
        index, buffer = self.tensor(array.shape, array.dtype, quantization, name), schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def packed(self, levels, bits, quantization=None, block_scales=None):
        """A constant of signed integers of 2, 4 or 8 bits. `block_scales` cut each row into as many blocks."""
        fields = (levels.astype(np.uint8) & 2**bits - 1).reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
        index = self.constant(np.bitwise_or.reduce(fields, axis=1), quantization)
        tensor = self.graph.tensors[index]
        tensor.shape, tensor.type = list(levels.shape), getattr(schema.TensorType, f"INT{bits}")
        if block_scales is not None:
            size = levels.shape[1] // block_scales.shape[1]
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
            tensor.quantization.details = schema.BlockwiseQuantizationT(self.constant(block_scales), -1, size)
        return index

    def op(self, operator, *inputs, dtype=None, quantization=None, shape=(), outputs=None, name=None, **options):
        """An input is a tensor, None, or an array or list. The output is typed as the first input, unless described.

        With `outputs`, a list of tensors, it returns that list. An operator that is not a builtin is a custom one,
        whose options become a FlexBuffer unless they are given as `custom_options`.
        """
        node = schema.OperatorT()
        node.inputs = [-1 if x is None else x if type(x) is int else self.constant(x) for x in inputs]
        node.outputs = outputs if outputs is not None else [self.tensor(shape, dtype or "float32", quantization, name)]
        if outputs is None and dtype is None:
            source, result = self.graph.tensors[node.inputs[0]], self.graph.tensors[-1]
            result.type, result.quantization = source.type, result.quantization or source.quantization
        node.opcodeIndex, node.intermediates = self._code(operator), options.pop("intermediates", None)
        if not hasattr(schema.BuiltinOperator, operator):
            node.customOptions = list(options.get("custom_options") or flexbuffers.Dumps(options))
        elif class_name := options_class_name(operator):
            table = _options_table(class_name, options)
            if hasattr(schema.BuiltinOptions, class_name):
                node.builtinOptionsType, node.builtinOptions = getattr(schema.BuiltinOptions, class_name), table
            else:
                node.builtinOptions2Type, node.builtinOptions2 = getattr(schema.BuiltinOptions2, class_name), table
        else:
            assert not options, f"{operator} has no options"
        self.graph.operators.append(node)
        return node.outputs[0] if outputs is None else outputs

    def _code(self, operator):
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), _VERSIONS.get(operator, 1)
        code.customCode = None if hasattr(schema.BuiltinOperator, operator) else operator
        known = [vars(other) for other in self.model.operatorCodes]
        if vars(code) in known:
            return known.index(vars(code))
        self.model.operatorCodes.append(code)
        return len(known)

    def returns(self, *outputs):
        """Name the subgraph's outputs, and get its index."""
        self.graph.outputs = list(outputs)
        return self.index

    def signature(self, key, inputs, outputs):
        """Both map names to tensors."""
        entry = schema.SignatureDefT()
        entry.signatureKey, entry.subgraphIndex = key, self.index
        entry.inputs, entry.outputs = ([schema.TensorMapT(*item) for item in s.items()] for s in (inputs, outputs))
        self.model.signatureDefs.append(entry)


class ModelWriter(SubgraphWriter):
    def __init__(self):
        model = schema.ModelT()
        model.version, model.buffers = 3, [schema.BufferT()]
        model.subgraphs, model.operatorCodes, model.signatureDefs = [], [], []
        super().__init__(model)

    def subgraph(self):
        return SubgraphWriter(self.model)

    def finish(self, *outputs):
        """The file's bytes."""
        self.returns(*outputs)
        return serialized(self.model)

    def finish_with_shapes(self, *outputs):
        """The file's bytes with every tensor's shape, as a converter writes them. LiteRT infers the shapes."""
        interpreter = litert(self.finish(*outputs))
        interpreter.allocate_tensors()
        for tensor, detail in zip(self.graph.tensors, interpreter.get_tensor_details(), strict=False):
            tensor.shape = detail["shape"].tolist()
        return serialized(self.model)


def _options_table(class_name, options):
    table = getattr(schema, f"{class_name}T")()
    given = {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in options.items()}
    assert given.keys() <= vars(table).keys(), f"{class_name} has only {list(vars(table))}"
    for name, value in (_DEFAULTS | given).items():
        if hasattr(table, name):
            setattr(table, name, getattr(_ENUMS[name], value) if name in _ENUMS and isinstance(value, str) else value)
    return table


def serialized(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def litert(data, reference=True):
    """An interpreter for a model's bytes: with the reference kernels, or the default ones."""
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    return Interpreter(model_content=data, experimental_op_resolver_type=resolver)


def invoke(interpreter, inputs):
    """One run. State is kept from the last, unless the shapes change."""
    details = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for detail, array in details:
        if tuple(detail["shape"]) != np.shape(array):
            interpreter.resize_tensor_input(detail["index"], np.shape(array))
    if getattr(interpreter, "shapes", None) != (shapes := [np.shape(array) for array in inputs]):
        interpreter.allocate_tensors()
        interpreter.shapes = shapes
    for detail, array in details:
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [np.asarray(interpreter.get_tensor(detail["index"])) for detail in interpreter.get_output_details()]


def run_litert(data, inputs, reference=True):
    return invoke(litert(data, reference), inputs)
