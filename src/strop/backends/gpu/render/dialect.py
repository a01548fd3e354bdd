"""The few spellings in which OpenCL C and CUDA C differ. A kernel's body is the same text in both."""

from collections.abc import Iterable, Sequence

from strop.artifact.gpu import GpuTarget
from strop.backends.gpu.render import division

_OPENCL = """\
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef uchar u8; typedef short i16; typedef ushort u16; typedef int i32; typedef uint u32;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define RESTRICT restrict
#define THREAD ((i32)get_local_id(0))
#define BLOCK ((i32)get_group_id(0))
#define LOCAL_MEMORY(name, chunks) __local uint4 name[chunks]
#define LOCAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define make_uint2(x, y) ((uint2)(x, y))
#define make_uint4(x, y, z, w) ((uint4)(x, y, z, w))
"""

_CUDA = """\
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef long long i64; typedef unsigned long long u64;
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define RESTRICT __restrict__
#define THREAD ((i32)threadIdx.x)
#define BLOCK ((i32)blockIdx.x)
#define LOCAL_MEMORY(name, chunks) extern __shared__ __align__(1024) uint4 name[]
#define LOCAL_BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double(x) __longlong_as_double((i64)(x))
#define as_ulong(x) ((u64)__double_as_longlong(x))
#define mul_hi __mulhi
#define SHUFFLE_XOR(x, distance) __shfl_xor_sync(0xffffffffu, x, distance)
"""

_HALVES = """\
FUNCTION float from_half(u16 bits) { return vload_half(0, (const __private half*)&bits); }
FUNCTION u16 to_half(float x) { u16 bits; vstore_half_rte(x, 0, (__private half*)&bits); return bits; }
"""

_PTX_HALVES = """\
FUNCTION float from_half(u16 bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION u16 to_half(float x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
"""

_TO_HALVES = "FUNCTION u32 to_halves(float low, float high) { return to_half(low) | (u32)to_half(high) << 16; }\n"
_PTX_TO_HALVES = """\
FUNCTION u32 to_halves(float low, float high) {
  u32 bits; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low)); return bits;
}
"""

# Some builds of PoCL call built-in functions instead of inlining them, at several times the cost.
_WITHOUT_CALLS = """\
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define HIGH_PRODUCT(a, b) ((i32)((i64)(a) * (b) >> 32))
"""

_DEVICE_DIVISION = "#define DEVICE_DIVIDE(a, b) ((a) / (b))\n#define DEVICE_SQRT sqrt\n"
_UNCORRECTED = "#define DIVIDE DEVICE_DIVIDE\n#define SQRT DEVICE_SQRT\n"

_DOTS = {
    "ptx": 'asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b)); return sum;',
    "khronos": "return (i32)((u32)sum + (u32)dot_4x8packed_ss_int(a, b));",
    "arm": "return (i32)((u32)sum + (u32)arm_dot(as_char4(a), as_char4(b)));",
    "plain": "return plain_dot4(a, b, sum);",
}

# The 64-bit product is taken in halves, since embedded profiles may have no 64-bit type.
_INTEGERS = """\
FUNCTION i32 floor_divide(i32 a, i32 b) { return b > 0 ? (a < 0 ? a - b + 1 : a) / max(b, 1) : 0; }
FUNCTION i32 plain_dot4(u32 a, u32 b, i32 sum) {
  i32 low = (i8)a * (i8)b + (i8)(a >> 8) * (i8)(b >> 8);
  return (i32)((u32)sum + (u32)(low + (i8)(a >> 16) * (i8)(b >> 16) + (i8)(a >> 24) * (i8)(b >> 24)));
}
FUNCTION i32 rescale_once(i32 x, i32 multiplier, i32 shift) {
  i32 high = HIGH_PRODUCT(x, multiplier), bit = 30 - shift;
  u32 low = ((u32)x * (u32)multiplier) >> (bit & 31);
  return bit >= 32 ? ((high >> (bit & 31)) + 1) >> 1 : (i32)((((u32)high << (~bit & 31)) | low >> 1) + (low & 1));
}
FUNCTION i32 rescale_twice(i32 x, i32 multiplier, i32 shift) {
  i32 left = shift > 0 ? shift : 0, right = left - shift, scaled = (i32)((u32)x << left);
  u32 carry = (((u32)scaled * (u32)multiplier >> 30) + 1) >> 1;
  i32 high = (i32)(((u32)HIGH_PRODUCT(scaled, multiplier) << 1) + carry);
  i32 size = (i32)(((u32)(high < 0 ? -high : high) + (1u << right >> 1)) >> right);
  return high < 0 ? -size : size;
}
"""

