"""Models that exceed limits, Ctrl-C, closed pipes and full disks."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from nodes import parse_graph
from onnx import TensorProto, helper
from support import BUILT_IN, run_command, run_python

TREE_MODEL = BUILT_IN / "xgboost_multiclass/model.onnx"
CSV_LINES = b"0.25,1.5,-3,4,5.125,6\n" * 100_000


def build_model(signature, body):
    return parse_graph(f"test {signature} {{ {body} }}")


def build_loop(condition, size=1):
    """Return a Loop without a trip count, which runs while `condition` holds for iteration `i`."""
    return build_model(
        "() => (float[M, M] y)",
        f"""shape = Constant<value = int64[2] {{{size}, {size}}}>()
        zeros = ConstantOfShape(shape)
        yes = Constant<value = bool {{1}}>()
        y = Loop("", yes, zeros) <body = body (int64 i, bool go, float[M, M] x) => (bool more, z) {{
            more = {condition}
            z = MatMul(x, x)
        }}>""",
    )


SLOW_LOOP = build_loop("Equal(i, i)", 200)


def build_huge_initializer(sparse):
    model = build_model("() => (float[N] y)", "y = Neg(x)")
    if sparse:
        values = helper.make_tensor("x", TensorProto.FLOAT, [1], [1])
        indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**31]))
    else:
        model.graph.initializer.add(
            name="x", data_type=TensorProto.FLOAT, dims=[2**31], raw_data=b"1234"
        )
    return model


def build_nested_ifs(depth):
    body = "y = Constant<value = float {1}>()"
    innermost = build_model("() => (float y)", body).graph
    model = build_model("() => (float y)", "yes = Constant<value = bool {1}>()")
    graph = model.graph
    for _ in range(depth):
        node = graph.node.add(op_type="If", input=["yes"], output=["y"])
        node.attribute.append(helper.make_attribute("else_branch", innermost))
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name="y")
    graph.CopyFrom(innermost)
    return model


def build_doubling_functions(level_count):
    model = build_model("(float x) => (float y)", f"y = local.f{level_count}(x)")
    model.opset_import.add(domain="local", version=1)
    for level in range(level_count + 1):
        op_type, domain = (f"f{level - 1}", "local") if level else ("Neg", "")
        nodes = [
            helper.make_node(op_type, source, target, domain=domain)
            for source, target in ("xt", "ty")
        ]
        model.functions.append(
            helper.make_function("local", f"f{level}", "x", "y", nodes, model.opset_import)
        )
    return model


def run_with_memory_limit(*args, exit_status, **variables):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | variables
    return run_command(
        *args,
        "--threads=1",
        exit_status=exit_status,
        preexec_fn=limit_memory,
        timeout=50,
        env=variables,
    )


def build_constant_of_shape(sizes):
    return build_model(
        "() => (y)", f"shape = Constant<value = int64[2] {sizes}>() y = ConstantOfShape(shape)"
    )


def build_integer_node(op_type):
    constants = "a = Constant<value = int64[2] {4, 7}>() b = Constant<value = int64[2] {0, 9}>()"
    return build_model("() => (y)", f"{constants} y = {op_type}(a, b)")


@pytest.mark.parametrize(
    ("model", "exit_status", "cause"),
    [
        (build_huge_initializer(sparse=False), 1, "expected"),
        (build_huge_initializer(sparse=True), 1, "no memory for a tensor of float[2147483648]"),
        (build_constant_of_shape({40_000, 40_001}), 1, "no memory for a tensor"),
        (build_constant_of_shape({10**6, 10**7}), 1, "exceeds the limit of 2147483648 elements"),
        (build_loop("Identity(go)"), 1, "exceeds the limit of 10000000 iterations"),
        (build_loop("Constant<value = bool {1}>()"), 1, "exceeds the limit of 10000000 iterations"),
        (SLOW_LOOP, 1, "exceeds the limit of 0.5 s, which VERONNX_LOOP_SECONDS sets"),
        (build_nested_ifs(40), 1, "recursion limit"),
        (build_doubling_functions(60), 1, "inlined functions exceeds the limit"),
        (build_integer_node("Gather"), 2, "9"),
        (build_integer_node("Div"), 2, "division by zero"),
        (build_integer_node("Mod"), 2, "division by zero"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_model_exceeding_limit_is_rejected(tmp_path, model, exit_status, cause):
    (file := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert (
        cause
        in run_with_memory_limit(
            "run", file, exit_status=exit_status, VERONNX_LOOP_SECONDS="0.5"
        ).stderr
    )


def test_deep_tree_works_in_all_commands(tmp_path):
    branch_count = 100_000
    node_ids = np.arange(2 * branch_count + 1)
    leaf_ids = np.arange(branch_count, 2 * branch_count + 1)
    node = helper.make_node(
        "TreeEnsembleRegressor",
        "x",
        "y",
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=0 * node_ids,
        nodes_nodeids=node_ids,
        nodes_featureids=0 * node_ids,
        nodes_modes=["BRANCH_LEQ"] * branch_count + ["LEAF"] * len(leaf_ids),
        nodes_values=node_ids.astype(float),
        nodes_truenodeids=(node_ids + branch_count + 1) * (node_ids < branch_count),
        nodes_falsenodeids=(node_ids + 1) * (node_ids < branch_count),
        target_treeids=0 * leaf_ids,
        target_nodeids=leaf_ids,
        target_ids=0 * leaf_ids,
        target_weights=(leaf_ids - branch_count - 1).astype(float),
    )
    model = build_model("(float[N, 1] x) => (float[N, 1] y)", "")
    model.graph.node.append(node)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, file := tmp_path / "model.onnx")
    (input_file := tmp_path / "rows.csv").write_text("x\n" + "3\n99998.5\n1e6\n" * 200)
    stdout = run_with_memory_limit("run", file, "-i", input_file, "--json", exit_status=0).stdout
    assert json.loads(stdout)["y"] == [[3], [99_999], [-1]] * 200
    assert "depth 100000" in run_with_memory_limit("stats", file, exit_status=0).stdout
    assert "valid" in run_with_memory_limit("check", file, exit_status=0).stdout
    assert (
        "2 consistent" in run_with_memory_limit("validate", file, "-b", "cpu", exit_status=0).stdout
    )


def start_command(*args, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    arguments = [sys.executable, "-m", "veronnx", *map(str, args)]
    return subprocess.Popen(arguments, start_new_session=True, **pipes, **options)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_old_output_and_removes_temporary_file(tmp_path, signal_number):
    os.mkfifo(tmp_path / "rows.csv")
    (tmp_path / "out.csv").write_text("old")
    process = start_command("run", TREE_MODEL, "-i", "rows.csv", "-o", "out.csv", cwd=tmp_path)
    with process, (tmp_path / "rows.csv").open("wb") as pipe:
        pipe.write(CSV_LINES * 5)
        assert len(list(tmp_path.iterdir())) == 3
        process.send_signal(signal_number)
        assert process.wait(50) == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "rows.csv"]
    assert (tmp_path / "out.csv").read_text() == "old"


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_interrupt_keeps_finished_results(tmp_path, send_signal):
    for name in "abc":
        shutil.copytree(TREE_MODEL.parent, tmp_path / "sweep" / name)
    (fifo := tmp_path / "sweep/b/model.onnx").unlink()
    os.mkfifo(fifo)
    process = start_command("validate", "sweep", "-b", "cpu", "--out", "report", cwd=tmp_path)
    # The pipe opens once the worker has begun on the second scenario.
    with process, fifo.open("wb"):
        send_signal(process.pid, signal.SIGINT)
        stdout = process.communicate(timeout=50)[0].decode()
    assert process.returncode == 130
    assert "ended early, with 2 scenarios untried" in stdout
    report = json.loads((tmp_path / "report/results.json").read_text())
    assert [(result["scenario"], result["status"]) for result in report["results"]] == [
        ("a", "pass")
    ] * 2
    assert report["untried"] == 2


def test_interrupt_stops_python_run_and_session_stays_usable(tmp_path):
    onnx.save(SLOW_LOOP, file := tmp_path / "model.onnx")
    script = """
