"""Arm NN's JSON report, in its own layout: tabs, one number to a line, six decimals."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from strop.profiling.details import Details
from strop.profiling.events import Series


def json_report(roots: Sequence[Series], details: Mapping[str, Sequence[Details]]) -> str:
    """`details` holds, by event name, those of each workload of that name. With any, workloads carry a GUID."""
    document: dict[str, Any] = {}
    guids: dict[str, list[str]] = {}
    for name, entries in details.items():
        for entry in entries:
            guid = str(len(document.setdefault("Graph", [])))
            document["Graph"].append({"Name": entry["Name"], "GUID": guid} | entry)
            guids.setdefault(name, []).append(guid)
    document |= {root.key: _event(root, guids) for root in roots}
    return _text({"ArmNN": document}, "\n") + "\n"


def _event(series: Series, guids: dict[str, list[str]]) -> dict[str, Any]:
    members: dict[str, Any] = {"GUID": guids[series.name].pop(0)} if guids.get(series.name) else {}
    members["type"] = "Event"
    measurements = {
        "Wall clock time": series.durations,
        "Wall clock time (Start)": series.starts,
        "Wall clock time (Stop)": series.stops,
        series.timer: series.durations,
    }
    for name, raw in measurements.items():
        if name and raw:
            members[f"{name}_#{series.number}"] = {"type": "Measurement", "raw": raw, "unit": "us"}
    return members | {child.key: _event(child, guids) for child in series.children}


def _text(value: object, newline: str) -> str:
    inner = newline + "\t"
    if isinstance(value, dict):
        members = (f"{inner}{json.dumps(key)}: {_text(member, inner)}" for key, member in value.items())
        return "{" + ",".join(members) + newline + "}"
    if isinstance(value, list):
        return "[" + ",".join(inner + _text(element, inner) for element in value) + newline + "]"
    return f"{value:.6f}" if isinstance(value, float) else json.dumps(value)