_TENSOR_CORES = """\
#define MMA(shape, kind, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1) asm volatile( \\
  "mma.sync.aligned." shape " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \\
  : kind(d0), kind(d1), kind(d2), kind(d3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#define MMA_HALVES(...) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", __VA_ARGS__)
#define MMA_BYTES(...) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", __VA_ARGS__)
#define COPY_CHUNK(to, from, wanted) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" \\
  :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "r"((wanted) ? 16 : 0) : "memory")
#define LOAD_MATRICES(kind, r0, r1, r2, r3, row) asm volatile( \\
  "ldmatrix.sync.aligned.m8n8.x4" kind ".shared.b16 {%0,%1,%2,%3}, [%4];" \\
  : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"((u32)__cvta_generic_to_shared(row)) : "memory")
#define LOAD_FRAGMENTS(...) LOAD_MATRICES("", __VA_ARGS__)
#define LOAD_TRANSPOSED(...) LOAD_MATRICES(".trans", __VA_ARGS__)
#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory")
"""

_WARPGROUPS = """\
// A tile of 128-byte rows in groups of eight, swizzled. Adding 1 moves its start by 16 bytes.
#define DESCRIPTOR(tile) ((u64)((u32)__cvta_generic_to_shared(tile) >> 4 & 0x3fff) | 0x4000004000010000ul)
#define PUBLISH_COPIES() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_PRODUCTS() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_PRODUCTS() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_PRODUCTS(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory")
#define PIN_HALVES(sum) asm volatile("" : "+f"(sum) :: "memory")
#define PIN_BYTES(sum) asm volatile("" : "+r"(sum) :: "memory")
"""

# Their errors, of about 1e-6, vanish when the result is rounded to float16.
_APPROXIMATIONS = """\
FUNCTION float rough_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
FUNCTION float rough_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
"""
_ROUGH_FUNCTIONS = """\
FUNCTION float rough_exp(float x) { return rough_exp2(x * 1.44269504f); }
FUNCTION float rough_tanh(float x) { return fma(rough_reciprocal(rough_exp2(x * 2.88539008f) + 1.0f), -2.0f, 1.0f); }
// The polynomial is a fit of log2(erfc(a)) / a on [0, 4]. Beyond that it falls, as it should.
FUNCTION float rough_erf(float x) {
  float a = fabs(x), p = fma(fma(-0.0029441612f, a, 0.029590053f), a, -0.14866564f);
  return copysign(1.0f - rough_exp2(a * fma(fma(p, a, -0.91850936f), a, -1.627889f)), x);
}
"""
_EXACT_INSTEAD = "#define rough_exp2 exp2\n#define rough_reciprocal(x) (1.0f / (x))\n"

_OVERLAP = """\
#define RELEASE_NEXT() asm volatile("griddepcontrol.launch_dependents;" ::: "memory")
#define AWAIT_PREVIOUS() asm volatile("griddepcontrol.wait;" ::: "memory")
#define PREFETCH(from, bytes) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes))
"""


def prelude(target: GpuTarget) -> str:
    """The types, macros and functions that kernel bodies use."""
    parts = [_CUDA if target.language == "cuda" else _OPENCL]
    if target.language == "opencl":
        parts += ["typedef long i64; typedef ulong u64;\n"] * target.int64
        parts += ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"] * target.float64
        parts += ["#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable\n"] * (target.dot == "arm")
    parts += [
        _arithmetic(target),
        _DEVICE_DIVISION,
        _UNCORRECTED if target.exact_division else division.CORRECTED,
        _PTX_HALVES if target.capability else _HALVES,
        _PTX_TO_HALVES if target.capability >= 80 else _TO_HALVES,
        _APPROXIMATIONS if target.capability else _EXACT_INSTEAD,
        _ROUGH_FUNCTIONS,
        _INTEGERS,
        f"FUNCTION i32 dot4(u32 a, u32 b, i32 sum) {{ {_DOTS[target.dot]} }}\n",
    ]
    parts += [_TENSOR_CORES] * target.tensor_cores + [_WARPGROUPS] * target.warpgroups
    return "".join(parts + [_OVERLAP] * target.overlaps_launches)


def warpgroup_product(sums: Sequence[str], left: str, right: str, is_bytes: bool) -> str:
    """The statement that adds 64 rows of `left` times some columns of `right`, over 32 bytes, to a warpgroup's sums."""
    count, kind = len(sums), "+r" if is_bytes else "+f"
    types, scales = ("k32.s32.s8.s8", "1") if is_bytes else ("k16.f32.f16.f16", "1, 1, 1, 0, 0")
    registers = ",".join(f"%{number}" for number in range(count))
    instruction = f"wgmma.mma_async.sync.aligned.m64n{2 * count}{types} {{{registers}}}, %{count}, %{count + 1}"
    outputs = ", ".join(f'"{kind}"({total})' for total in sums)
    return f'asm volatile("{instruction}, {scales};" : {outputs} : "l"({left}), "l"({right}));'


def _arithmetic(target: GpuTarget) -> str:
    if not target.is_gpu and target.int64:
        return _WITHOUT_CALLS
    return f"#define MULTIPLY_ADD {'fma' if target.fused_multiply_add else 'mad'}\n#define HIGH_PRODUCT mul_hi\n"


def program(target: GpuTarget, kernels: Iterable[str]) -> str:
    """A whole translation unit."""
    return "\n".join([prelude(target), *kernels])
