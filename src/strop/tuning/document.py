"""A tuning file's text: versioned JSON, with one record on each line."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from strop.errors import Error
from strop.tuning.entries import Choices, Entry, Key, Place, Timing, Tuning
from strop.tuning.levels import LEVELS

FORMAT = "strop-tuning"
VERSION = 1

_ARM_NN_FIRST_LINE = re.compile(rb"(lws|wbsm|lws wbsm|[\w.-]+(;-?\d+){3,4});? *\r?(\n|$)")
_LEVEL_NUMBERS = {level.name: level.number for level in LEVELS}


def encode(tuning: Tuning) -> bytes:
    """The same content always gives the same bytes, so that files compare line by line."""
    entries = [{**key._asdict(), **_entry_record(entry)} for key, entry in sorted(tuning.entries.items())]
    placements = [
        {**place._asdict(), "level": LEVELS[timing.level].name, "time_us": timing.time_us}
        for place, timing in sorted(tuning.placements.items())
    ]
    lists = [
        f'  "{name}": [' + ",".join(f"\n    {json.dumps(record)}" for record in records) + "\n  ]"
        for name, records in (("entries", entries), ("placements", placements))
    ]
    return ("{\n" + ",\n".join([f'  "format": "{FORMAT}"', f'  "version": {VERSION}', *lists]) + "\n}\n").encode()


def _entry_record(entry: Entry) -> dict[str, Any]:
    unfinished = {"finalists": entry.finalists, "visited": " ".join(entry.visited)}
    return {
        "schedule": entry.schedule,
        "before_us": entry.before_us,
        "after_us": entry.after_us,
        "level": LEVELS[entry.level].name,
        "tried": entry.tried,
        **{name: value for name, value in unfinished.items() if value},
    }


def decode(data: bytes, name: str) -> Tuning:
    """Raises Error, saying whether the file called `name` is Arm NN's, newer or damaged. No bytes are no entries."""
    if not data.strip():
        return Tuning()
    if _ARM_NN_FIRST_LINE.match(data):
        raise Error(f"{name} is an Arm NN tuning file, whose keys name Arm's kernels; tune into a new file instead")
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        if _is_count(version := document.get("version", 0)) and version > VERSION:
            raise Error(
                f"{name} is a tuning file of version {version}, from a newer Strop that this one (version {VERSION}) "
                "cannot read; upgrade Strop, or tune into a new file"
            )
        _check(document, "the file", _DOCUMENT)
        return Tuning(dict(map(_entry, document["entries"])), dict(map(_placement, document["placements"])))
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} is damaged or not a tuning file ({error}); restore it, or tune into a new file") from None


def _entry(record: Any) -> tuple[Key, Entry]:
    record = _check(record, "an entry", _ENTRY, finalists=[], visited="")
    return Key(*(record[name] for name in Key._fields)), Entry(
        _choices(record["schedule"]),
        _LEVEL_NUMBERS[record["level"]],
        record["tried"],
        record["before_us"],
        record["after_us"],
        tuple(map(_choices, record["finalists"])),
        tuple(record["visited"].split()),
    )


def _placement(record: Any) -> tuple[Place, Timing]:
    record = _check(record, "a placement", _PLACEMENT)
    return Place(*(record[name] for name in Place._fields)), Timing(_LEVEL_NUMBERS[record["level"]], record["time_us"])


def _choices(record: dict[str, Any]) -> Choices:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}


def _check(record: Any, noun: str, tests: Mapping[str, Callable[[Any], bool]], **defaults: Any) -> dict[str, Any]:
    """An unknown field is refused as well, since writing the file again would lose it."""
    if not isinstance(record, dict):
        raise ValueError(f"{noun} is not an object")
    filled = defaults | record
    for name in [*tests, *filled]:
        if name not in filled:
            raise ValueError(f"{noun} lacks {name!r}")
        if name not in tests or not tests[name](filled[name]):
            raise ValueError(f"{noun} has a bad field {name[:40]!r}")
    return filled


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 1e-6 <= value <= 1e15


def _is_level(value: Any) -> bool:
    return _is_text(value) and value in _LEVEL_NUMBERS


def _is_schedule(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(choice, int | str) or (_is_list(choice) and all(type(item) is int for item in choice))
        for choice in value.values()
    )


_DOCUMENT = {
    "format": _is_text,
    "version": lambda version: type(version) is int and version == VERSION,
    "entries": _is_list,
    "placements": _is_list,
}
_ENTRY = {
    **dict.fromkeys(("backend", "device", "family", "problem", "visited"), _is_text),
    **dict.fromkeys(("family_version", "tried"), _is_count),
    **dict.fromkeys(("before_us", "after_us"), _is_time),
    "schedule": _is_schedule,
    "level": _is_level,
    "finalists": lambda finalists: _is_list(finalists) and all(map(_is_schedule, finalists)),
}
_PLACEMENT = {
    **dict.fromkeys(("model", "host", "backend", "device"), _is_text),
    "threads": _is_count,
    "level": _is_level,
    "time_us": _is_time,
}
