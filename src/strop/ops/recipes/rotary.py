"""Rotary position embedding."""

from strop.errors import require
from strop.ir.graph import Value
from strop.ops.arithmetic import Add, Mul
from strop.ops.builder import Builder, constant
from strop.ops.movement import Concat
from strop.ops.recipes.parts import slice_along


def rotated(b: Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns pairs of elements along the last axis, each by the angle in that axis of `cos` and `sin`.

    A pair is two neighbours if `interleaved`, and otherwise one element from each half. Elements beyond the pairs stay.
    """
    last, pairs = x.rank - 1, cos.shape[-1]
    require(cos.shape == sin.shape and 2 * pairs <= x.shape[last], f"{cos.type} and {sin.type} do not fit {x.type}")
    split, angles, signs = ((pairs, 2), (pairs, 1), [-1, 1]) if interleaved else ((2, pairs), (1, pairs), [[-1], [1]])
    paired = b.reshape(slice_along(b, x, last, slice(2 * pairs)), (*x.shape[:last], *split))
    swapped = b.add(Mul(), slice_along(b, paired, last + interleaved, slice(None, None, -1)), constant(signs, x.dtype))
    cos, sin = (b.reshape(table, (*table.shape[:-1], *angles)) for table in (cos, sin))
    turned = b.add(Add(), b.add(Mul(), paired, cos), b.add(Mul(), swapped, sin))
    turned = b.reshape(turned, (*x.shape[:last], 2 * pairs))
    if 2 * pairs == x.shape[last]:
        return turned
    return b.add(Concat(last), turned, slice_along(b, x, last, slice(2 * pairs, None)))
