"""Writes models in other runtimes' file formats."""
