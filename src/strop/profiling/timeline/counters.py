"""The counter directory, and the selection and capture of periodic counters."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from strop.profiling.timeline.packets import Cursor, Header, Packet, encode_string

CATEGORY = "ArmNN_Runtime"
SHORTEST_PERIOD_US = 10_000


class Uid(IntEnum):
    """The number of each counter in the protocol."""

    NETWORK_LOADS = 0
    NETWORK_UNLOADS = 1
    BACKENDS_REGISTERED = 2
    BACKENDS_UNREGISTERED = 3
    INFERENCES_RUN = 4


class Counter(NamedTuple):
    """A counter's entry in the directory."""

    name: str
    description: str
    units: str


COUNTERS: Mapping[int, Counter] = {
    Uid.NETWORK_LOADS: Counter("Network loads", "The number of networks loaded at runtime", "networks"),
    Uid.NETWORK_UNLOADS: Counter("Network unloads", "The number of networks unloaded at runtime", "networks"),
    Uid.BACKENDS_REGISTERED: Counter("Backends registered", "The number of registered backends", "backends"),
    Uid.BACKENDS_UNREGISTERED: Counter("Backends unregistered", "The number of unregistered backends", "backends"),
    Uid.INFERENCES_RUN: Counter("Inferences run", "The number of inferences run", "inferences"),
}


def _starts(first: int, parts: Sequence[bytes]) -> list[int]:
    return [first + sum(map(len, parts[:i])) for i in range(len(parts))]


def _counter_record(uid: int, counter: Counter) -> bytes:
    strings = [encode_string(text) for text in counter]
    return struct.pack("<IIIdIII", uid << 16 | uid, 0, 0, 1.0, *_starts(32, strings)) + b"".join(strings)


def counter_directory() -> Packet:
    """One category, and no devices or counter sets."""
    records = [_counter_record(uid, counter) for uid, counter in COUNTERS.items()]
    name, table_bytes = encode_string(CATEGORY), 4 * len(records)
    table = struct.pack(f"<{len(records)}I", *_starts(table_bytes + len(name), records))
    category = struct.pack("<III", len(records) << 16, 12, 12 + table_bytes) + table + name + b"".join(records)
    return Packet(Header.COUNTER_DIRECTORY, struct.pack("<7I", 0, 24, 0, 24, 1 << 16, 24, 4) + category)


def read_counter_directory(body: Cursor) -> dict[int, Counter]:
    """The counters of every category, by uid. A per-core counter stands under its first uid."""

    def pointed_at(table: int, count_word: int) -> list[int]:
        return [table + offset for offset in body.at(table).integers(f"{count_word >> 16}I")]

    *_, categories, category_table = body.integers("6I")
    counters = {}
    for category in pointed_at(category_table, categories):
        count, table = body.at(category).integers("II")
        for record in pointed_at(category + table, count):
            uids, *offsets = body.at(record).integers("I16xIII")
            counters[uids & 0xFFFF] = Counter(*(body.at(record + at).string() if at else "" for at in offsets))
    return counters


class Selection(NamedTuple):
    """The counters to capture, and how often."""

    period_us: int = 0
    uids: tuple[int, ...] = ()

    @staticmethod
    def of(period_us: int, uids: Iterable[int]) -> "Selection":
        """What the runtime grants of a request: known counters in order, and no period under the shortest."""
        return Selection(period_us and max(period_us, SHORTEST_PERIOD_US), tuple(sorted(COUNTERS.keys() & set(uids))))

    @staticmethod
    def read(body: bytes) -> "Selection":
        if not body:
            return Selection()
        cursor = Cursor(body)
        return Selection.of(cursor.word(), cursor.integers(f"{(len(body) - 3) // 2}H"))

    @property
    def capturing(self) -> bool:
        return bool(self.period_us and self.uids)

    def packet(self) -> Packet:
        return Packet(Header.PERIODIC_SELECTION, struct.pack(f"<I{len(self.uids)}H", self.period_us, *self.uids))


def capture_packet(timestamp: int, values: Mapping[int, int]) -> Packet:
    pairs = b"".join(struct.pack("<HI", uid, value % 2**32) for uid, value in values.items())
    return Packet(Header.PERIODIC_CAPTURE, struct.pack("<Q", timestamp) + pairs)


def read_capture(body: Cursor) -> tuple[int, dict[int, int]]:
    """The timestamp, and each counter's increase since the capture before."""
    (timestamp,) = body.integers("Q")
    values = {}
    while not body.finished:
        uid, value = body.integers("HI")
        values[uid] = value
    return timestamp, values
