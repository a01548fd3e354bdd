"""Operators that are built from other operators, so that every backend runs them with no code of its own."""
