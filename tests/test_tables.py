"""The same rows give the same tensors from every file format and every kind of table."""

import datetime
import decimal
import json
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from onnx import TensorProto, helper

import veronnx

NAMES = [
    "age",
    "Age",
    "a b",
    "naïve",
    "x,y",
    'say "hi"',
    "a;b",
    "1st",
    "=sum",
    "X[0]",
    "名前",
    "NA",
]
WORDS = ["north", " south ", "São Paulo", "a,b", 'q"uote', "two\nlines", "007", "NA", "x;y", "a\tb"]
KINDS = ["float", "float32", "integer", "boolean", "text", "text_codes", "integer_codes"]


def build_model(inputs, schema=None, vocabularies=()):
    """A model that returns its `inputs`, which are (name, element type, width)."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_copy"]) for name, _, _ in inputs]
    for name, categories in vocabularies:
        options = {"domain": "ai.onnx.ml", "cats_strings": categories}
        nodes.append(helper.make_node("OneHotEncoder", [name], [f"{name}_hot"], **options))
    ports = [
        [
            helper.make_tensor_value_info(name + suffix, kind, [None, width])
            for name, kind, width in inputs
        ]
        for suffix in ("", "_copy")
    ]
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(helper.make_graph(nodes, "identity", *ports), opset_imports=opsets)
    if schema:
        model.metadata_props.add(
            key="veronnx.schema", value=json.dumps({"format": 1, "inputs": schema})
        )
    return model


def open_identity(element=TensorProto.FLOAT, width=1):
    return veronnx.InferenceSession(build_model([("x", element, width)]).SerializeToString())


def generate_column(random, kind, row_count):
    """Return values with None for nulls, their pandas and polars types, and the categories."""
    categories = None
    if kind in ("float", "float32"):
        # pandas writes ten decimals to JSON.
        values = (random.integers(-(10**6), 10**6, row_count) / 64).tolist()
        dtypes = ("float64", pl.Float64) if kind == "float" else ("float32", pl.Float32)
    elif kind == "integer":
        values = random.integers(-(2**40), 2**40, row_count).tolist()
        dtypes = ("Int64", pl.Int64)
    elif kind == "boolean":
        values = (random.random(row_count) < 0.5).tolist()
        dtypes = ("boolean", pl.Boolean)
    elif kind == "integer_codes":
        categories = random.permutation([30, -1, 7, 1000]).tolist()
        values = random.choice([*categories, 5], row_count).tolist()
        dtypes = ("category", pl.Int64)
    else:
        categories = random.permutation(WORDS[:-1]).tolist()
        values = random.choice(WORDS, row_count).tolist()
        dtypes = [("category", pl.Categorical), ("str", pl.String), (object, pl.String)][
            random.integers(3)
        ]
    values = [None if random.random() < 0.2 else value for value in values]
    return values, dtypes, categories


def generate_case(seed):
    """Return a model, equal pandas and polars tables, and the tensors that they must bind to."""
    random = np.random.default_rng(seed)
    row_count = int(random.integers(1, 40))
    names = random.permutation(NAMES).tolist()[: random.integers(3, len(NAMES))]
    kinds = ["float", "text", *random.choice(KINDS, len(names) - 2)]
    columns = {
        name: generate_column(random, kind, row_count)
        for name, kind in zip(names, kinds, strict=True)
    }

    numeric = {"name": "X", "columns": []}
    numbers, inputs, schema, vocabularies, expected = [], [], [], [], []
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        values, _, categories = columns[name]
        if kind == "text":
            missing = str(random.choice(["nan", "None", "<NA>", ""]))
            inputs.append((f"text{index}", TensorProto.STRING, 1))
            schema.append({"name": f"text{index}", "columns": [{"name": name}]})
            vocabularies.append((f"text{index}", [*categories, missing]))
            expected.append([[missing if value is None else value] for value in values])
        elif categories:
            numeric["columns"].append({"name": name, "categories": categories})
            numbers.append(
                [categories.index(value) if value in categories else None for value in values]
            )
        else:
            numeric["columns"].append({"name": name})
            numbers.append(values)
    inputs.append(("X", TensorProto.FLOAT, len(numbers)))
    expected.append(np.array(numbers, np.float64).T.astype(np.float32))

    # A column without nulls keeps every line of a CSV file from being empty.
    columns["day"] = ([datetime.date(2026, 1, 1)] * row_count, (object, pl.Date), None)
    order = random.permutation(list(columns)).tolist()
    pandas_table = pd.DataFrame(
        {name: pd.Series(columns[name][0], dtype=columns[name][1][0]) for name in order}
    )
    polars_table = pl.DataFrame(
        [pl.Series(name, columns[name][0], columns[name][1][1]) for name in order]
    )
    return (
        build_model(inputs, [*schema, numeric], vocabularies),
        pandas_table,
        polars_table,
        expected,
    )


def write_files(pandas_table, polars_table, directory):
    writers = {
        "pandas.csv": lambda path: pandas_table.to_csv(path, index=False),
        "index.csv.gz": pandas_table.to_csv,
        "semicolon.csv": lambda path: pandas_table.to_csv(path, sep=";", decimal=",", index=False),
        "utf16.tsv": lambda path: pandas_table.to_csv(
            path, sep="\t", encoding="utf-16", na_rep="NULL"
        ),
        "pandas.parquet": lambda path: pandas_table.to_parquet(
            path, compression="brotli", row_group_size=7
        ),
        "pandas.feather": pandas_table.to_feather,
        "pandas.jsonl": lambda path: pandas_table.to_json(
            path, orient="records", lines=True, date_format="iso"
        ),
        "polars.csv": polars_table.write_csv,
        "polars.csv.zst": lambda path: path.write_bytes(
            pa.compress(polars_table.write_csv().encode(), "zstd", asbytes=True)
        ),
        "polars.parquet": polars_table.write_parquet,
        "polars.arrow": lambda path: polars_table.write_ipc(path, compression="zstd"),
        "polars.arrows": polars_table.write_ipc_stream,
        "polars.ndjson": polars_table.write_ndjson,
    }
    for name, write in writers.items():
        write(directory / name)
    return [directory / name for name in writers]


def assert_tensors_equal(actual, expected, origin):
    assert len(actual) == len(expected)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        if isinstance(expected_tensor, list):
            assert np.asarray(actual_tensor).tolist() == expected_tensor, origin
        else:
            np.testing.assert_array_equal(
                np.array(actual_tensor, object).astype(np.float32), expected_tensor, origin
            )


#: Runs the command on each file in one process, since starting Python costs more than a run.
RUN_EACH = """
import sys
from veronnx import _native
model, *files = sys.argv[1:]
commands = [["veronnx", "run", model, "-i", file, "-o", file + ".json"] for file in files]
sys.exit(max(map(_native.main, commands)))
"""


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(12, 80))]
)
def test_random_table_gives_same_tensors_everywhere(tmp_path, seed):
    model, pandas_table, polars_table, expected = generate_case(seed)
    session = veronnx.InferenceSession(model.SerializeToString())
    tables = {
        "pandas": pandas_table,
        "pandas with Arrow types": pandas_table.convert_dtypes(dtype_backend="pyarrow"),
        "polars": polars_table,
        "pyarrow": pa.Table.from_pandas(pandas_table),
        "record batch": polars_table.to_arrow().combine_chunks().to_batches()[0],
        "pandas columns": dict(pandas_table.items()),
        "polars columns": polars_table.to_dict(),
        "lists": polars_table.to_dict(as_series=False),
        "pandas records": pandas_table.to_dict("records"),
        "polars records": polars_table.to_dicts(),
    }
    for origin, table in tables.items():
        assert_tensors_equal(session.run(None, table), expected, origin)
    first_row = [tensor[:1] for tensor in expected]
    assert_tensors_equal(
        session.run(None, polars_table.row(0, named=True)), first_row, "one record"
    )

    onnx.save(model, tmp_path / "model.onnx")
    files = write_files(pandas_table, polars_table, tmp_path)
    command = [sys.executable, "-c", RUN_EACH, tmp_path / "model.onnx", *files]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    for file in files:
        outputs = json.loads(file.with_name(file.name + ".json").read_text())
        assert_tensors_equal(list(outputs.values()), expected, file.name)


TIMES = pd.to_datetime(["2020-01-01"])


@pytest.mark.parametrize("element", [TensorProto.FLOAT, TensorProto.INT64])
@pytest.mark.parametrize(
    "column",
    [
        TIMES,
        TIMES.tz_localize("UTC"),
        TIMES.to_period("Y"),
        TIMES - TIMES,
        pd.Categorical(TIMES),
        pd.array(TIMES, "timestamp[s][pyarrow]"),
        np.array([1 + 0j]),
        np.array([np.datetime64("2020")], object),
        np.array([np.timedelta64(1)], object),
        np.array([datetime.time(1)]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_dates_durations_and_complex_numbers_are_not_numbers(column, element):
    session = open_identity(element)
    frame = pd.DataFrame({"x": column})
    for feed in (
        frame,
        {"x": frame},
        {"x": frame.x},
        {"x": list(column)},
        frame.to_dict("records"),
    ):
        with pytest.raises(
            veronnx.InvalidInput, match=r"column ('x'|1): .* values are not numbers"
        ):
            session.run(None, feed)
    with pytest.raises(veronnx.InvalidInput, match="input 'x'"):
        session.run(None, {"x": [list(column)]})


def test_categorical_column_without_schema_shows_both_remedies():
    session = open_identity()
    frame = pd.DataFrame({"x": pd.Categorical([30, 10])})
    with pytest.raises(veronnx.InvalidInput, match=r"column 'x'.*cat\.codes.*astype\(float\)"):
        session.run(None, frame)
    assert session.run(None, {"x": frame.x.cat.codes})[0].tolist() == [[1], [0]]
    assert session.run(None, frame.astype(float))[0].tolist() == [[30], [10]]


VECTORS = [[0.5, 1.0, -2.0], [3.0, 0.25, 8.0]]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"embedding": list(np.array(VECTORS))}),
        pd.DataFrame({"id": ["a", "b"], "x": VECTORS}),
        pd.DataFrame({"first": [0.5, 3], "rest": [row[1:] for row in VECTORS]}),
        pl.DataFrame({"id": ["a", "b"], "x": VECTORS}),
        pl.DataFrame({"x": np.array(VECTORS)}),
        {"id": ["a", "b"], "x": np.array(VECTORS)},
        [{"id": "a", "x": VECTORS[0]}, {"x": VECTORS[1]}],
        np.rec.fromarrays(np.array(VECTORS).T, names="a,b,c"),
        pd.DataFrame(np.array(VECTORS), copy=False),
    ],
    ids=lambda table: type(table).__name__,
)
def test_list_columns_and_other_layouts_fill_wide_input(table):
    assert open_identity(width=3).run(None, table)[0].tolist() == VECTORS


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (pd.DataFrame({"x": [[1, 2, 3], [1, 2]]}), "row 2, column 'x': the list has 2 values"),
        (pd.DataFrame({"x": [[1, 2, 3], None]}), "row 2, column 'x': the list is null"),
        (pl.DataFrame({"x": [[1, 2]]}), "takes 3 values per row, but its columns have 2"),
        ({"a": [1], "b": [1, 2], "c": [1]}, "column 'b' has 2 values, but the table has 1 rows"),
        (pd.DataFrame({"a": [1], "b": ["two"], "c": [3]}), "row 1, column 'b': 'two' is not a"),
        (pl.DataFrame({"a": [1]}).lazy(), "not LazyFrame"),
        ([[1, 2, 3]], "a list of records, not list"),
    ],
)
def test_table_that_does_not_fit_names_cause(table, expected):
    with pytest.raises(veronnx.InvalidInput, match=expected):
        open_identity(width=3).run(None, table)


def test_empty_and_all_null_columns_convert():
    session = open_identity()
    for table in (pd.DataFrame({"x": []}), pl.DataFrame({"x": []}), pa.table({"x": []})):
        assert session.run(None, table)[0].shape == (0, 1)
    for table in (pd.DataFrame({"x": [None]}), pl.DataFrame({"x": [None]}), [{"x": None}]):
        assert np.isnan(session.run(None, table)[0]).all()


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather])
def test_decimals_float16_and_lists_are_read_from_files(tmp_path, write):
    texts = ["0.1", "-12345678901234567.891"]
    table = pa.table(
        {
            "small": pa.array([decimal.Decimal("0.1"), None], pa.decimal128(9, 4)),
            "large": pa.array(map(decimal.Decimal, texts), pa.decimal128(30, 3)),
            "half": np.float16([0.1, -2]),
            "list": [[1, None], [3, 4]],
            "fixed": pa.array([[5.5], [6.5]], pa.list_(pa.float32(), 1)),
        }
    )
    model = build_model([("x", TensorProto.DOUBLE, 6)])
    onnx.save(model, tmp_path / "model.onnx")
    write(table, tmp_path / "rows")
    subprocess.run([sys.executable, "-c", RUN_EACH, "model.onnx", "rows"], cwd=tmp_path, check=True)
    expected = [
        [0.1, 0.1, float(np.float16(0.1)), 1, np.nan, 5.5],
        [np.nan, float(texts[1]), -2, 3, 4, 6.5],
    ]
    from_file = np.array(json.loads((tmp_path / "rows.json").read_text())["x_copy"], object).astype(
        float
    )
    np.testing.assert_array_equal(from_file, expected)
    session = veronnx.InferenceSession(model.SerializeToString())
    for in_memory in (table, table.to_pandas(), table.to_pylist()):
        np.testing.assert_array_equal(session.run(None, in_memory)[0], expected)
