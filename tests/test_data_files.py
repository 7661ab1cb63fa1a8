"""The files that pandas, pyarrow and NumPy write, and files of many batches."""

import contextlib
import datetime
import json
import os
import pty
import re
import subprocess
import sys
import termios

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nodes import parse_graph
from support import BUILT_IN, run_command, run_python

import veronnx

TREE_MODEL = BUILT_IN / "xgboost_multiclass/model.onnx"
MIXED_MODEL = BUILT_IN / "sklearn_mixed_columns/model.onnx"
ROWS = np.random.default_rng(0).normal(size=(120_000, 6))
ROWS[::7, 2] = np.nan
FRAME = pd.DataFrame(ROWS[:50], columns=list("abcdef"))
TABLE = pd.DataFrame(
    {"Region": ["north", "west", None], "income": [0.5, None, 2], "age": [1, 0, 3]}
)


def compute_scores(rows):
    return veronnx.InferenceSession(TREE_MODEL).run(None, {"X": np.asarray(rows, np.float32)})[1]


def run_on_file(model, file, *options):
    process = run_command("run", model, "--input", file, "--json", *options)
    return json.loads(process.stdout), process.stderr


@pytest.mark.parametrize(
    ("name", "save", "note"),
    [
        ("plain.csv", lambda file: FRAME.to_csv(file, index=False), "by position: 'a', 'b'"),
        ("index.csv", FRAME.to_csv, "not used: column 1"),
        ("excel.csv", lambda file: FRAME.to_csv(file, sep=";", decimal=","), "by position"),
        ("plain.parquet", FRAME.to_parquet, "by position: 'a', 'b'"),
        ("zstd.parquet", lambda file: FRAME.to_parquet(file, compression="zstd"), "by position"),
        ("gzip.parquet", lambda file: FRAME.to_parquet(file, compression="gzip"), "by position"),
        ("lz4.parquet", lambda file: FRAME.to_parquet(file, compression="lz4"), "by position"),
        ("groups.parquet", lambda file: FRAME.to_parquet(file, row_group_size=7), "by position"),
        ("index.parquet", FRAME.rename(index=str).rename_axis("id").to_parquet, "column 'id'"),
        (
            "keyed.parquet",
            FRAME.set_axis([f"X[{index}]" for index in range(6)], axis=1).iloc[:, ::-1].to_parquet,
            "by name",
        ),
        ("doubles.npy", lambda file: np.save(file, FRAME), "double values are read as float"),
        ("named.npz", lambda file: np.savez(file, y=ROWS[0], x=ROWS[:50]), "array 'y'"),
        ("bare.npz", lambda file: np.savez_compressed(file, ROWS[:50]), "by position"),
    ],
)
def test_file_format_gives_same_scores_as_array(tmp_path, name, save, note):
    save(tmp_path / name)
    outputs, notes = run_on_file(TREE_MODEL, tmp_path / name)
    assert np.array_equal(np.float32(outputs["probabilities"]), compute_scores(FRAME))
    assert note in notes


def test_all_commands_bind_columns_by_name(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    extended = TABLE.astype({"Region": "category"}).assign(seen=datetime.date(2026, 1, 1))
    extended.to_parquet(file := tmp_path / "rows.parquet")
    outputs, notes = run_on_file(MIXED_MODEL, file, "--output", tmp_path / "scores.parquet")
    assert outputs == run_on_file(MIXED_MODEL, tmp_path / "rows.csv")[0]
    assert "bound by name" in notes
    assert "not used: column 'seen'" in notes
    assert (
        pd.read_parquet(tmp_path / "scores.parquet").output_label.tolist()
        == outputs["output_label"]
    )

    arguments = [MIXED_MODEL, "--input", file, "--backend"]
    assert (
        "2 pass"
        in run_command("validate", *arguments, "cpu", "-e", tmp_path / "scores.parquet").stdout
    )
    assert "No result diverges" in run_command("diff", *arguments, "cpu,cpu-plain").stdout
    assert (
        "median" in run_command("bench", *arguments, "cpu", "--rows", "2", "--time", "0.01").stdout
    )


@pytest.mark.parametrize(
    ("model", "table", "cause"),
    [
        (TREE_MODEL, FRAME.assign(target=1), "takes 6 columns, but the table has 7"),
        (TREE_MODEL, FRAME.assign(f="text"), "row 1, column 'f': 'text' is not a number"),
        (
            TREE_MODEL,
            FRAME.assign(f=pd.Timestamp(2026, 1, 1)),
            "column 'f': timestamp values are not",
        ),
        (TREE_MODEL, pd.DataFrame({"features": list(ROWS[:3, :5])}), "takes 6 values per row"),
        (MIXED_MODEL, TABLE.rename(columns={"age": "years"}), "no column for the input 'age'"),
    ],
)
def test_mismatched_table_is_rejected_with_cause(tmp_path, model, table, cause):
    table.to_parquet(file := tmp_path / "rows.parquet")
    assert cause in run_command("run", model, "--input", file, exit_status=2).stderr


def test_integer_column_is_never_rounded(tmp_path):
    text = "echo (int64[N] x) => (int64[N] y) {y = Abs(x)}"
    onnx.save(parse_graph(text), model := tmp_path / "echo.onnx")
    file = tmp_path / "rows.parquet"
    for values, arrow_type in [
        ([2**62 + 1], pa.int64()),
        ([2**32 - 1], pa.uint32()),
        ([3], pa.float32()),
    ]:
        pq.write_table(pa.table({"x": pa.array(values, arrow_type)}), file)
        assert run_on_file(model, file)[0] == {"y": values}
    for values, arrow_type, cause in [
        ([1, None], pa.int64(), "row 2, column 'x': the value is missing"),
        ([1.5], pa.float64(), "'1.5' is not a value of type int64"),
        ([2**64 - 1], pa.uint64(), "is not a value of type int64"),
    ]:
        pq.write_table(pa.table({"x": pa.array(values, arrow_type)}), file)
        assert cause in run_command("run", model, "--input", file, exit_status=2).stderr


@pytest.mark.parametrize("name", ["rows.parquet", "rows.npz", "rows.npy"])
def test_truncated_file_is_rejected(tmp_path, name):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    np.savez(tmp_path / "rows.npz", ROWS[:50])
    np.save(tmp_path / "rows.npy", ROWS[:50])
    (file := tmp_path / name).write_bytes(file.read_bytes()[:-30])
    assert (
        f"{name}: not a " in run_command("run", TREE_MODEL, "--input", file, exit_status=2).stderr
    )


@pytest.mark.parametrize(
    "name",
    [
        "rows.npy",
        *(pytest.param(name, marks=pytest.mark.full) for name in ["rows.csv", "rows.parquet"]),
    ],
)
def test_many_batches_are_written_completely(tmp_path, name):
    frame = pd.DataFrame(ROWS, columns=list("abcdef"))
    writers = {
        ".csv": frame.to_csv,
        ".parquet": frame.to_parquet,
        ".npy": lambda path: np.save(path, ROWS),
    }
    writers[(file := tmp_path / name).suffix](file)
    readers = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "npy": np.load,
        "json": lambda path: json.loads(path.read_text())["probabilities"],
        "pb": lambda path: onnx.numpy_helper.to_array(onnx.load_tensor(path)),
    }
    outputs = [f"--output=probabilities={tmp_path}/out.{extension}" for extension in readers]
    run_command("run", TREE_MODEL, "--input", file, *outputs)
    expected = compute_scores(ROWS)
    for extension, read in readers.items():
        assert np.array_equal(np.float32(read(tmp_path / f"out.{extension}")), expected), extension


