"""Loads and runs a model through onnxruntime's `InferenceSession` interface."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from veronnx import _native
from veronnx.arguments import Source, check_non_negative_integer
from veronnx.errors import BackendError
from veronnx.options import (
    BACKENDS_BY_PROVIDER,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class NodeArg:
    """A model input or output. A dimension in `shape` is a size, a symbol, or None if unknown."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The metadata fields of a model."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A loaded model with onnxruntime's session interface. It is thread-safe and can be pickled.

    Both `InferenceSession(model, backend="cpu", threads=None)` and onnxruntime's
    `InferenceSession(model, sess_options, providers)` work, with positional or keyword arguments.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        backend: str | SessionOptions | None = None,
        threads: int | Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | bytearray | PathLike):
            type_name = type(path_or_bytes).__name__
            raise TypeError(
                f"expected a path or the bytes of model.SerializeToString(), not {type_name}"
            )

        # In onnxruntime, the second and third positional arguments are sess_options and providers.
        if isinstance(backend, SessionOptions):
            sess_options = backend
            backend = None
        if isinstance(threads, Sequence) and not isinstance(threads, str):
            providers = threads
            threads = None

        self._options = sess_options or SessionOptions()
        thread_count = self._options.intra_op_num_threads if threads is None else threads
        self._thread_count = check_non_negative_integer("threads", thread_count) or None

        backends = [backend] if backend else _resolve_backends(providers or [])
        for preferred_backend in backends[:-1]:
            try:
                self._load_model(path_or_bytes, preferred_backend)
            except BackendError as error:
                warnings.warn(f"skipping the {preferred_backend} backend: {error}", stacklevel=2)
            else:
                return
        self._load_model(path_or_bytes, backends[-1])

    def _load_model(self, source: Source, backend: str) -> None:
        optimize = self._options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = _native.Session(source, backend, self._thread_count, optimize)
        #: The name of the backend that runs the model.
        self.backend = backend.lower()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Any,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the outputs in `output_names`, or all outputs, for a dict of inputs or a table.

        An array must have the element type of its input, and no other thread may write to it
        during the run. Lists are converted. A table is a pandas, polars or pyarrow table, a dict
        of columns or a list of records. Its columns bind to inputs like those of a data file.
        """
        if type(input_feed) is not dict and isinstance(input_feed, Mapping):
            input_feed = dict(input_feed)
        return self._session.run(output_names, input_feed, run_options)

    def get_inputs(self) -> list[NodeArg]:
        """Return the required inputs."""
        return [NodeArg(*spec) for spec in self._session.get_required_inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have a default value."""
        return [NodeArg(*spec) for spec in self._session.get_optional_inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """Return the outputs, with the types and shapes that the model declares."""
        return [NodeArg(*spec) for spec in self._session.get_outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        """Return the metadata of the model."""
        return ModelMetadata(**json.loads(self._session.metadata_json))

    def get_providers(self) -> list[str]:
        """Return the active execution providers, in order of priority."""
        active_backends = ("cpu", self.backend.removesuffix("-strict"))
        return [
            provider
            for provider, backend in reversed(BACKENDS_BY_PROVIDER.items())
            if backend in active_backends
        ]

    def get_session_options(self) -> SessionOptions:
        """Return the options that the session was created with."""
        return self._options

    def __getstate__(self) -> dict[str, Any]:
        # Store the model bytes, since the file may not exist where the session is unpickled.
        return self.__dict__ | {"_session": self._session.serialize_model()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._load_model(state["_session"], state["backend"])


def _resolve_backends(providers: Sequence[Provider]) -> list[str]:
    """Return the backends to try, in order. As in onnxruntime, the CPU is the final fallback."""
    if isinstance(providers, str):
        providers = [providers]
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]

    unknown_names = [name for name in names if name not in BACKENDS_BY_PROVIDER]
    if unknown_names:
        warnings.warn(
            f"veronnx has no {', '.join(unknown_names)}; "
            f"the supported providers are {', '.join(BACKENDS_BY_PROVIDER)}",
            stacklevel=3,
        )

    backends = [BACKENDS_BY_PROVIDER[name] for name in names if name in BACKENDS_BY_PROVIDER]
    backends.append("cpu")
    return backends[: backends.index("cpu") + 1]
