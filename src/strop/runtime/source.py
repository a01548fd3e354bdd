"""Pickles of the first release look for `ModelFile` here."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    return getattr(import_module("strop.compiler.source"), name)
