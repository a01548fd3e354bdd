"""From LLVM IR to object code, and from object code to addresses."""

import functools
import hashlib
import os
import threading
import weakref
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from strop.backends.cpu.phase import SYMBOL
from strop.backends.cpu.target import Target

if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM's lock from a thread that it does not have
    _lock = llvm.ffi.lib._lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@dataclass(frozen=True)
class Code:
    """An object file that defines one function."""

    symbol: str
    object_file: bytes


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    _initialise()
    features = ",".join(f"+{feature}" for feature in target.features)
    cpu = "x86-64" if target.architecture == "x86_64" else "generic"
    # Sections may be mapped far apart unless they are reserved together, as `Library` has them be.
    return llvm.Target.from_triple(target.triple).create_target_machine(cpu, features, 2, "pic", "small")


_shared_machine = functools.cache(_machine)


def _parsed(source: str, target: Target) -> Any:
    # The linker reserves room for a library call's address only if the call goes through the global offset table.
    flags = '\n!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}' * (target.architecture == "x86_64")
    module = llvm.parse_assembly(source + flags, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(_shared_machine(target).target_data)
    return module


def compile_function(source: str, target: Target) -> Code:
    return start_compiling(source, target, aside=False).result()


def start_compiling(source: str, target: Target, aside: bool) -> Future[Code]:
    """Compile IR that defines `SYMBOL`. The emitters write it as it should run, so no optimiser goes first.

    With `aside`, a thread makes the one long call, which needs no GIL. Each short one there would wait for the GIL.
    """
    symbol = "strop_" + hashlib.sha256(f"{target}{source}".encode()).hexdigest()[:32]
    result: Future[Code] = Future()
    if (known := _recent.get(symbol)) is not None:
        result.set_result(known)
        return result
    module = _parsed(source.replace(SYMBOL, symbol), target)

    def generate() -> None:
        try:
            with module:
                code = Code(symbol, _shared_machine(target).emit_object(module))
        except Exception as error:
            result.set_exception(error)
        else:
            if len(_recent) >= 512:
                _recent.clear()
            _recent[symbol] = code
            result.set_result(code)

    if aside:
        threading.Thread(target=generate, name="strop-compiler", daemon=False).start()
    else:
        generate()
    return result


_recent: dict[str, Code] = {}


def assembly(source: str, target: Target) -> str:
    with _parsed(source, target) as module:
        return str(_shared_machine(target).emit_assembly(module))


class Library:
    """Executable memory holding some functions, freed with this object."""

    def __init__(self, codes: Iterable[Code], target: Target) -> None:
        self._engine = llvm.create_mcjit_compiler(_parsed("", target), _machine(target), use_lmm=True)
        # Keeps the engine out of any cycle that this is in, where its context might be collected before it.
        weakref.finalize(self, self._engine.close).atexit = False
        for code in {code.symbol: code for code in codes}.values():
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
        self._engine.finalize_object()

    def address(self, code: Code) -> int:
        return int(self._engine.get_function_address(code.symbol))
