"""The tensor-core instructions in plain OpenCL C, after their description in NVIDIA's PTX manual.

With these, the kernels' indexing and barriers are checked on machines that have no NVIDIA GPU.
"""

from dataclasses import asdict

from strop.artifact.gpu import GpuTarget
from strop.backends.gpu.render import dialect

INSTRUCTIONS = """
#undef BLOCK
#define BLOCK ((i32)get_group_id(0)); __local u32 lanes[256][6]
FUNCTION float two_products(u32 a, u32 b, float sum) {
  return sum + from_half((u16)a) * from_half((u16)b) + from_half((u16)(a >> 16)) * from_half((u16)(b >> 16));
}
#define MMA(step, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1) { \\
  __local u32* mine = lanes[thread]; \\
  LOCAL_BARRIER(); \\
  mine[0] = a0; mine[1] = a1; mine[2] = a2; mine[3] = a3; mine[4] = b0; mine[5] = b1; \\
  LOCAL_BARRIER(); \\
  _Pragma("nounroll") for (i32 k = 0; k < 8; k++) { \\
    __local u32* a = lanes[(thread & ~3) + k % 4] + k / 4 * 2; \\
    __local u32* b = lanes[(thread & ~31) + thread % 4 * 8 + k % 4] + 4 + k / 4; \\
    d0 = step(a[0], b[0], d0); d1 = step(a[0], b[24], d1); d2 = step(a[1], b[0], d2); d3 = step(a[1], b[24], d3); \\
  } }
#define MMA_HALVES(a, b, c, d, e, f, g, h, i, j) MMA(two_products, a, b, c, d, e, f, g, h, i, j)
#define MMA_BYTES(a, b, c, d, e, f, g, h, i, j) MMA(plain_dot4, a, b, c, d, e, f, g, h, i, j)
#define COPY_CHUNK(to, from, wanted) *(__local uint4*)(to) = (wanted) ? *(__global const uint4*)(from) : (uint4)(0)
#define FRAGMENT(m) ((__local u32*)shared)[lanes[(thread & ~31) + m * 8 + thread % 32 / 4][0] + thread % 4]
#define HALF(m, row) (u32)((__local u16*)shared)[2 * lanes[(thread & ~31) + m * 8 + row][0] + thread % 32 / 4]
#define TRANSPOSED(m) (HALF(m, thread % 4 * 2) | HALF(m, thread % 4 * 2 + 1) << 16)
#define LOAD_MATRICES(kind, r0, r1, r2, r3, row) { \\
  LOCAL_BARRIER(); lanes[thread][0] = (row) - (__local u32*)shared; LOCAL_BARRIER(); \\
  r0 = kind(0); r1 = kind(1); r2 = kind(2); r3 = kind(3); }
#define LOAD_FRAGMENTS(a, b, c, d, row) LOAD_MATRICES(FRAGMENT, a, b, c, d, row)
#define LOAD_TRANSPOSED(a, b, c, d, row) LOAD_MATRICES(TRANSPOSED, a, b, c, d, row)
#define COMMIT_COPIES()
#define AWAIT_COPIES(pending)
"""
WARPGROUP_INSTRUCTIONS = """
#define DESCRIPTOR(tile) (u64)((__local uint4*)(tile) - shared)
#define PUBLISH_COPIES()
#define BEGIN_PRODUCTS()
#define COMMIT_PRODUCTS()
#define AWAIT_PRODUCTS(pending)
#define PIN_HALVES(sum)
#define PIN_BYTES(sum)
#define ROW_PRODUCT(name, type, step) \\
__attribute__((noinline)) type name(__local uint4* shared, u64 left, u64 right, i32 thread, i32 number, type sum) { \\
  left += (thread % 128 / 32 * 16 + thread % 32 / 4 + number / 2 % 2 * 8) * 8; \\
  right += (number / 4 * 8 + thread % 4 * 2 + number % 2) * 8; \\
  for (i32 chunk = 0; chunk < 2; chunk++, left++, right++) { \\
    uint4 a = shared[left ^ (left >> 3 & 7)], b = shared[right ^ (right >> 3 & 7)]; \\
    sum = step(a.x, b.x, step(a.y, b.y, step(a.z, b.z, step(a.w, b.w, sum)))); \\
  } \\
  return sum; \\
}
ROW_PRODUCT(row_of_halves, float, two_products)
ROW_PRODUCT(row_of_bytes, i32, plain_dot4)
"""


def warpgroup_product(sums, left, right, is_bytes):
    row = "row_of_bytes" if is_bytes else "row_of_halves"
    return " ".join(f"{name} = {row}(shared, {left}, {right}, thread, {i}, {name});" for i, name in enumerate(sums))


class WithTensorCores(GpuTarget):
    tensor_cores = warpgroups = True


def emulate_tensor_cores(device):
    """Changes the process for good: call it only in one that is started for the purpose."""
    dialect._TENSOR_CORES, dialect._WARPGROUPS = INSTRUCTIONS, WARPGROUP_INSTRUCTIONS
    dialect.warpgroup_product = warpgroup_product
    target = device.target
    device.target = WithTensorCores(**asdict(target) | {"local_bytes": target.local_bytes - 256 * 6 * 4})
