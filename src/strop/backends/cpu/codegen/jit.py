"""Compiles one function of LLVM IR to linked machine code."""

import functools
import hashlib
import threading
from concurrent.futures import Future
from typing import Any

import llvmlite.binding as llvm

from strop.backends.cpu.codegen.linker import link
from strop.backends.cpu.target import Target


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def _machine(target: Target) -> Any:
    _initialise()
    # Apple's systems, Windows and Android keep x18 for themselves.
    features = (*target.features, *["reserve-x18"] * (target.architecture == "aarch64"))
    cpu = "x86-64" if target.architecture == "x86_64" else "generic"
    flags = ",".join(f"+{feature}" for feature in features)
    return llvm.Target.from_triple(target.triple).create_target_machine(cpu, flags, 2, "pic", "small")


def _parsed(source: str, target: Target) -> Any:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    return module


def compile_function(source: str, target: Target) -> bytes:
    return start_compiling(source, target, aside=False).result()


def start_compiling(source: str, target: Target, aside: bool) -> Future[bytes]:
    """Compile IR that defines one function. The emitters write it as it should run, so no optimiser goes first.

    With `aside`, a thread makes the one long call, which needs no GIL. Each short one there would wait for the GIL.
    """
    digest = hashlib.sha256(f"{target}{source}".encode()).digest()
    result: Future[bytes] = Future()
    if (known := _recent.get(digest)) is not None:
        result.set_result(known)
        return result
    module = _parsed(source, target)

    def generate() -> None:
        try:
            with module:
                code = link(_machine(target).emit_object(module))
        except Exception as error:
            result.set_exception(error)
        else:
            if len(_recent) >= 512:
                _recent.clear()
            _recent[digest] = code
            result.set_result(code)

    if aside:
        threading.Thread(target=generate, name="strop-compiler", daemon=False).start()
    else:
        generate()
    return result


_recent: dict[bytes, bytes] = {}


def assembly(source: str, target: Target) -> str:
    with _parsed(source, target) as module:
        return str(_machine(target).emit_assembly(module))