def test_model_that_mixes_rows_runs_on_whole_file(tmp_path):
    text = """centre (double[N, 6] x) => (double[N, 6] y)
        { mean = ReduceMean<axes=[0]>(x) y = Sub(x, mean) }"""
    onnx.save(parse_graph(text, 17), tmp_path / "centre.onnx")
    np.save(tmp_path / "rows.npy", rows := np.nan_to_num(ROWS))
    run_command("run", "centre.onnx", "-i", "rows.npy", "-o", "out.npy", cwd=tmp_path)
    assert np.allclose(np.load(tmp_path / "out.npy"), rows - rows.mean(axis=0), rtol=0, atol=1e-12)


#: Runs in a small process, since a child's peak memory starts at its parent's size.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.full
def test_memory_is_independent_of_file_size(tmp_path):
    def measure_peak_mebibytes(row_count):
        with (tmp_path / "rows.csv").open("w") as file:
            file.writelines(["0.25,1.5,-3,4,5.125,6\n" * 100_000] * (row_count // 100_000))
        outputs = ["-o", "out.csv", "-o", "out.parquet", "-o", "probabilities=out.npy"]
        child = [
            sys.executable,
            "-m",
            "veronnx",
            "run",
            TREE_MODEL,
            "-i",
            "rows.csv",
            "--threads=2",
            *outputs,
        ]
        peak = run_python("-c", PEAK_MEMORY_SCRIPT, *child, cwd=tmp_path).stdout
        assert len(np.load(tmp_path / "out.npy", mmap_mode="r")) == row_count
        return int(peak) / 1024

    assert measure_peak_mebibytes(10_000_000) < measure_peak_mebibytes(300_000) + 20


def test_cpu_backend_loads_no_gpu_driver(tmp_path):
    FRAME.to_csv(file := tmp_path / "rows.csv")
    for backend in ("cpu", "gpu"):
        process = run_command(
            "run", TREE_MODEL, "-i", file, "-b", backend, env=os.environ | {"LD_DEBUG": "libs"}
        )
        assert ("libvulkan" in process.stderr) == (backend == "gpu")


def test_terminal_shows_progress_then_only_notes(tmp_path):
    lines = ["age,income,region\n", *["0.5,1,north\n"] * 400_000, "0.5,1,North\n"]
    (tmp_path / "rows.csv").write_text("".join(lines))
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 200))
    arguments = [
        sys.executable,
        "-m",
        "veronnx",
        "run",
        MIXED_MODEL,
        "-i",
        "rows.csv",
        "-o",
        "out.csv",
    ]
    options = {"cwd": tmp_path, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(arguments, **options) as process:
        os.close(terminal)
        output = b""
        # Linux reports an error once the other end of a terminal is closed.
        with contextlib.suppress(OSError):
            while chunk := os.read(controller, 4096):
                output += chunk
    assert process.returncode == 0
    assert re.search(r"█░* \d+% \d+ rows", output.decode())
    final_lines = [line.split("\r\x1b[2K")[-1] for line in output.decode().split("\r\n")]
    assert [line[:12] for line in final_lines] == ["note: rows.c", "note: column", ""]
