"""A fast ONNX runtime and validator for classical machine learning."""

from veronnx._native import VERSION
from veronnx.checker import CheckReport, Location, Problem, check
from veronnx.conversion import to_onnx
from veronnx.errors import (
    BackendError,
    Cancelled,
    Error,
    FileError,
    InvalidInput,
    InvalidModel,
    UnsupportedModel,
)
from veronnx.metric import Comparison, compare, rel_diff
from veronnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from veronnx.report import ProbeReport, Report
from veronnx.session import InferenceSession, ModelMetadata, NodeArg
from veronnx.statistics import Item, Stats, items, stats
from veronnx.verification import verify

__version__ = VERSION

__all__ = [
    "BackendError",
    "Cancelled",
    "CheckReport",
    "Comparison",
    "Error",
    "ExecutionMode",
    "FileError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidInput",
    "InvalidModel",
    "Item",
    "Location",
    "ModelMetadata",
    "NodeArg",
    "ProbeReport",
    "Problem",
    "Report",
    "RunOptions",
    "SessionOptions",
    "Stats",
    "UnsupportedModel",
    "check",
    "compare",
    "get_available_providers",
    "get_device",
    "items",
    "rel_diff",
    "set_default_logger_severity",
    "stats",
    "to_onnx",
    "verify",
]
