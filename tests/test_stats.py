"""`stats`, against the trained estimators and NumPy."""

import csv
import io
import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from sklearn.ensemble import RandomForestClassifier
from support import CASES, run_command
from xgboost import XGBRegressor

import veronnx
from veronnx.library_converters import convert_with_library

ROWS = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
ROWS[:, 0] = 0
CLASSES = np.digitize(ROWS[:, 1] + ROWS[:, 2] * ROWS[:, 3], [-0.5, 0.5])
FOREST = RandomForestClassifier(7, random_state=0).fit(ROWS, CLASSES)
MODEL = convert_with_library(FOREST, ROWS)


def get_statistics(model, **options):
    return {
        "/".join(entry["path"]): entry["figures"]
        for entry in veronnx.stats(model, **options).entries
    }


def assert_distribution(actual, values):
    values = np.asarray(values, np.float64)
    counts, edges = np.histogram(values, 20)
    assert (actual["size"], actual["n_distinct"]) == (values.size, len(np.unique(values)))
    moments = [actual[name] for name in ("min", "max", "mean", "median")]
    assert moments == pytest.approx(
        [reduce(values) for reduce in (np.min, np.max, np.mean, np.median)]
    )
    assert actual["hist"]["counts"] == counts.tolist()
    # An export has its thresholds in float32.
    assert actual["hist"]["edges"] == pytest.approx(edges, abs=np.ptp(edges) * 2**-23)
    assert actual["v_distinct"] == (
        pytest.approx(np.unique(values)) if actual["n_distinct"] <= 50 else None
    )


def test_stats_of_forest_match_estimator():
    (statistics,) = get_statistics(MODEL).values()
    trees = [estimator.tree_ for estimator in FOREST.estimators_]
    leaf_count = sum(tree.n_leaves for tree in trees)
    node_count = sum(tree.node_count for tree in trees)
    assert (statistics["kind"], statistics["n_trees"], statistics["n_outputs"]) == (
        "Classifier",
        7,
        3,
    )
    assert statistics["hist_rules"] == {"BRANCH_LEQ": node_count - leaf_count, "LEAF": leaf_count}
    assert (statistics["n_features"], statistics["max_featureid"], statistics["n_rules"]) == (
        4,
        4,
        2,
    )
    assert [
        (tree["tree_id"], tree["n_nodes"], tree["n_leaves"], tree["depth"])
        for tree in statistics["trees"]
    ] == [
        (index, tree.node_count, tree.n_leaves, tree.max_depth) for index, tree in enumerate(trees)
    ]
    assert [feature["featureid"] for feature in statistics["features"]] == [1, 2, 3, 4]
    for feature in statistics["features"]:
        thresholds = [tree.threshold[tree.feature == feature["featureid"]] for tree in trees]
        assert_distribution(feature, np.concatenate(thresholds))


def test_stats_of_booster_match_tree_table():
    booster = XGBRegressor(n_estimators=30, max_depth=3, gamma=1).fit(ROWS, CLASSES)
    table = booster.get_booster().trees_to_dataframe()
    (statistics,) = get_statistics(convert_with_library(booster, ROWS)).values()
    assert (statistics["kind"], statistics["n_outputs"]) == ("Regressor", 1)
    assert [tree["n_nodes"] for tree in statistics["trees"]] == table.groupby(
        "Tree"
    ).size().tolist()
    assert statistics["trees"][-1]["rules"] == ["LEAF"]
    assert [tree["tree_id"] for tree in statistics["trees"]] == list(range(30))


def test_stats_read_all_tree_encodings():
    (member,) = get_statistics(
        CASES / "right-answers/tree_v5_member_high_cardinality/model.onnx"
    ).values()
    assert member["hist_rules"] == {"BRANCH_MEMBER": 1, "LEAF": 2}
    assert member["features"][0]["size"] == 2000
    (double,) = get_statistics(CASES / "right-answers/tree_double_thresholds/model.onnx").values()
    assert double["features"][0]["min"] != float(np.float32(double["features"][0]["min"]))

    extended = onnx.ModelProto.FromString(MODEL.SerializeToString())
    extended.graph.node[0].domain = "onnx_extended.ortops.optim.cpu"
    modes = next(
        attribute
        for attribute in extended.graph.node[0].attribute
        if attribute.name == "nodes_modes"
    )
    modes.CopyFrom(helper.make_attribute("nodes_modes", b",".join(modes.strings)))
    assert get_statistics(extended) == get_statistics(MODEL)


