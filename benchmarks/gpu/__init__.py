"""GpuAcc's benchmarks: python -m benchmarks.gpu"""
