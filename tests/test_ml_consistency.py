"""`check` and loading reject an inconsistent `ai.onnx.ml` node, and name the attribute."""

from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import veronnx

VALID_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "TreeEnsembleRegressor": {
        "n_targets": 1,
        "nodes_treeids": [7] * 5,
        "nodes_nodeids": [0, 1, 2, 3, 4],
        "nodes_featureids": [0] * 5,
        "nodes_modes": ["BRANCH_LEQ"] * 2 + ["LEAF"] * 3,
        "nodes_values": [0.0] * 5,
        "nodes_truenodeids": [1, 3, 0, 0, 0],
        "nodes_falsenodeids": [2, 4, 0, 0, 0],
        "target_treeids": [7] * 3,
        "target_nodeids": [2, 3, 4],
        "target_ids": [0] * 3,
        "target_weights": [1.0, 2.0, 3.0],
    },
    "TreeEnsemble": {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_featureids": [0, 0],
        "nodes_modes": numpy_helper.from_array(np.zeros(2, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.zeros(2, np.float32)),
        "nodes_truenodeids": [1, 0],
        "nodes_trueleafs": [0, 1],
        "nodes_falsenodeids": [1, 0],
        "nodes_falseleafs": [1, 1],
        "leaf_targetids": [0, 0],
        "leaf_weights": numpy_helper.from_array(np.ones(2, np.float32)),
    },
    "LinearRegressor": {"coefficients": [1.0, 2.0]},
    "LinearClassifier": {
        "coefficients": [1.0] * 6,
        "intercepts": [0.0] * 3,
        "classlabels_strings": ["a", "b", "c"],
    },
    "SVMClassifier": {
        "classlabels_ints": [0, 1],
        "vectors_per_class": [1, 1],
        "support_vectors": [1.0] * 4,
        "coefficients": [1.0, -1.0],
        "rho": [0.0],
    },
    "Scaler": {"offset": [0.0, 0.0], "scale": [1.0, 1.0]},
    "Imputer": {"imputed_value_floats": [0.0, 0.0]},
    "ZipMap": {"classlabels_strings": ["a", "b"]},
    "OneHotEncoder": {"cats_int64s": [0, 1]},
    "LabelEncoder": {"keys_floats": [0.0], "values_int64s": [1]},
}

TWO_DOUBLES = numpy_helper.from_array(np.zeros(2))

#: The operator, the attribute that the error must name, and the changed attributes.
FAULTS = [
    ("TreeEnsembleRegressor", "nodes_truenodeids", {"nodes_truenodeids": [1, 0, 0, 0, 0]}),
    ("TreeEnsembleRegressor", "nodes_falsenodeids", {"nodes_falsenodeids": [2, 0, 0, 0, 0]}),
    ("TreeEnsembleRegressor", "nodes_falsenodeids", {"nodes_falsenodeids": [0, 4, 0, 0, 0]}),
    ("TreeEnsembleRegressor", "nodes_truenodeids", {"nodes_truenodeids": [1, 1, 0, 0, 0]}),
    ("TreeEnsembleRegressor", "nodes_treeids", {"nodes_treeids": [7] * 4}),
    ("TreeEnsembleRegressor", "target_treeids", {"target_treeids": [7] * 4}),
    ("TreeEnsembleRegressor", "nodes_featureids", {"nodes_featureids": [2, 0, 0, 0, 0]}),
    ("TreeEnsembleRegressor", "base_values_as_tensor", {"base_values_as_tensor": TWO_DOUBLES}),
    (
        "TreeEnsembleRegressor",
        "nodes_values_as_tensor",
        {"nodes_values": None, "nodes_values_as_tensor": TWO_DOUBLES},
    ),
    ("TreeEnsemble", "nodes_falsenodeids", {"nodes_falseleafs": [1, 0]}),
    ("TreeEnsemble", "nodes_featureids", {"nodes_featureids": [0]}),
    ("LinearRegressor", "coefficients", {"coefficients": [1.0] * 3}),
    ("LinearClassifier", "classlabels_strings", {"classlabels_strings": ["a", "b"]}),
    ("SVMClassifier", "classlabels_ints", {"classlabels_ints": [0]}),
    ("SVMClassifier", "support_vectors", {"support_vectors": [1.0] * 6}),
    ("SVMClassifier", "rho", {"vectors_per_class": None, "rho": [0.0] * 3}),
    ("Scaler", "offset", {"offset": [0.0] * 3, "scale": [1.0] * 3}),
    ("Imputer", "imputed_value_floats", {"imputed_value_floats": [0.0] * 3}),
    ("ZipMap", "classlabels_strings", {"classlabels_strings": ["a"]}),
    ("OneHotEncoder", "cats_strings", {"cats_int64s": None, "cats_strings": ["a"]}),
    ("LabelEncoder", "keys_int64s", {"keys_floats": None, "keys_int64s": [0]}),
]


def build_model(operator: str, changes: dict[str, Any]) -> bytes:
    attributes = VALID_ATTRIBUTES[operator] | changes
    outputs = ["label", "scores"] if operator.endswith("Classifier") else ["scores"]
    node = helper.make_node(operator, ["x"], outputs, domain="ai.onnx.ml", **attributes)
    table = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 2])
    graph = helper.make_graph([node], "test", [table], [table])
    opset = helper.make_opsetid("ai.onnx.ml", 5 if operator == "TreeEnsemble" else 3)
    return helper.make_model(graph, ir_version=10, opset_imports=[opset]).SerializeToString()


@pytest.mark.parametrize("operator", VALID_ATTRIBUTES)
def test_unchanged_node_is_valid(operator: str) -> None:
    report = veronnx.check(build_model(operator, {}))
    assert report.valid, report


@pytest.mark.parametrize(("operator", "attribute", "changes"), FAULTS)
def test_error_names_attribute(operator: str, attribute: str, changes: dict[str, Any]) -> None:
    model = build_model(operator, changes)
    [problem] = veronnx.check(model).problems
    assert (problem.severity, problem.place.attribute) == ("error", attribute)
    with pytest.raises(veronnx.InvalidModel, match=attribute):
        veronnx.InferenceSession(model)


def test_cycle_through_root_names_tree_and_node() -> None:
    model = build_model("TreeEnsembleRegressor", {"nodes_truenodeids": [1, 0, 0, 0, 0]})
    [problem] = veronnx.check(model).problems
    assert problem.code == "ml-consistency"
    assert problem.message == "tree 7: the child of node 1 in nodes_truenodeids forms a cycle"
