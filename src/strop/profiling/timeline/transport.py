"""Where packets go outside the process: the gatord socket, and capture files."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from strop.errors import Error
from strop.profiling.timeline.packets import FRAME, MAX_PACKET_BYTES, Packet, ProtocolError

GATORD = "gatord_namespace"
_ADDRESS_BYTES = 108
_CONNECT_SECONDS = 1


def socket_address(name: str) -> bytes:
    """An abstract name. gatord binds the whole address structure, so the padding is part of the name."""
    encoded = os.fsencode(name)
    if not 0 < len(encoded) < _ADDRESS_BYTES:
        raise Error(f"a profiling socket's name has 1 to {_ADDRESS_BYTES - 1} bytes, and {name!r} has {len(encoded)}")
    return (b"\0" + encoded).ljust(_ADDRESS_BYTES, b"\0")


class Socket:
    """A client connection to a profiling tool. The constructor raises OSError if no tool listens."""

    def __init__(self, name: str) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux has abstract sockets")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            self._socket.settimeout(_CONNECT_SECONDS)
            self._socket.connect(socket_address(name))
            self._socket.settimeout(None)
        except OSError:
            self._socket.close()
            raise

    def send(self, data: bytes) -> None:
        self._socket.sendall(data, socket.MSG_NOSIGNAL)

    def packets(self) -> Iterator[Packet]:
        """What the tool sends, until either side closes."""
        with suppress(OSError), self._socket.makefile("rb") as stream:
            while len(frame := stream.read(FRAME.size)) == FRAME.size:
                header, length = FRAME.unpack(frame)
                if length > MAX_PACKET_BYTES:
                    raise ProtocolError(f"it sent a packet of {length} bytes, and the most is {MAX_PACKET_BYTES}")
                if len(body := stream.read(length)) == length:
                    yield Packet(header, body)

    def close(self) -> None:
        """Also releases the threads that are reading or writing."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class CaptureFile:
    """A file that records packets. A failed write ends the capture.

    It is unbuffered, so that a crash loses nothing and a forked child repeats nothing.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.failure = path, ""
        try:
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise Error(f"cannot write the capture {path}: {error.strerror}; choose another path") from None

    def begin(self) -> None:
        """Discard the old content. This is apart from opening, so that a refused option destroys nothing."""
        if os.path.isfile(self.path):
            self._file.truncate(0)

    def write(self, data: bytes) -> None:
        try:
            while data and not self.failure:
                data = data[self._file.write(data) :]
        except OSError as error:
            self.failure = f"the capture {self.path} is incomplete: {error.strerror}"

    def close(self) -> None:
        self._file.close()
