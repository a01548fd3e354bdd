"""The owner of several sessions, and of their connection to an external profiling tool."""

import os
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from strop.api.session import Session
from strop.errors import Error
from strop.importers import ModelSource
from strop.locks import ProcessLock
from strop.profiling.timeline.guids import PROCESS_GUIDS
from strop.profiling.timeline.handlers import PacketHandler
from strop.profiling.timeline.network import Network
from strop.profiling.timeline.service import Service, State
from strop.profiling.timeline.settings import Settings
from strop.profiling.timeline.transport import GATORD
from strop.runtime.records import Inference

if TYPE_CHECKING:
    from typing_extensions import Self


class Runtime:
    """Loads sessions, reports them through Arm NN's external profiling protocol, and closes them when it closes.

    The stream goes to the tool on the socket `socket_name`, or with `file_only` to no tool at all. Capture files and
    `packet_handlers` get a copy. `counter_period_us` selects every counter where there is no tool to select them.
    `network_start` adds each network's start event and process id to the timeline, as Arm NN 20.08 does.
    """

    def __init__(
        self,
        *,
        external_profiling: bool = False,
        timeline: bool = False,
        file_only: bool = False,
        outgoing_capture: str | os.PathLike[str] | None = None,
        incoming_capture: str | os.PathLike[str] | None = None,
        counter_period_us: int | None = None,
        packet_handlers: Sequence[PacketHandler] = (),
        socket_name: str = GATORD,
        network_start: bool = False,
    ) -> None:
        settings = Settings(
            timeline=timeline,
            file_only=file_only,
            outgoing_capture=outgoing_capture,
            incoming_capture=incoming_capture,
            counter_period_us=counter_period_us,
            packet_handlers=tuple(packet_handlers),
            socket_name=socket_name,
            network_start=network_start,
        )
        if not external_profiling and settings != Settings():
            raise Error("these options need external profiling; add external_profiling=True")
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._lock, self._closed = ProcessLock(), False
        self._service = Service(settings) if external_profiling else None
        if self._service:
            weakref.finalize(self, self._service.close)

    @property
    def profiling_state(self) -> str:
        """Uninitialised, NotConnected, WaitingForAck or Active."""
        return (self._service.state if self._service else State.UNINITIALISED).value

    @staticmethod
    def reset_guids() -> None:
        """Number the timeline's entities from 0 again. The counter is the process's: do this with no runtime open."""
        PROCESS_GUIDS.reset()

    def load(self, model: ModelSource | Session, *arguments: Any, **keywords: Any) -> Session:
        """Take over a session, or make one from the arguments of `Session`. Closing it unloads it."""
        self._check_open()
        if not isinstance(model, Session):
            model = Session(model, *arguments, **keywords)
        elif arguments or keywords:
            raise Error("a session that is already made takes no further options; give them to Session")
        with self._lock.current:
            self._check_open()
            model.engine.check_open()
            if model not in self._sessions:
                self._sessions.add(model)
                if self._service and (network := self._service.load(model.engine)):
                    model.engine.watch.attach(_Reporter(self, self._service, network))
        return model

    def _check_open(self) -> None:
        if self._closed:
            raise Error("the runtime is closed; make a new one")

    def close(self) -> None:
        """Close every session, and complete the capture files."""
        with self._lock.current:
            self._closed = True
        for session in list(self._sessions):
            session.close()
        if self._service:
            self._service.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Reporter:
    """Observes one session, and keeps its runtime alive. A session that is dropped unclosed is unloaded too."""

    def __init__(self, runtime: Runtime, service: Service, network: Network) -> None:
        self._runtime, self._service, self._network = runtime, service, network
        self._unload = weakref.finalize(self, service.unload, network)

    def ran(self, inference: Inference) -> None:
        self._service.ran(self._network, inference)

    def closed(self) -> None:
        self._unload()