def build_nested_model():
    def build_constant(name, values):
        return numpy_helper.from_array(np.array(values), name)

    def build_graph(name, nodes, **options):
        return helper.make_graph(nodes, name, [], [], **options)

    sparse = helper.make_sparse_tensor(
        build_constant("sparse_values", [2.0]), build_constant("where", [1]), [4]
    )
    inner = build_graph(
        "inner", [helper.make_node("Constant", [], ["small"], value_ints=[1, 1, 2])]
    )
    nodes = [
        helper.make_node("If", ["c"], ["y"], name="choice", then_branch=inner),
        helper.make_node("Custom", [], ["z"], domain="custom", bodies=[inner]),
    ]
    initializers = [
        numpy_helper.from_array(ROWS, "<b>rows"),
        build_constant("shape", [2, 3]),
        build_constant("=scalar", 2.5),
        build_constant("non_finite", [np.nan, np.inf, 1.0, 1.0]),
        build_constant("none", np.zeros((0, 2))),
        helper.make_tensor("words", TensorProto.STRING, [3], [b"a", b"b", b"a"]),
    ]
    body = [helper.make_node("Constant", [], ["k"], value_float=3.0)]
    function = helper.make_function("custom", "twice", [], ["k"], body, [])
    main = build_graph("main", nodes, initializer=initializers, sparse_initializer=[sparse])
    return helper.make_model(main, functions=[function], producer_name="a test")


def test_items_have_paths_through_subgraphs_and_functions():
    items = veronnx.items(build_nested_model())
    assert [(item.path, item.parent) for item in items[6:]] == [
        (("main", "sparse_values"), "main"),
        (("main", "choice"), "main"),
        (("main", "choice/then_branch", "small"), "inner"),
        (("main", "#1"), "main"),
        (("main", "#1/bodies[0]", "small"), "inner"),
        (("twice", "k"), "twice"),
    ]
    assert items[7].proto.op_type == "If"
    assert len(veronnx.items(build_nested_model(), recursive=False)) == len(items) - 2


def test_stats_describe_all_constant_kinds():
    statistics = get_statistics(build_nested_model())
    assert "main/shape" not in statistics
    assert_distribution(statistics["main/<b>rows"], ROWS)
    assert_distribution(statistics["main/choice/then_branch/small"], [1, 1, 2])
    assert_distribution(statistics["main/sparse_values"], [0, 2, 0, 0])
    assert (
        statistics["main/sparse_values"]["sparse"],
        statistics["main/sparse_values"]["dtype"],
    ) == (True, "double")
    assert statistics["main/=scalar"]["hist"] == {"counts": [1], "edges": [2.5]}
    assert [
        statistics["main/non_finite"][key] for key in ("n_distinct", "n_non_finite", "max")
    ] == [3, 2, 1]
    assert (statistics["main/none"]["shape"], statistics["main/none"]["min"]) == ([0, 2], None)
    assert (statistics["main/words"]["size"], statistics["main/words"]["n_distinct"]) == (3, 2)
    assert statistics["twice/k"]["mean"] == 3


def test_stats_handlers_can_be_added_replaced_and_removed():
    handlers = {
        ("custom", "Custom"): lambda node: {"graphs": np.int64(len(node.attribute[0].graphs))}
    }
    assert get_statistics(build_nested_model(), handlers=handlers | {("", "Constant"): None}) == {
        "main/#1": {"graphs": 1}
    }
    fields = {("", "If"): lambda node: {"inputs": node.input, "text": node.attribute[0].s}}
    assert get_statistics(build_nested_model(), handlers=fields)["main/choice"] == {
        "inputs": ["c"],
        "text": "",
    }
    with pytest.raises(ZeroDivisionError):
        veronnx.stats(build_nested_model(), handlers={("", "If"): lambda _: 1 / 0})
    with pytest.raises(veronnx.InvalidInput, match="'path' is defined twice"):
        veronnx.stats(build_nested_model(), handlers={("", "If"): lambda _: {"path": 1}}).rows()


def test_stats_reject_non_model_argument():
    for function in (veronnx.stats, veronnx.items, veronnx.check):
        with pytest.raises(TypeError, match="a ModelProto, not RandomForestClassifier"):
            function(FOREST)


def test_stats_command_writes_all_formats_and_escapes_names(tmp_path):
    onnx.save(MODEL, forest := tmp_path / "forest.onnx")
    onnx.save(build_nested_model(), constants := tmp_path / "constants.onnx")
    assert repr(veronnx.stats(forest)) == run_command("stats", forest).stdout.rstrip()
    assert "█" in repr(veronnx.stats(forest))
    report = json.loads(run_command("stats", constants, "--json").stdout)
    assert (report["summary"]["subgraphs"], report["metadata"]["producer_name"]) == (2, "a test")

    def read_csv_rows(*args):
        return list(
            csv.DictReader(io.StringIO(run_command("stats", *args, "--format", "csv").stdout))
        )

    (ensemble,) = read_csv_rows(forest)
    assert (ensemble["rules"], ensemble["n_trees"]) == ("BRANCH_LEQ,LEAF", "7")
    assert int(ensemble["hist_rules__LEAF"]) == veronnx.stats(forest).rows()[0]["n_leaves"]
    assert [
        len(read_csv_rows(forest, "--per", granularity)) for granularity in ("tree", "feature")
    ] == [7, 4]
    assert (
        sum(int(read_csv_rows(constants)[0][f"hist_y_{index}"]) for index in range(20)) == ROWS.size
    )

    for model, expected_text in [(forest, "Each tree"), (constants, "&lt;b&gt;rows")]:
        run_command("stats", model, "--output", tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text()
        assert expected_text in page
        assert "<b>" not in page
    run_command("stats", forest, "--output", forest, exit_status=2)
