"""Finds the large weights in a model file, so that they need not pass through the protobuf parser, which copies."""

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | 2 for number in (7, 5, 9))
"""The tags of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data."""
_FIXED_WIDTHS = {1: 8, 5: 4}
_LARGE_BYTES = 1 << 16


def split_weights(data: memoryview) -> tuple[bytes, dict[int, memoryview]]:
    """The model without the bytes of its main graph's large initializers, and those by the initializer's position."""
    found: list[memoryview | None] = []

    def keep(raw: memoryview) -> bytes:
        found[-1] = raw
        return b""

    def tensor(message: memoryview) -> bytes:
        found.append(None)
        return _rewritten(message, _RAW_DATA, keep) if len(message) >= _LARGE_BYTES else bytes(message)

    rest = _rewritten(data, _GRAPH, lambda graph: _rewritten(graph, _INITIALIZER, tensor))
    return rest, {position: raw for position, raw in enumerate(found) if raw}


def _rewritten(message: memoryview, tag: int, replace: Callable[[memoryview], bytes]) -> bytes:
    """`message` with the content of each field of this tag replaced."""
    parts: list[bytes | memoryview] = []
    copied = 0
    for found, start, content, end in _fields(message):
        if found == tag:
            replacement = replace(message[content:end])
            parts += [message[copied:start], _encoded(tag), _encoded(len(replacement)), replacement]
            copied = end
    return b"".join([*parts, message[copied:]])


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, where it starts, where its content starts, and where it ends."""
    end = 0
    while (start := end) < len(message):
        tag, content = _varint(message, start)
        if tag & 7 == 2:
            length, content = _varint(message, content)
            end = content + length
        else:
            end = _varint(message, content)[1] if tag & 7 == 0 else content + _FIXED_WIDTHS.get(tag & 7, len(message))
        if end > len(message):
            raise DecodeError
        yield tag, start, content, end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise DecodeError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
