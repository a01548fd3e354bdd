"""Half-precision arithmetic on AArch64, and the check that none of it overflowed.

The processor notes any overflow in a sticky flag, so the check costs nothing in a loop. It sees one that a later ReLU6
would hide, and ignores infinities and NaNs that came with the input. But it also sees the lanes that a vector does not
use, which must therefore hold zeros, and the kernel's float32 arithmetic.
"""

import math
from collections.abc import Callable

from strop.backends.cpu.codegen.function import Function
from strop.backends.cpu.codegen.vector import Vec, concatenate, constant
from strop.ir.expr import Expr, minimum, where
from strop.ir.types import BOOL, F16, F32, I64
from strop.kernel.approximations import exp, shortened

_LARGEST_EXPONENT = 88.7228
"""The last whose exponential fits float32."""
_OVERFLOWED = 1 << 2
"""In the floating-point status register."""


def may_overflow(node: Expr) -> bool:
    if node.kind == "cast":
        return node.dtype == F16
    return node.dtype in (F16, F32) and node.kind in ("add", "sub", "mul", "div", "fma")


def quietly(node: Expr) -> Expr | None:
    """As `shortened`, for a kernel that reads the flag: an exponential becomes infinite without raising it.

    ELU and softplus compute such ones, and then do not use them.
    """
    if node.kind == "exp" and node.dtype == F32:
        (x,) = node.args
        return where(x > _LARGEST_EXPONENT, math.inf, exp(minimum(x, _LARGEST_EXPONENT)))
    return None if node.kind == "select" else shortened(node)


def on_whole_vectors(operation: Callable[..., Vec], *operands: Vec) -> Vec:
    """Apply an operation with zeros in the spare lanes, where LLVM would leave whatever the register held."""
    width = max(operand.width for operand in operands)
    if width in (1, 4) or width % (16 // operands[0].dtype.itemsize) == 0:
        return operation(*operands)
    whole = 4 if width < 4 else width + -width % 8
    return operation(*(_with_zeros(operand.splat(width), whole) for operand in operands)).lanes(0, width)


def _with_zeros(x: Vec, width: int) -> Vec:
    """Empty assembly hides from LLVM that nothing uses the zeros."""
    zeros, lanes = constant(x.writer, 0, x.dtype).splat(x.width), min(16 // x.dtype.itemsize, width)
    filled = x.shuffle([min(lane, x.width) for lane in range(width)], zeros)
    pieces = (filled.lanes(start, lanes) for start in range(0, width, lanes))
    return concatenate([piece.derive(f'call {piece.type} asm "", "=w,0"({piece})') for piece in pieces])


class OverflowFlag:
    """Clears the flag at this point of a function."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._callers = self._exchange(function.constant(0))

    def was_raised(self) -> Vec:
        """Since then. The caller's flags are put back."""
        return (self._exchange(self._callers) & _OVERFLOWED).cast(BOOL)

    def _exchange(self, status: Vec) -> Vec:
        """No load or store crosses this, and so neither does the arithmetic between them."""
        function, fence = self._function, 'call void asm sideeffect "", "~{memory}"()'
        function.declare("declare i64 @llvm.aarch64.get.fpsr()")
        function.declare("declare void @llvm.aarch64.set.fpsr(i64)")
        function.write(fence)
        before = Vec(function, function.perform("call i64 @llvm.aarch64.get.fpsr()"), I64)
        function.write(f"call void @llvm.aarch64.set.fpsr({status})")
        function.write(fence)
        return before
