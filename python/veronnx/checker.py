"""The model checker."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from veronnx import _native
from veronnx.arguments import to_source

MessageKind = Literal["model", "tensor", "sparse-tensor", "sequence", "map", "optional"]

_KINDS_BY_CLASS_NAME: dict[str, MessageKind] = {
    "ModelProto": "model",
    "TensorProto": "tensor",
    "SparseTensorProto": "sparse-tensor",
    "SequenceProto": "sequence",
    "MapProto": "map",
    "OptionalProto": "optional",
}


@dataclass(frozen=True)
class Location:
    """A location in a model. `graph` is the path to the enclosing subgraph or function, if any."""

    graph: list[str]
    node: str | None
    operator: str | None
    attribute: str | None


@dataclass(frozen=True)
class Problem:
    """One violation of the ONNX specification. `code` is stable across releases.

    The public fields are the keys of a problem in `veronnx check --json`.
    """

    severity: Literal["error", "warning"]
    code: str
    place: Location
    message: str
    advice: str
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self._text}\n  {self.advice}"


@dataclass(frozen=True)
class CheckReport:
    """The result of `check`. It is truthy if no problem has the severity "error"."""

    valid: bool
    problems: list[Problem]

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        return "\n".join(["valid" if self.valid else "invalid", *map(str, self.problems)])


def check(source: Any, kind: MessageKind = "model") -> CheckReport:
    """List all problems in `source`: an onnx protobuf message, or a path or bytes of type `kind`.

    The external data of a model is checked only if `source` is a path.
    """
    class_name = type(source).__name__
    if class_name in _KINDS_BY_CLASS_NAME:
        kind = _KINDS_BY_CLASS_NAME[class_name]
        source = source.SerializeToString()

    report_json, problem_texts = _native.check_source(to_source(source), kind)
    report = json.loads(report_json)
    problems = [
        Problem(**fields | {"place": Location(**fields["place"])}, _text=text)
        for fields, text in zip(report["problems"], problem_texts, strict=True)
    ]
    return CheckReport(report["valid"], problems)
