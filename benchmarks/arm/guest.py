"""What runs under the emulator: `guest.py strop|litert MODEL INPUTS.npz` counts one warm inference."""

import contextlib
import ctypes
import sys

_START, _STOP = 9998, 9999


@contextlib.contextmanager
def counted():
    """Marks a stretch for count_blocks.c, by two system calls that do not exist."""
    call = ctypes.CDLL(None).syscall
    call(_START)
    yield
    call(_STOP)


def litert(path, inputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()

    def run():
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return run


def strop(path, inputs):
    import strop

    session = strop.load(path, threads=1)
    return lambda: session.run(inputs)


if __name__ == "__main__":
    import numpy as np

    engine, model, arrays = sys.argv[1:]
    run = {"litert": litert, "strop": strop}[engine](model, list(np.load(arrays).values()))
    run()
    with counted():
        outputs = run()
    np.savez(arrays, *outputs)
