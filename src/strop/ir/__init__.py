"""Tensor types, scalar and index expressions, graphs and models."""
