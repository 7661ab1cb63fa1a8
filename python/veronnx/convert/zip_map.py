"""Appends ZipMap to the model of a classifier."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from veronnx.convert.assembly import ML_DOMAIN
from veronnx.convert.graph import STRING
from veronnx.convert.model_outputs import convert_labels
from veronnx.errors import UnsupportedModel


def append_zip_map(model: onnx.ModelProto, estimator: Any) -> None:
    """Replace the matrix of scores, the second output, with one dict per row."""
    graph = model.graph
    classes = getattr(estimator, "classes_", [])
    score_sizes = [dim.dim_value for dim in graph.output[-1].type.tensor_type.shape.dim[1:]]
    if len(graph.output) != 2 or score_sizes != [len(classes)]:
        raise UnsupportedModel("zipmap requires a classifier with one column of scores per class")

    labels = convert_labels(classes)
    if labels.dtype == STRING:
        key_type, attributes = TensorProto.STRING, {"classlabels_strings": labels.tolist()}
    elif np.array_equal(labels.astype(np.int64), labels):
        key_type = TensorProto.INT64
        attributes = {"classlabels_int64s": labels.astype(np.int64).tolist()}
    else:
        raise UnsupportedModel(f"zipmap requires integer or string labels, not {labels}")

    scores = graph.output[1]
    float_name = f"{scores.name}_float32"
    map_name = "output_probability"
    graph.node.append(helper.make_node("Cast", [scores.name], [float_name], to=TensorProto.FLOAT))
    zip_map = helper.make_node("ZipMap", [float_name], [map_name], domain=ML_DOMAIN)
    zip_map.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    graph.node.append(zip_map)
    if all(opset.domain != ML_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(ML_DOMAIN, 1))

    map_type = helper.make_map_type_proto(
        key_type, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    scores.name = map_name
    scores.type.CopyFrom(helper.make_sequence_type_proto(map_type))
