"""Model statistics, and iteration over the nodes and initializers of a model."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from veronnx import _native
from veronnx.arguments import to_source

if TYPE_CHECKING:
    import onnx

    from veronnx.arguments import Model

#: Returns the named statistics of an onnx protobuf message, or None to omit the message.
Handler = Callable[[Any], Mapping[str, Any] | None]


@dataclass(frozen=True)
class Item:
    """An initializer or a node."""

    #: The main graph or function, then `owner/attribute` for each subgraph, then the item's name.
    path: tuple[str, ...]
    #: The name of the enclosing graph or function.
    parent: str
    proto: onnx.NodeProto | onnx.TensorProto | onnx.SparseTensorProto


class Stats:
    """The result of `stats`. It prints as tables."""

    def __init__(self, native_stats: _native.Stats) -> None:
        fields = json.loads(native_stats.to_json())
        #: The size, operators and opsets of the model.
        self.summary: dict[str, Any] = fields["summary"]
        #: The producer and the metadata of the model.
        self.metadata: dict[str, str] = fields["metadata"]
        #: The `path`, `op_type` and `figures` of each ensemble, constant or node with a handler.
        self.entries: list[dict[str, Any]] = fields["entries"]
        self._native_stats = native_stats

    def rows(self, per: Literal["node", "tree", "feature"] = "node") -> list[dict[str, Any]]:
        """Return flat records for `pandas.DataFrame`, as in the CSV output of `veronnx stats`."""
        return [dict(row) for row in json.loads(self._native_stats.to_rows_json(per))]

    def to_html(self) -> str:
        """Return a self-contained HTML page."""
        return self._native_stats.to_html()

    def __repr__(self) -> str:
        return self._native_stats.to_text().rstrip()


def stats(
    model: Model,
    *,
    recursive: bool = True,
    handlers: Mapping[tuple[str, str], Handler | None] | None = None,
) -> Stats:
    """Summarize `model`, its tree ensembles and its constants. `recursive` includes subgraphs.

    `handlers` adds or replaces the handler of a (domain, operator) pair, and None removes it.
    The handler of `("", "Constant")` also receives initializers.
    """
    callbacks: dict[tuple[str, str], Callable[[str, bytes], str]] = {
        operator: partial(_call_handler, handler) for operator, handler in (handlers or {}).items()
    }
    return Stats(_native.compute_stats(to_source(model), recursive, callbacks))


def items(model: Model, *, recursive: bool = True) -> list[Item]:
    """List the initializers and nodes of `model`, then those of its functions. Requires onnx."""
    return [
        Item(tuple(path), parent, _parse_message(*encoded_message))
        for path, parent, encoded_message in _native.list_items(to_source(model), recursive)
    ]


def _parse_message(class_name: str, message_bytes: bytes) -> Any:
    import onnx

    return getattr(onnx, class_name).FromString(message_bytes)


def _call_handler(handler: Handler | None, class_name: str, message_bytes: bytes) -> str:
    """Return the result of `handler` for a serialized message, as JSON."""
    result = handler(_parse_message(class_name, message_bytes)) if handler else None
    result_json = json.dumps(None if result is None else dict(result), default=_to_json_value)
    # JSON has no NaN or infinity, so they become null.
    return json.dumps(json.loads(result_json, parse_constant=lambda _: None))


def _to_json_value(value: Any) -> Any:
    """Convert a NumPy scalar or array, or a protobuf bytes or repeated field, to a JSON type."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if hasattr(value, "tolist") else list(value)
