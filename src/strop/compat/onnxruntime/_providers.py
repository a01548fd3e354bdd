"""Turns ONNX Runtime's execution providers into Strop's backends."""

import logging
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, TypeAlias

from strop.compat._errors import ValueRefusal
from strop.compat.onnxruntime._errors import Fail, not_honoured
from strop.compat.onnxruntime._options import SessionOptions

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

logger = logging.getLogger(__name__)


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CPU] if _why_no_cuda() else [CUDA, CPU]


def get_device() -> str:
    return "CPU" if _why_no_cuda() else "GPU"


def _why_no_cuda() -> str:
    if find_spec("cuda") is None:  # spares every CPU program the import of the GPU backend
        return "install strop[cuda]"
    from strop.backends.gpu.devices import survey

    found = survey("cuda")
    return "" if found.devices else found.missing


def _why_unusable(provider: str) -> str:
    if provider == CUDA:
        return _why_no_cuda()
    return "" if provider == CPU else f"Strop has only {CUDA} and {CPU}"


def usable_providers(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, str]]:
    """Each provider that can run here with its options, in order of preference. The CPU's is always among them."""
    providers = providers or ()
    if isinstance(providers, str):
        raise ValueRefusal(f"'providers' should be a sequence, such as [{providers!r}]")
    if options and len(options) != len(providers):
        raise ValueRefusal("'providers' and 'provider_options' should be the same length if both are given.")
    usable: dict[str, dict[str, str]] = {}
    for position, provider in enumerate(providers):
        name, given = (provider, options[position] if options else {}) if isinstance(provider, str) else provider
        if reason := _why_unusable(name):
            logger.warning("%s is not used: %s", name, reason)
        else:
            usable.setdefault(name, {key: str(value) for key, value in given.items()})
    usable.setdefault(CPU, {})
    return usable


def session_keywords(providers: Mapping[str, Mapping[str, str]], options: SessionOptions) -> dict[str, Any]:
    """The keywords of the `strop.Session` that stands for these providers and options."""
    keywords: dict[str, Any] = {"threads": max(options.intra_op_num_threads, 0)}
    keywords["fast_math"] = options._entries.get("mlas.enable_gemm_fastmath_arm64_bfloat16") == "1"
    only_gpu = options._entries.get("session.disable_cpu_ep_fallback") == "1"
    if next(iter(providers)) != CUDA:
        if only_gpu:
            raise Fail(f"session.disable_cpu_ep_fallback is set, but {CUDA} is not the first usable provider")
        return keywords
    if providers[CUDA].get("user_compute_stream", "0") not in ("", "0"):
        raise not_honoured("user_compute_stream", "remove it, and synchronise that stream before each run")
    backends = ["GpuAcc"] if only_gpu else ["GpuAcc", "CpuAcc", "CpuRef"]
    return keywords | {"backends": backends, "device": f"cuda:{providers[CUDA].get('device_id', 0)}"}
