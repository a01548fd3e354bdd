"""Runs code on another machine, over the standard input and output of a command. That machine needs NumPy alone."""
