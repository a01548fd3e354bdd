"""Dense layers and lookups on weights that stay packed in memory."""

from strop.importers.tflite.document import Packing
from strop.ir.graph import Value
from strop.ir.types import F32, I16
from strop.ops.arithmetic import Mul, Sub
from strop.ops.builder import Builder, constant
from strop.ops.gather import Gather
from strop.ops.quantized_dense import QuantizedDense
from strop.ops.recipes import packing as recipes
from strop.ops.recipes.dynamic_quantization import asymmetric_int8


def packed_product(b: Builder, x: Value, weights: Value, packing: Packing, asymmetric: bool) -> Value:
    """Float rows times packed weights. As in any dynamic-range layer, the rows are first rounded to 8 bits.

    With one block to a row, that rounding is LiteRT's. With more, each block is rounded by its own range.
    """
    as_integers = not asymmetric or packing.block < x.shape[-1]
    if not as_integers:
        stored, scale, zero_point = asymmetric_int8(b, x, [-1])
        assert zero_point is not None
        x = b.add(Mul(), b.cast(b.add(Sub(), b.cast(stored, I16), b.cast(zero_point, I16)), F32), scale)
    op = QuantizedDense(packing.bits, packing.block, int8_input=as_integers)
    return b.add(op, x, weights, constant(packing.scales), constant(packing.zero_points))


def unpacked_rows(b: Builder, weights: Value, packing: Packing, indices: Value | None = None) -> Value:
    """The floats of all rows, or of those at `indices`."""

    def rows(x: Value) -> Value:
        return x if indices is None or (x is not weights and x.shape[0] == 1) else b.add(Gather(0), x, indices)

    scales, zero_points = (rows(constant(array)) for array in (packing.scales, packing.zero_points))
    return recipes.dequantized(b, recipes.unpacked(b, rows(weights), packing.bits), scales, zero_points, packing.block)
