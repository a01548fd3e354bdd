"""What runs under the emulator: `guest.py strop|litert MODEL ARRAYS.npz` counts one warm inference.

The outputs take the inputs' place in ARRAYS.npz. Where Strop's code for each step lies goes to ARRAYS.json.
"""

import contextlib
import ctypes
import json
import sys
from pathlib import Path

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

    return run, list


def strop(path, inputs):
    import strop

    session = strop.load(path, threads=1)
    return lambda: session.run(inputs), lambda: list(_kernels(session))


def _kernels(session):
    """For each call of a kernel: its step's number and name, and the addresses at which its code starts and ends."""
    from strop.artifact.native import INSTRUCTION_WORDS, Opcode

    for program in session.engine.programs:
        steps = [step for step in program.steps if step.backend == "CpuAcc"]
        first = 0
        for executable in (each for each in program.executables if hasattr(each, "_library")):
            code, calls = executable.code, []
            for at in range(code.running, len(code.instructions), INSTRUCTION_WORDS):
                opcode, offset, _, _, step = code.instructions[at : at + INSTRUCTION_WORDS].tolist()
                if opcode == Opcode.RETURN:
                    break
                calls += [(first + step, offset)] * (opcode == Opcode.CALL)
            base, bounds = executable._library[0].address(code.image), {len(code.image), *dict(map(reversed, calls))}
            for step, offset in calls:
                shape = steps[step].nodes[-1].outputs[0].type
                end = min(bound for bound in bounds if bound > offset)
                yield step, f"{steps[step].kernel} to {shape}", base + offset, base + end
            first += code.steps


if __name__ == "__main__":
    import numpy as np

    engine, model, arrays = sys.argv[1:]
    run, kernels = {"litert": litert, "strop": strop}[engine](model, list(np.load(arrays).values()))
    run()
    with counted():
        outputs = run()
    np.savez(arrays, *outputs)
    Path(arrays).with_suffix(".json").write_text(json.dumps(kernels()))
