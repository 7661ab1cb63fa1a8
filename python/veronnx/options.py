"""onnxruntime's options and providers, so that scripts written for it run unchanged."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from veronnx._native import HAS_GPU

#: The backend that implements each execution provider.
BACKENDS_BY_PROVIDER = {"CPUExecutionProvider": "cpu", "WebGpuExecutionProvider": "gpu"}


class GraphOptimizationLevel(IntEnum):
    """Every level except `ORT_DISABLE_ALL` enables all optimizations, which preserve outputs."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted for compatibility. Nodes always run sequentially."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` and `graph_optimization_level` have an effect."""

    #: The maximum number of threads per run. 0 means one per core.
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _config_entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Store a configuration entry. No entry has an effect."""
        self._config_entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Return the configuration entry stored under `key`."""
        return self._config_entries[key]


@dataclass(slots=True)
class RunOptions:
    """`terminate` and `timeout` end a run with `Cancelled`. The log settings have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    #: Cancels every run that uses these options. Another thread may set it during a run.
    terminate: bool = False
    #: The maximum duration of a run in seconds. It overrides the default loop timeout.
    timeout: float | None = None


def get_available_providers() -> list[str]:
    """Return the providers of this build, the default first. WebGPU also requires an adapter."""
    return [
        provider
        for provider, backend in BACKENDS_BY_PROVIDER.items()
        if backend != "gpu" or HAS_GPU
    ]


def get_device() -> str:
    """Return the default device."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Accepted for compatibility. `severity` has no effect."""
