"""Loads an artifact and runs it: memory, threads and state. It imports nothing of the compiler."""
