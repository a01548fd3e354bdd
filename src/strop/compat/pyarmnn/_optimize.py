"""`Optimize`, which assigns layers to backends. Unlike Arm NN's, it also tunes and compiles."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from strop.api.dot import as_dot
from strop.api.session import Session
from strop.backends import backend_names
from strop.compat._errors import RuntimeRefusal, TypeRefusal, refusing_with
from strop.compat._settings import Settings, is_usable
from strop.compat.pyarmnn._ids import ModelWithIds
from strop.compat.pyarmnn._network import INetwork
from strop.compat.pyarmnn._options import BackendId, CreationOptions, OptimizerOptions, apply_options
from strop.files import writing
from strop.importers.armnn.context import LOWERINGS
from strop.importers.armnn.model import ArmModel
from strop.ir.graph import layers_of
from strop.plan.partition import NoBackend

logger = logging.getLogger(__name__)


class IDeviceSpec:
    """The backends that a runtime can use. It also carries that runtime's options to Optimize."""

    def __init__(self, options: CreationOptions) -> None:
        self._backend_options, self._tuned = list(options.m_BackendOptions), options.m_GpuAccTunedParameters
        self._plugins = os.fspath(options.m_DynamicBackendsPath)
        if self._plugins and not Path(self._plugins).is_dir():
            logger.warning("the plug-in folder %s does not exist", self._plugins)
            self._plugins = ""

    def _usable(self, names: Iterable[str]) -> list[str]:
        known = backend_names(self._plugins or None)
        return [name for name in names if name in known and is_usable(name, self._plugins)]

    @refusing_with(RuntimeRefusal)
    def GetSupportedBackends(self) -> tuple[BackendId, ...]:
        return tuple(map(BackendId, self._usable(backend_names(self._plugins or None))))

    def __str__(self) -> str:
        return f"IDeviceSpec {{ supportedBackends: [{', '.join(self.GetSupportedBackends())}]}}"


class IOptimizedNetwork:
    """A compiled network, ready for `IRuntime.LoadNetwork`."""

    def __init__(self, loadable: ModelWithIds, session: Session, debug: bool) -> None:
        self._with_ids, self._session, self._debug = loadable, session, debug
        self._loaded = False

    @refusing_with(RuntimeRefusal)
    def SerializeToDot(self, fileName: str | os.PathLike[str]) -> None:
        with writing(fileName, "the graph") as file:
            file.write(as_dot(self._session).encode())


@refusing_with(RuntimeRefusal)
def Optimize(
    network: INetwork,
    backendPreferences: Sequence[str],
    deviceSpec: IDeviceSpec,
    options: OptimizerOptions | None = None,
) -> tuple[IOptimizedNetwork, tuple[str, ...]]:
    """Returns the network, and a warning for each type of layer that a preferred backend declined."""
    if not isinstance(network, INetwork) or not isinstance(deviceSpec, IDeviceSpec):
        raise TypeRefusal("Optimize takes an INetwork, a list of BackendIds and runtime.GetDeviceSpec()")
    options, preferred = options or OptimizerOptions(), [*map(str, backendPreferences)]
    if not preferred:
        raise RuntimeRefusal("Invoked Optimize with no backends specified")
    if options.m_ReduceFp32ToFp16 and options.m_ReduceFp32ToBf16:
        raise RuntimeRefusal("BFloat16 and Float16 optimization cannot be enabled at the same time.")
    if not (backends := deviceSpec._usable(preferred)):
        raise RuntimeRefusal(
            f"ERROR: None of the preferred backends {_listed(preferred)} are supported. "
            f"Current platform provides {_listed(deviceSpec.GetSupportedBackends())}"
        )
    with_ids = network._with_ids()
    model, settings = with_ids.model, _settings(deviceSpec, options, preferred)
    if isinstance(model, ArmModel) and (kinds := [x.kind for x in model.body if x.kind not in LOWERINGS]):
        raise _homeless(kinds[0], preferred, "Strop does not implement it")
    try:
        session = settings.session(model, backends, with_ids.shapes)
    except NoBackend as error:
        raise _homeless(error.operators[0], preferred, str(error)) from None
    return IOptimizedNetwork(with_ids, session, options.m_Debug), _warnings(session)


def _settings(spec: IDeviceSpec, options: OptimizerOptions, preferred: Sequence[str]) -> Settings:
    settings = Settings(fp16=options.m_ReduceFp32ToFp16, plugins=spec._plugins)
    apply_options(settings, [*spec._backend_options, *options.m_ModelOptions], preferred)
    settings.fast_math |= options.m_ReduceFp32ToBf16
    if spec._tuned:
        settings.tuning_level, settings.tuned = spec._tuned._level, spec._tuned._tuned
    return settings


def _listed(backends: Iterable[str]) -> str:
    return f"[{''.join(f'{name} ' for name in backends)}]"


def _homeless(kind: str, backends: Sequence[str], reason: str) -> RuntimeRefusal:
    return RuntimeRefusal(
        f"ERROR: Layer of type {kind} is not supported on any preferred backend {_listed(backends)}: {reason}"
    )


def _warnings(session: Session) -> tuple[str, ...]:
    warnings = {
        f"WARNING: Layer of type {layer.operator} is not supported on requested backend {backend} "
        f"(reason: {reason}), falling back to the next backend.": None
        for step in session.steps
        for layer in layers_of(step.nodes)[:1]
        for backend, _, reason in (text.partition(": ") for text in step.reasons)
    }
    return tuple(warnings)
