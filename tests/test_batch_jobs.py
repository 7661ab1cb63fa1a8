"""`veronnx run` on several files, directories and pipes, with kept columns."""

import gzip
import io
import json
import os
import signal
import struct
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.preprocessing import PolynomialFeatures
from support import BUILT_IN, run_command

import veronnx

MIXED = BUILT_IN / "sklearn_mixed_columns/model.onnx"
RIDGE = BUILT_IN / "sklearn_ridge/model.onnx"
RANDOM = np.random.default_rng(0)
CUSTOMERS = pd.DataFrame(
    {
        "id": [f"{number:05}" for number in range(40)],
        "region": RANDOM.choice(np.array(["north", "west", "a/b c", None]), 40),
        "age": RANDOM.normal(size=40),
        "income": RANDOM.normal(size=40),
    }
)
FEATURES = pd.DataFrame(RANDOM.normal(size=(12, 6)), columns=list("abcdef"))
PROGRAM = [sys.executable, "-m", "veronnx"]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict_customers():
    return [row[1] for row in veronnx.InferenceSession(MIXED).run(None, CUSTOMERS)[1]]


def predict_features():
    return veronnx.InferenceSession(RIDGE).run(None, FEATURES)[0].ravel()


def read_scores(csv_text):
    return pd.read_csv(io.StringIO(csv_text)).variable.to_numpy(np.float32)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", lambda path: pl.read_csv(path, schema_overrides={"id": pl.String})),
        ("out.csv.gz", lambda path: pl.from_pandas(pd.read_csv(path, dtype={"id": str}))),
        ("out.jsonl.zst", lambda path: pl.read_ndjson(pa.input_stream(path).read())),
        ("out.parquet", pl.read_parquet),
        ("out.arrow", pl.read_ipc),
        ("out.arrows", pl.read_ipc_stream),
    ],
)
def test_keep_copies_columns_to_each_format(name, read):
    CUSTOMERS.to_csv("rows.csv", index=False)
    run_command("run", MIXED, "-i", "rows.csv", "--keep", "id,region", "-o", name)
    output = read(name)
    assert output.columns[:3] == ["id", "region", "output_label"]
    assert output["id"].to_list() == CUSTOMERS.id.tolist()
    assert output["region"].is_null().to_list() == CUSTOMERS.region.isna().tolist()
    np.testing.assert_allclose(output["output_probability[1]"], predict_customers(), rtol=1e-6)


def test_keep_preserves_types_and_excludes_columns_from_position():
    kept = pd.DataFrame(
        {
            "key": pd.array([2**62 + 1, None] * 6, "Int64"),
            "time": pd.date_range("2026-01-01", periods=12, tz="Europe/Paris"),
            "variable": ["-Kx9", "=1+1"] * 6,
        }
    )
    pd.concat([kept, FEATURES], axis=1).to_parquet("rows.parquet")
    arguments = ["run", RIDGE, "-i", "rows.parquet", "--keep", "key,time,variable"]
    printed = json.loads(
        run_command(*arguments, "-o", "out.parquet", "-o", "out.csv", "--json").stdout
    )
    assert printed["key"][:2] == [2**62 + 1, None]
    np.testing.assert_array_equal(np.float32(printed["variable"]).ravel(), predict_features())
    written = pq.read_table("out.parquet")
    assert written.column_names == ["key", "time", "input.variable", "variable"]
    for name, column in zip(kept, written.columns, strict=False):
        assert column.equals(pq.read_table("rows.parquet")[name])
    text = pd.read_csv("out.csv", dtype=str)
    assert text.iloc[0, :3].tolist() == [str(2**62 + 1), "2025-12-31T23:00:00Z", "-Kx9"]
    assert text["input.variable"][1] == "'=1+1"
    assert (
        "--keep requires an output file that has columns"
        in run_command(*arguments, "-o", "out.npy", exit_status=2).stderr
    )
    assert (
        "--keep has 'absent'" in run_command(*arguments, "--keep", "absent", exit_status=2).stderr
    )


