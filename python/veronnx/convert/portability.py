"""Reports the operators of a model that only veronnx runs."""

from __future__ import annotations

import warnings

import onnx

from veronnx.convert.assembly import iterate_nodes
from veronnx.errors import UnsupportedModel

#: The domain of the operators that veronnx defines.
VERONNX_DOMAIN = "ai.veronnx"


def check_portability(model: onnx.ModelProto, *, is_required: bool) -> None:
    """If only veronnx can run `model`, raise `UnsupportedModel`, or else say so and warn."""
    nodes = iterate_nodes(model.graph.node)
    op_types = sorted({node.op_type for node in nodes if node.domain == VERONNX_DOMAIN})
    if not op_types:
        return

    message = f"the model needs {VERONNX_DOMAIN}.{', '.join(op_types)}, which only veronnx runs"
    if is_required:
        raise UnsupportedModel(f"cannot convert {model.graph.name} with portable=True: {message}")
    model.doc_string = message
    warnings.warn(message, stacklevel=3)
