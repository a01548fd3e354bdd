"""Reads FlatBuffers tables in place. Generated bindings take several times as long, and follow bad offsets."""

import struct
from typing import Any

from strop.errors import InvalidModel

_SIZES = {code: struct.calcsize(code) for code in "?bBHiIqQf"}


class Table:
    """A table, whose fields are named by their slot in the schema. Types are `struct` codes."""

    __slots__ = ("_data", "_offsets", "_start")

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._start = start = pointer + _unpack("<I", data, pointer)[0]
        directory = start - _unpack("<i", data, start)[0]
        slots = max(_unpack("<H", data, directory)[0] // 2 - 2, 0)
        self._offsets = _unpack(f"<{min(slots, 32)}H", data, directory + 4)

    def _position(self, slot: int) -> int:
        offset: int = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._start + offset if offset else 0

    def _vector(self, slot: int, item_size: int) -> tuple[int, int]:
        """Where the items start, and how many there are."""
        if not (pointer := self._position(slot)):
            return 0, 0
        header = pointer + _unpack("<I", self._data, pointer)[0]
        (count,) = _unpack("<I", self._data, header)
        if header + 4 + count * item_size > len(self._data):
            raise InvalidModel("it refers to data beyond its end")
        return header + 4, count

    def has(self, slot: int) -> bool:
        return bool(self._position(slot))

    def count(self, slot: int) -> int:
        """The length of a vector of tables or of 32-bit numbers."""
        return self._vector(slot, 4)[1]

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        position = self._position(slot)
        return _unpack("<" + code, self._data, position)[0] if position else default

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(slot, _SIZES[code])
        return struct.unpack_from(f"<{count}{code}", self._data, start) if count else ()

    def memory(self, slot: int, item_size: int = 1) -> memoryview:
        start, count = self._vector(slot, item_size)
        return self._data[start : start + count * item_size]

    def text(self, slot: int) -> str:
        return str(self.memory(slot), "utf-8", "replace")

    def table(self, slot: int) -> "Table | None":
        pointer = self._position(slot)
        return Table(self._data, pointer) if pointer else None

    def tables(self, slot: int) -> list["Table"]:
        start, count = self._vector(slot, 4)
        return [Table(self._data, start + 4 * i) for i in range(count)]


def _unpack(layout: str, data: memoryview, position: int) -> tuple[Any, ...]:
    try:
        if position >= 0:
            return struct.unpack_from(layout, data, position)
    except struct.error:
        pass
    raise InvalidModel("it refers to data beyond its end")
