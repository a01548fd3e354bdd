"""The packets of one inference, encoded once and then filled in for each run.

Writing thousands of messages one by one would take longer than the inference that they describe.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from strop.ir.types import Array
from strop.profiling.timeline.messages import END_OF_LIFE, START_OF_LIFE, Event, Message, encode_messages
from strop.profiling.timeline.writer import Writer


class Port(NamedTuple):
    """An input or output layer, and the backend that reads or writes its tensor."""

    layer: int
    backend: str


class Participants(NamedTuple):
    """The GUIDs of the network, inputs, workloads and outputs that an inference's messages refer to."""

    network: int
    inputs: Sequence[Port]
    workloads: Sequence[int]
    outputs: Sequence[Port]


def _messages(participants: Participants, first_guid: int) -> tuple[list[list[Message]], int]:
    """The messages of each flush, and the number of GUIDs that they take."""
    guids, flushes, ports = itertools.count(first_guid), [], []
    for port in (*participants.inputs, *participants.outputs):
        writer = Writer(guids.__next__)
        ports.append(writer.workload(port.layer, port.backend))
        flushes.append(writer.messages)
    writer = Writer(guids.__next__)
    inference = writer.entity()
    writer.type(inference, "inference")
    writer.link(participants.network, inference, "execution_of")
    writer.event(inference, START_OF_LIFE)
    for workload in (*ports[: len(participants.inputs)], *participants.workloads, *ports[len(participants.inputs) :]):
        execution = writer.entity()
        writer.type(execution, "workload_execution")
        writer.link(inference, execution, "child")
        writer.link(workload, execution, "execution_of")
        writer.event(execution, START_OF_LIFE)
        writer.event(execution, END_OF_LIFE)
    writer.event(inference, END_OF_LIFE)
    return [*flushes, writer.messages], next(guids) - first_guid


class Template:
    """The encoded packets of an inference, with the places where each run's GUIDs and times go.

    Every field starts on a multiple of four bytes, so the places are found as the words in which two encodings differ.
    """

    def __init__(self, participants: Participants) -> None:
        flushes, self.guid_count = _messages(participants, 0)
        self._bytes = b"".join(map(encode_messages, flushes))

        def changed(variant: Sequence[Sequence[Message]]) -> Array:
            words = np.frombuffer(b"".join(map(encode_messages, variant)), "<u4")
            return np.flatnonzero(words != np.frombuffer(self._bytes, "<u4"))

        self._guid_at = changed(_messages(participants, 1)[0])
        self._guids = _long_words(bytearray(self._bytes))[self._guid_at]
        self._time_at = changed([[m._replace(timestamp=1) if isinstance(m, Event) else m for m in f] for f in flushes])
        self._thread_at = self._time_at + 2

    def fill(self, first_guid: int, times: Sequence[int], thread: int) -> bytes:
        """`times` holds the inference's start, each execution's start and end, then the inference's end."""
        data = bytearray(self._bytes)
        longs = _long_words(data)
        longs[self._guid_at] = self._guids + first_guid
        longs[self._time_at] = times
        np.frombuffer(data, "<u4")[self._thread_at] = thread % 2**32
        return bytes(data)


def _long_words(data: bytearray) -> Array:
    """The 64-bit integer that starts at each word."""
    return np.ndarray(len(data) // 4 - 1, "<i8", data, strides=(4,))
