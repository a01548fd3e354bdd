"""SessionOptions and RunOptions. One that only steers ONNX Runtime's own machinery is kept and has no effect."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from strop.compat._errors import RuntimeRefusal
from strop.compat.onnxruntime._enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from strop.compat.onnxruntime._errors import not_honoured

_IN_THE_MODEL = "store the weights in the model, or beside it"
_REFUSED_ENTRIES = {
    "optimization.enable_gelu_approximation": "remove it, or export the model with the approximation",
    "session.model_external_initializers_file_folder_path": "load the model by its path, beside its weights",
}


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The options of an InferenceSession. `intra_op_num_threads` is Strop's `threads`."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _providers: list[tuple[str, dict[str, Any]]] = field(default_factory=list, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _REFUSED_ENTRIES and value not in ("", "0"):
            raise not_honoured(key, _REFUSED_ENTRIES[key])
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "SessionOptions")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The dimension stays free, so that this size runs, and others do too."""

    def add_provider(self, name: str, options: dict[str, Any]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        raise not_honoured("add_initializer", _IN_THE_MODEL)

    def add_external_initializers(self, names: Any, values: Any) -> NoReturn:
        raise not_honoured("add_external_initializers", _IN_THE_MODEL)

    def add_external_initializers_from_files_in_memory(self, *files: Any) -> NoReturn:
        raise not_honoured("add_external_initializers_from_files_in_memory", _IN_THE_MODEL)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise not_honoured(f"the custom operators in {path}", "export the model with standard operators")


@dataclass(slots=True, eq=False)
class RunOptions:
    """The options of one run. `terminate` stops runs that have not begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "RunOptions")

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise not_honoured("a LoRA adapter", "merge it into the model")


def _entry(entries: dict[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise RuntimeRefusal(f"{owner} does not have configuration with key: {key}")
    return entries[key]
