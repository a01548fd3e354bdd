"""`python -m strop.compat.onnxruntime SCRIPT` runs a program that was written for ONNX Runtime on Strop."""

from strop.compat._install import run_program

if __name__ == "__main__":
    run_program("onnxruntime")
