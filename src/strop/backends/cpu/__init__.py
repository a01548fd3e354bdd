"""CpuAcc: SIMD kernels generated through LLVM."""
