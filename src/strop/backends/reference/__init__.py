"""CpuRef: every operator's meaning, in NumPy."""
