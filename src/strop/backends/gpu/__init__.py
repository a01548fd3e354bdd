"""GpuAcc: generated OpenCL and CUDA kernels."""