import signal, sys, veronnx
session = veronnx.InferenceSession(sys.argv[1])
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(2):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        session.run(None, {})
    except KeyboardInterrupt:
        print("stopped")
"""
    process = run_python(
        "-c", script, file, timeout=50, env=os.environ | {"VERONNX_LOOP_SECONDS": "1000"}
    )
    assert process.stdout.split() == ["stopped"] * 2


def test_closed_stdout_ends_run_without_error(tmp_path):
    os.mkfifo(tmp_path / "rows.csv")
    with start_command("run", TREE_MODEL, "-i", "rows.csv", cwd=tmp_path) as process:
        process.stdout.close()
        with (
            (tmp_path / "rows.csv").open("wb", buffering=0) as pipe,
            pytest.raises(BrokenPipeError),
        ):
            pipe.writelines([CSV_LINES] * 1000)
        assert process.wait(50) == 0
        assert b"error" not in process.stderr.read()


def test_full_disk_keeps_old_output_and_prints_results(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    (tmp_path / "rows.csv").write_bytes(CSV_LINES[:220_000])
    for name in ["out.csv", "out.parquet", "out.json", "out.npy"]:
        (output_file := tmp_path / name).write_text("old")
        arguments = ["run", TREE_MODEL, "-i", "rows.csv", "-o", f"probabilities={name}"]
        process = run_command(*arguments, exit_status=2, cwd=tmp_path, preexec_fn=limit_file_size)
        assert f"{name}: cannot write" in process.stderr
        assert output_file.read_text() == "old"
    process = run_command(
        "validate",
        "-b",
        "cpu",
        "--out",
        ".",
        exit_status=2,
        cwd=tmp_path,
        preexec_fn=limit_file_size,
    )
    assert "44 pass" in process.stdout
    assert "results.json: cannot write" in process.stderr
    assert len(list(tmp_path.iterdir())) == 5
