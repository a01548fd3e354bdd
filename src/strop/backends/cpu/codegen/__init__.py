"""Writes LLVM IR for loops, vectors and formulas, and turns it into linked machine code."""
