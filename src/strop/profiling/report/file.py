"""The profile file: JSON with a version."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from strop.errors import Error
from strop.profiling.report.profile import Profile

FORMAT, VERSION = "strop-profile", 1
_SMALLEST, _LARGEST = 1e-30, 1e30


def profile_json(profile: Profile) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, **dataclasses.asdict(profile)}, indent=1) + "\n"


def read_profile(path: str | os.PathLike[str]) -> Profile:
    cure = "write one with 'strop profile MODEL --save FILE'"
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise Error(f"cannot read the profile {path}: {error.strerror}; check the path") from None
    except (ValueError, RecursionError):
        raise Error(f"{path} is not a profile, or is cut short; {cure}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Error(f"{path} is not a profile; {cure}")
    if (version := document.get("version")) != VERSION:
        raise Error(f"the profile {path} has version {version}, and this Strop reads {VERSION}; upgrade Strop")
    try:
        profile: Profile = _checked(document, Profile, "the file")
        _check_consistency(profile)
    except ValueError as error:
        raise Error(f"the profile {path} is damaged: {error}; {cure}") from None
    return profile


def _checked(value: Any, kind: Any, name: str) -> Any:
    """`value` as the annotation `kind` describes it. Members that this version does not know are passed over."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _checked(value, inner[0], name)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return kind(*(_checked(value.get(f.name), f.type, f.name) for f in dataclasses.fields(kind)))
    if origin is Mapping and isinstance(value, dict):
        return {key: _checked(member, inner[1], name) for key, member in value.items()}
    if origin is tuple and isinstance(value, list):
        kinds = inner[:1] * len(value) if inner[-1] is ... else inner
        if len(kinds) == len(value):
            return tuple(_checked(element, each, name) for element, each in zip(value, kinds, strict=True))
    if kind in (str, bool) and type(value) is kind:
        return value
    if kind in (int, float) and type(value) in (int, kind) and (value == 0 or _SMALLEST < value < _LARGEST):
        return value
    raise ValueError(f"{name!r} is missing or wrong")


def _check_consistency(profile: Profile) -> None:
    rates = [
        rate for p in profile.peaks.values() for rate in (p.float_ops, p.integer_ops, *dict(p.bandwidths).values())
    ]
    if not all((profile.seconds, *rates, *(peak.bandwidths for peak in profile.peaks.values()))):
        raise ValueError("a time or a peak is zero")
    if not profile.traced or any(len(run.spans) != len(profile.steps) or not run.seconds for run in profile.traced):
        raise ValueError("its runs do not match its steps")
