"""Turns scalar expressions and loop nests into OpenCL C or CUDA C."""