@pytest.mark.parametrize(
    "write",
    [
        lambda: CUSTOMERS.to_parquet("table", partition_cols=["region"]),
        lambda: pl.from_pandas(CUSTOMERS).write_parquet("table", partition_by="region"),
    ],
    ids=["pandas", "polars"],
)
def test_hive_partitions_are_columns(tmp_path, write):
    write()
    (tmp_path / "table/_SUCCESS").touch()
    (tmp_path / "table/.part-0.crc").write_text("checksum")
    run_command("run", MIXED, "-i", "table", "--keep", "id,region", "-o", "out.parquet")
    output = pd.read_parquet("out.parquet").sort_values("id", ignore_index=True)
    pd.testing.assert_series_equal(output.region, CUSTOMERS.region)
    np.testing.assert_allclose(output["output_probability[1]"], predict_customers(), rtol=1e-6)
    part = next(tmp_path.glob("table/*/*.parquet"))
    assert (
        "uses this file already"
        in run_command("run", MIXED, "-i", "table", "-o", part, exit_status=2).stderr
    )


def test_several_files_keep_their_order(tmp_path):
    (tmp_path / "parts").mkdir()
    names = [f"parts/part-{row}.csv" for row in range(12)]
    for row, name in enumerate(names):
        FEATURES[row : row + 1].to_csv(name, index=False)
    for arguments in (["-i", "parts"], ["-i", *names], [f"--input=X={name}" for name in names]):
        np.testing.assert_array_equal(
            read_scores(run_command("run", RIDGE, *arguments).stdout), predict_features()
        )

    FEATURES[11:].iloc[:, ::-1].to_csv(names[11], index=False)
    assert (
        "part-11.csv: column 'f' is at the position of 'a'"
        in run_command("run", RIDGE, "-i", "parts", exit_status=2).stderr
    )
    selected = run_command("run", RIDGE, "-i", "parts", "--columns", "a,b,c,d,e,f")
    np.testing.assert_array_equal(read_scores(selected.stdout), predict_features())
    (tmp_path / "parts/notes.md").write_text("rows?")
    assert (
        "notes.md: unknown file format"
        in run_command("run", RIDGE, "-i", "parts", exit_status=2).stderr
    )


def test_as_many_tables_as_inputs_are_joined_by_rows():
    for part in range(3):
        CUSTOMERS[part * 14 : (part + 1) * 14].to_csv(f"{part}.csv", index=False)
    for name in ("age", "income", "region"):
        CUSTOMERS[[name]].to_parquet(f"{name}.parquet")
    by_rows = run_command("run", MIXED, "-i", "0.csv", "-i", "1.csv", "-i", "2.csv").stdout
    by_input = run_command(
        "run", MIXED, "-i", "age.parquet", "-i", "income.parquet", "-i", "region.parquet"
    )
    assert by_rows == by_input.stdout
    assert len(by_rows.splitlines()) == 41


@pytest.mark.parametrize(
    "encode",
    [
        lambda: FEATURES.to_csv().encode(),
        lambda: (
            gzip.compress(FEATURES[:5].to_csv().encode())
            + gzip.compress(FEATURES[5:].to_csv(header=False).encode())
        ),
        lambda: pl.from_pandas(FEATURES).write_ndjson().encode(),
        lambda: pl.from_pandas(FEATURES).write_ipc_stream(None).getvalue(),
        lambda: pl.from_pandas(FEATURES).write_ipc(None).getvalue(),
        FEATURES.to_parquet,
    ],
    ids=["csv", "gzip", "jsonl", "ipc stream", "ipc file", "parquet"],
)
def test_standard_input_takes_each_format(encode):
    printed = subprocess.check_output([*PROGRAM, "run", RIDGE, "-i", "-"], input=encode())
    np.testing.assert_array_equal(read_scores(printed.decode()), predict_features())


