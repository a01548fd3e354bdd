"""The functions that LLVM calls for what ARMv7 has no instruction for: division, and conversions of 64-bit integers.

Arm's run-time ABI names them, and passes even floats in integer registers. Each is linked to the code that calls it.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from strop.backends.cpu.codegen.function import Function
from strop.backends.cpu.codegen.vector import Vec
from strop.backends.cpu.target import Target
from strop.ir.types import F32, F64, I32, I64, U32, U64, DType

_Helper: TypeAlias = tuple[Callable[..., list[Vec]], tuple[DType, ...]]
"""What writes a helper's body and gives its results, and the types of its parameters."""


def _divide_words(f: Function, a: Vec, b: Vec) -> list[Vec]:
    """The quotient and the remainder. A double is precise enough never to round a quotient up to a whole number."""
    quotient = a.cast(F64).binary("div", b.cast(F64)).cast(a.dtype)
    return [quotient, a - quotient * b]


def _divide_unsigned(f: Function, a: Vec, b: Vec) -> list[Vec]:
    """By long division in binary, unless both numbers fit 32 bits, as sizes do."""
    results = [part.cast(U64) for part in _divide_words(f, a.cast(U32), b.cast(U32))]
    with f.when((a | b) >= 2**32, results):
        results[:] = [f.constant(0, U64), a]
        with f.loop(64, results) as step:
            (quotient, rest), place = results, (f.constant(63) - f.index(step)).cast(U64)
            fits = rest >> place >= b
            results[:] = [quotient << 1 | fits.cast(U64), fits.select(rest - (b << place), rest)]
    return results


def _divide_signed(f: Function, a: Vec, b: Vec) -> list[Vec]:
    quotient, rest = _divide_unsigned(f, _magnitude(a), _magnitude(b))
    return [_negated_if((a ^ b) < 0, quotient), _negated_if(a < 0, rest)]


def _to_float(dtype: DType, f: Function, x: Vec) -> list[Vec]:
    """Rounded only once. On the way to float32, the bits that a double would round off become one sticky bit."""
    size = _magnitude(x)
    if dtype == F32:
        size = (size >= 2**53).select((size | (size & 0x7FF) + 0x7FF) >> 11 << 11, size)
    double = (size >> 32).cast(U32).cast(F64) * 2.0**32 + size.cast(U32).cast(F64)
    return [(x < 0).select(double * -1, double).cast(dtype)]


def _to_integer(f: Function, x: Vec) -> list[Vec]:
    size = x.cast(F64).function("fabs")
    upper = (size * 2.0**-32).cast(U32)
    lower = (size - upper.cast(F64) * 2.0**32).cast(U32)
    return [_negated_if(x < 0, upper.cast(U64) << 32 | lower.cast(U64))]


def _magnitude(x: Vec) -> Vec:
    return _negated_if(x < 0, x).cast(U64)


def _negated_if(condition: Vec, x: Vec) -> Vec:
    return condition.select((x ^ -1) + 1, x)


HELPERS: dict[str, _Helper] = {
    **dict.fromkeys(("__aeabi_idiv", "__aeabi_idivmod"), (_divide_words, (I32, I32))),
    **dict.fromkeys(("__aeabi_uidiv", "__aeabi_uidivmod"), (_divide_words, (U32, U32))),
    "__aeabi_ldivmod": (_divide_signed, (I64, I64)),
    "__aeabi_uldivmod": (_divide_unsigned, (U64, U64)),
    "__aeabi_l2f": (partial(_to_float, F32), (I64,)),
    "__aeabi_l2d": (partial(_to_float, F64), (I64,)),
    "__aeabi_ul2f": (partial(_to_float, F32), (U64,)),
    "__aeabi_ul2d": (partial(_to_float, F64), (U64,)),
    **dict.fromkeys(("__aeabi_f2lz", "__aeabi_f2ulz"), (_to_integer, (F32,))),
    **dict.fromkeys(("__aeabi_d2lz", "__aeabi_d2ulz"), (_to_integer, (F64,))),
}


class _HelperFunction(Function):
    def source(self, parameters: list[Vec], results: list[Vec]) -> str:
        """The results are returned as one structure, which fills the registers r0 to r3."""
        type_, value = f"{{{', '.join(result.type for result in results)}}}", "poison"
        for position, result in enumerate(results):
            value = self.perform(f"insertvalue {type_} {value}, {result}, {position}")
        header = f"define arm_aapcscc {type_} @function({', '.join(map(str, parameters))}) nounwind {{"
        return self.definition(header, f"ret {type_} {value}")


def helper_source(name: str, target: Target) -> str:
    f, (write, dtypes) = _HelperFunction(target), HELPERS[name]
    parameters = [Vec(f, f"%x{position}", dtype) for position, dtype in enumerate(dtypes)]
    return f.source(parameters, write(f, *parameters))
