"""Runs unmodified libraries on ONNX Runtime and on Strop's drop-in for it, and compares their answers and times."""
