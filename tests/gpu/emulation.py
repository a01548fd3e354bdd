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
#define COMMIT_COPIES()
#define AWAIT_COPIES(pending)
"""


class WithTensorCores(GpuTarget):
    tensor_cores = True


def emulate_tensor_cores(device):
    """Changes the process for good: call it only in one that is started for the purpose."""
    dialect._TENSOR_CORES = INSTRUCTIONS
    target = device.target
    device.target = WithTensorCores(**asdict(target) | {"local_bytes": target.local_bytes - 256 * 6 * 4})
