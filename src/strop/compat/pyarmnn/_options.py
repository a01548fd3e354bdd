"""The options of a runtime, of Optimize and of the backends."""

import enum
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from strop.compat._errors import RuntimeRefusal, TypeRefusal, refusing_with
from strop.compat._settings import Settings
from strop.tuning.entries import Tuning
from strop.tuning.file import read_tuning, update_tuning

logger = logging.getLogger(__name__)

_BACKEND_OPTIONS: dict[str, tuple[str, type]] = {
    "TuningLevel": ("tuning_level", int),
    "TuningFile": ("tuning_file", str),
    "FastMathEnabled": ("fast_math", bool),
    "NumberOfThreads": ("threads", int),
    "SaveCachedNetwork": ("save_cached_network", bool),
    "CachedNetworkFilePath": ("cached_network", str),
}
_ALWAYS_ON = ("KernelProfilingEnabled",)


class BackendId(str):
    """A backend's name."""

    def Get(self) -> str:
        return str(self)

    def IsCpuRef(self) -> bool:
        return self == "CpuRef"


class BackendOption(NamedTuple):
    """One named setting of a backend."""

    name: str
    value: Any

    def GetName(self) -> str:
        return self.name

    def GetValue(self) -> Any:
        return self.value


class BackendOptions:
    """The settings of one backend."""

    def __init__(
        self, backend: "str | BackendOptions", options: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()
    ) -> None:
        if isinstance(backend, BackendOptions):
            options, backend = list(backend), backend.GetBackendId()
        self._backend = BackendId(backend)
        self._options = [
            BackendOption(*pair) for pair in (options.items() if isinstance(options, Mapping) else options)
        ]

    def AddOption(self, option: BackendOption) -> None:
        self._options.append(BackendOption(*option))

    def GetBackendId(self) -> BackendId:
        return self._backend

    def GetOptionCount(self) -> int:
        return len(self._options)

    def GetOption(self, idx: int) -> BackendOption:
        return self._options[idx]

    __len__, __getitem__ = GetOptionCount, GetOption

    def __iter__(self) -> Iterator[BackendOption]:
        return iter(self._options)


def apply_options(settings: Settings, groups: Iterable[BackendOptions], backends: Iterable[str]) -> None:
    """Strop has one set of options for all backends. Those of a backend that was not asked for do not count."""
    for name, given in (option for group in groups if group.GetBackendId() in backends for option in group):
        value = os.fspath(given) if isinstance(given, os.PathLike) else given
        if name == "TuningLevel" and value not in range(4):
            logger.warning("TuningLevel is 0 to 3, not %r; using 0", value)
        elif name in _BACKEND_OPTIONS and isinstance(value, _BACKEND_OPTIONS[name][1]):
            setattr(settings, _BACKEND_OPTIONS[name][0], value)
        elif name not in _ALWAYS_ON:
            logger.warning("the backend option %s=%r has no effect in Strop", name, value)


class IGpuAccTunedParameters:
    """Tuning results, for CpuAcc as well as GpuAcc. They are written to a file only by `Save`."""

    class Mode(enum.IntEnum):
        """Whether to tune, or only to use earlier results."""

        UseTunedParameters = 0
        UpdateTunedParameters = 1

    class TuningLevel(enum.Enum):
        """How long to tune. The members are not integers, since Arm NN numbered them from 0 and later from 1."""

        Rapid = 1
        Normal = 2
        Exhaustive = 3

    Mode_UseTunedParameters, Mode_UpdateTunedParameters = Mode
    TuningLevel_Rapid, TuningLevel_Normal, TuningLevel_Exhaustive = TuningLevel

    def __init__(self, mode: Mode, tunerMode: TuningLevel = TuningLevel.Rapid) -> None:
        if mode not in (0, 1) or not isinstance(tunerMode, self.TuningLevel):
            raise TypeRefusal("give members of IGpuAccTunedParameters.Mode and IGpuAccTunedParameters.TuningLevel")
        self._level: int = tunerMode.value if mode else 0
        self._tuned = Tuning()

    @classmethod
    def Create(cls, mode: Mode, tunerMode: TuningLevel = TuningLevel.Rapid) -> "IGpuAccTunedParameters":
        return cls(mode, tunerMode)

    CreateRaw = Create

    @staticmethod
    def Destroy(parameters: "IGpuAccTunedParameters") -> None:
        parameters._tuned = Tuning()

    @refusing_with(RuntimeRefusal)
    def Load(self, filename: str | os.PathLike[str]) -> None:
        self._tuned.merge(read_tuning(filename))

    @refusing_with(RuntimeRefusal)
    def Save(self, filename: str | os.PathLike[str]) -> None:
        """Adds to what the file holds."""
        update_tuning(filename, self._tuned)


@dataclass
class ExternalProfilingOptions:
    """Where and how a runtime sends its timeline."""

    m_EnableProfiling: bool = False
    m_TimelineEnabled: bool = False
    m_OutgoingCaptureFile: str = ""
    m_IncomingCaptureFile: str = ""
    m_FileOnly: bool = False
    m_CapturePeriod: int = 10000
    m_FileFormat: str = "binary"


@dataclass
class CreationOptions:
    """The options of an IRuntime."""

    m_GpuAccTunedParameters: IGpuAccTunedParameters | None = None
    m_EnableGpuProfiling: bool = False
    m_DynamicBackendsPath: str = ""
    m_ProfilingOptions: ExternalProfilingOptions = field(default_factory=ExternalProfilingOptions)
    m_BackendOptions: list[BackendOptions] = field(default_factory=list)


class OptimizerOptions:
    """The options of Optimize.

    The arguments after the third differ between versions. Of those, only a list of BackendOptions has an effect.
    """

    def __init__(
        self, reduceFp32ToFp16: bool = False, debug: bool = False, reduceFp32ToBf16: bool = False, *others: Any
    ) -> None:
        self.m_ReduceFp32ToFp16, self.m_Debug, self.m_ReduceFp32ToBf16 = reduceFp32ToFp16, debug, reduceFp32ToBf16
        self.m_ImportEnabled = next((other for other in others if isinstance(other, bool)), False)
        self.m_ExportEnabled = False
        self.m_shapeInferenceMethod = next((other for other in others if type(other) is int), 0)
        self.m_ModelOptions: list[BackendOptions] = next(([*x] for x in others if isinstance(x, list | tuple)), [])


class INetworkProperties:
    """The options of LoadNetwork. They have no effect: Strop always reads aligned inputs in place."""

    def __init__(self, importEnabled: bool = False, exportEnabled: bool = False) -> None:
        self.m_ImportEnabled, self.m_ExportEnabled = importEnabled, exportEnabled
