"""The protobuf messages of an ONNX file, with the fields that Strop reads.

The `onnx` package has the same classes, but importing it takes up to a second. A field that is not listed here is kept
as it is, so `OnnxClass.FromString(message.SerializeToString())` gives the package's own message.
"""

from enum import IntEnum
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

EXTERNAL = 1
"""The `data_location` of a tensor whose bytes are in another file."""


class AttributeType(IntEnum):
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    SPARSE_TENSOR = 11


# Each field is "number name type". A star marks a repeated one, and a bar one of the message's alternatives.
_MESSAGES = {
    "Model": "2 producer_name string, 4 domain string, 5 model_version int64, 6 doc_string string, 7 graph Graph, "
    "8 opset_import OperatorSetId*, 14 metadata_props Entry*, 25 functions Function*",
    "Entry": "1 key string, 2 value string",
    "OperatorSetId": "1 domain string, 2 version int64",
    "Graph": "1 node Node*, 2 name string, 5 initializer Tensor*, 10 doc_string string, 11 input ValueInfo*, "
    "12 output ValueInfo*, 15 sparse_initializer SparseTensor*",
    "Function": "1 name string, 4 input string*, 5 output string*, 7 node Node*, 9 opset_import OperatorSetId*, "
    "10 domain string, 11 attribute_proto Attribute*, 13 overload string",
    "Node": "1 input string*, 2 output string*, 3 name string, 4 op_type string, 5 attribute Attribute*, "
    "7 domain string, 8 overload string",
    "Attribute": "1 name string, 2 f float, 3 i int64, 4 s bytes, 5 t Tensor, 6 g Graph, 7 floats float*, "
    "8 ints int64*, 9 strings bytes*, 20 type int32, 21 ref_attr_name string, 22 sparse_tensor SparseTensor",
    "Tensor": "1 dims int64*, 2 data_type int32, 4 float_data float*, 5 int32_data int32*, 7 int64_data int64*, "
    "8 name string, 9 raw_data bytes, 10 double_data double*, 11 uint64_data uint64*, 13 external_data Entry*, "
    "14 data_location int32",
    "SparseTensor": "1 values Tensor, 2 indices Tensor, 3 dims int64*",
    "ValueInfo": "1 name string, 2 type Type",
    "Type": "1 tensor_type TensorType|, 4 sequence_type bytes|, 5 map_type bytes|, 7 opaque_type bytes|, "
    "8 sparse_tensor_type bytes|, 9 optional_type bytes|",
    "TensorType": "1 elem_type int32, 2 shape Shape",
    "Shape": "1 dim Dimension*",
    "Dimension": "1 dim_value int64|, 2 dim_param string|",
}


def _classes() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="onnx.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if "|" in fields:
            message.oneof_decl.add(name="value")
        for number, field_name, marked in map(str.split, fields.split(",")):
            label, type_ = kinds.LABEL_REPEATED if "*" in marked else kinds.LABEL_OPTIONAL, marked.rstrip("*|")
            field = message.field.add(name=field_name, number=int(number), label=label)
            if type_ in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{type_}"
            else:
                field.type = getattr(kinds, f"TYPE_{type_.upper()}")
            if "|" in marked:
                field.oneof_index = 0
    return message_factory.GetMessages([file])


_CLASSES = _classes()
AttributeProto: Any = _CLASSES["Attribute"]
FunctionProto: Any = _CLASSES["Function"]
GraphProto: Any = _CLASSES["Graph"]
ModelProto: Any = _CLASSES["Model"]
NodeProto: Any = _CLASSES["Node"]
OperatorSetIdProto: Any = _CLASSES["OperatorSetId"]
SparseTensorProto: Any = _CLASSES["SparseTensor"]
TensorProto: Any = _CLASSES["Tensor"]
ValueInfoProto: Any = _CLASSES["ValueInfo"]
