"""The options of external profiling."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass

from strop.errors import Error
from strop.profiling.timeline.handlers import PacketHandler
from strop.profiling.timeline.transport import GATORD, socket_address


@dataclass(frozen=True)
class Settings:
    """The external profiling keywords of `strop.Runtime`, which describes them."""

    timeline: bool = False
    file_only: bool = False
    outgoing_capture: str | os.PathLike[str] | None = None
    incoming_capture: str | os.PathLike[str] | None = None
    counter_period_us: int | None = None
    packet_handlers: Sequence[PacketHandler] = ()
    socket_name: str = GATORD
    network_start: bool = False

    def __post_init__(self) -> None:
        socket_address(self.socket_name)
        period = self.counter_period_us
        if period is not None and not (isinstance(period, numbers.Integral) and 0 <= period < 2**32):
            raise Error(f"the counter period is a whole number of microseconds below 2**32, not {period!r}")
        outgoing, incoming = self.outgoing_capture, self.incoming_capture
        if outgoing and incoming and os.path.realpath(outgoing) == os.path.realpath(incoming):
            raise Error(f"the outgoing and the incoming capture are both {outgoing}; give each a file of its own")
