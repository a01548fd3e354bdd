"""`python -m strop.compat.litert SCRIPT` runs a program that was written for LiteRT on Strop."""

from strop.compat._install import run_program

if __name__ == "__main__":
    run_program("litert")
