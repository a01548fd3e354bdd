"""Turns a model, a target and options into an artifact, and caches the result."""
