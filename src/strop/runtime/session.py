"""Pickles of the first release look for `Session` and `_Recipe` here."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name == "_Recipe":
        return import_module("strop.compiler.recipe").Recipe
    return getattr(import_module("strop.api.session"), name)
