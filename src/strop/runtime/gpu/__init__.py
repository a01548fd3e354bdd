"""Loads compiled GPU partitions and runs them. It needs only NumPy and a driver's bindings."""
