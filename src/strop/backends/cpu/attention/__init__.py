"""Attention in one kernel, which never stores the matrix of scores."""
