"""Runs a script's `main` on the real PyArmNN: on_armnn.py SCRIPT RESULTS LIBRARY [ARGUMENT...]"""

import ctypes
import os
import pickle
import runpy
import sys

if __name__ == "__main__":
    import pyarmnn

    script, results, library, *arguments = sys.argv[1:]

    def save(network, name):
        path = os.path.join(os.path.dirname(results), f"{name}.armnn")
        if library:
            assert ctypes.CDLL(library).serialize(ctypes.c_void_p(int(network.this)), path.encode()), name

    with open(results, "wb") as file:
        pickle.dump(runpy.run_path(script)["main"](pyarmnn, save, *arguments), file)