def test_validate_reads_standard_input():
    FEATURES.to_csv("rows.csv")
    scores = run_command("run", RIDGE, "-i", "rows.csv").stdout
    run_command("validate", RIDGE, "-i", "rows.csv", "-e", "-", "-b", "cpu", input=scores)


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.csv.zst", "rows.arrow", "rows.jsonl"])
def test_truncated_file_leaves_no_output(tmp_path, name):
    table = pl.from_pandas(FEATURES)
    content = {
        "rows.csv.gz": gzip.compress(table.write_csv().encode()),
        "rows.csv.zst": pa.compress(table.write_csv().encode(), "zstd", asbytes=True),
        "rows.arrow": table.write_ipc(None).getvalue(),
        "rows.jsonl": table.write_ndjson().encode(),
    }[name]
    (tmp_path / name).write_bytes(content[:-12])
    assert (
        f"error: {name}: "
        in run_command("run", RIDGE, "-i", name, "-o", "out.csv", exit_status=2).stderr
    )
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_parquet_checksum_is_verified(tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    pq.write_table(pa.Table.from_pandas(FEATURES), file := tmp_path / "rows.parquet", **options)
    run_command("run", RIDGE, "-i", file)
    file.write_bytes(file.read_bytes().replace(struct.pack("<d", FEATURES.a[0]), bytes(8), 1))
    assert "checksum" in run_command("run", RIDGE, "-i", file, exit_status=2).stderr


@pytest.mark.parametrize(
    "column", [pd.period_range("2020", periods=12), pd.to_timedelta(range(12))]
)
def test_parquet_periods_and_durations_are_not_numbers(column):
    FEATURES.assign(c=column).to_parquet("rows.parquet")
    assert (
        "values are not numbers"
        in run_command("run", RIDGE, "-i", "rows.parquet", exit_status=2).stderr
    )


@pytest.mark.parametrize(("prefix", "expected_files"), [([], []), (["nohup"], ["out.csv"])])
def test_hangup_leaves_no_partial_file_unless_ignored(tmp_path, prefix, expected_files):
    os.mkfifo("rows.csv")
    arguments = [*prefix, *PROGRAM, "run", RIDGE, "-i", "rows.csv", "-o", "out.csv"]
    options = {
        "stdout": subprocess.DEVNULL,
        "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    }
    with (
        subprocess.Popen(arguments, **options) as process,
        (tmp_path / "rows.csv").open("w") as pipe,
    ):
        process.send_signal(signal.SIGHUP)
        if prefix:
            pipe.write(FEATURES.to_csv())
        else:
            process.wait(60)
    assert sorted(path.name for path in tmp_path.iterdir()) == [*expected_files, "rows.csv"]


def test_one_file_holds_unnamed_features_and_predictions():
    arguments = ["validate", RIDGE, "-i", "rows.csv", "-e", "rows.csv", "-b", "cpu"]
    FEATURES.assign(variable=predict_features()).to_csv("rows.csv")
    run_command(*arguments)
    FEATURES.assign(prediction=predict_features() + 1).to_csv("rows.csv")
    assert "--columns" in run_command(*arguments, exit_status=2).stderr
    run_command(*arguments, "--columns", "a,b,c,d,e,f", exit_status=1)


def test_expected_scores_under_other_keys_get_no_false_diagnosis():
    CUSTOMERS.to_csv("rows.csv")
    scores = (
        run_command("run", MIXED, "-i", "rows.csv")
        .stdout.replace("[0]", "[7]")
        .replace("[1]", "[8]")
    )
    report = run_command(
        "validate", MIXED, "-i", "rows.csv", "-e", "-", "-b", "cpu", input=scores, exit_status=1
    )
    assert "expected maps with the keys" in report.stdout
    assert "normalisation" not in report.stdout


def test_expected_columns_of_transformer_may_have_feature_names(tmp_path):
    transformer = PolynomialFeatures(include_bias=False).set_output(transform="pandas")
    transformer.fit_transform(FEATURES).to_csv("expected.csv", index=False)
    FEATURES.to_csv("rows.csv", index=False)
    model = veronnx.verify(transformer, FEATURES, backends="cpu", probe=False).model
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    run_command("validate", "model.onnx", "-i", "rows.csv", "-e", "expected.csv", "-b", "cpu")
