"""Arm NN's external profiling protocol: counters and timeline messages, written and read."""
