"""Turns LLVM IR into an object file, in this process or, run as a script, for the process that started it.

As a script it imports llvmlite alone: neither Strop, nor NumPy, nor the user's program.
"""

import functools
import pickle
import signal
import sys
from typing import Any


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def _machine(triple: str, cpu: str, flags: str) -> Any:
    return _llvm().Target.from_triple(triple).create_target_machine(cpu, flags, 2, "pic", "small")


def generate(source: str, processor: tuple[str, str, str], as_text: bool = False) -> Any:
    """The object file, or its assembly, for a triple, a CPU and its flags.

    The emitters write IR as it should run, so no optimiser goes first.
    """
    llvm, machine = _llvm(), _machine(*processor)
    with llvm.parse_assembly(source, llvm.create_context()) as module:
        module.triple, module.data_layout = processor[0], str(machine.target_data)
        return machine.emit_assembly(module) if as_text else machine.emit_object(module)


def _serve() -> None:
    """Read the parent's import path, and then answer each batch of requests until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.path[:] = pickle.load(sys.stdin.buffer)
    _llvm()
    while True:
        pickle.dump([generate(*request) for request in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
