"""The argument parser of every subcommand."""

import argparse
import logging
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from strop.errors import Error

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_BACKEND_NAMES = re.compile(r"[\w,][\w, -]*")

logger = logging.getLogger(__name__)


class _Store(argparse.Action):
    """Keeps a flag's last value, as ExecuteNetwork does, and warns if that drops another."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag and parser.given.setdefault(self.dest, values) != values:
            logger.warning("%s is given more than once, and only its last value is used", "/".join(self.option_strings))
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """An ArgumentParser that raises strop.Error, takes no abbreviated flags, and accepts `--switch=true` or `false`."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**{**keywords, "allow_abbrev": False})
        self.register("action", None, _Store)
        self.given: dict[str, Any] = {}

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see '{self.prog} --help'")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given = {}
        return super().parse_known_args(self._joined_lists(self._plain_switches(args)), namespace)

    def _plain_switches(self, words: Sequence[str]) -> list[str]:
        plain = []
        for word in words:
            flag, equals, value = word.partition("=")
            action = self._option_string_actions.get(flag)
            if not (equals and action and action.const is True):
                plain.append(word)
            elif value.lower() not in _TRUTH:
                self.error(f"{flag} takes true or false, not {value!r}")
            elif _TRUTH[value.lower()]:
                plain.append(flag)
        return plain

    def _joined_lists(self, words: Sequence[str]) -> list[str]:
        """Backends may be parted by spaces. Their list ends at a word such as `model.tflite`, which cannot be one."""
        joined: list[str] = []
        listing = False
        for word in words:
            if listing and _BACKEND_NAMES.fullmatch(word):
                joined[-1] += f",{word}" if "=" in joined[-1] else f"={word}"
            else:
                action = self._option_string_actions.get(word)
                listing = action is not None and action.metavar == "BACKENDS"
                joined.append(word)
        return joined
