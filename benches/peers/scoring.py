"""Time the scoring of tables: `veronnx run` as a whole process, and a session on a DataFrame."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import veronnx
from peers.models import load_or_train_model

MODEL_NAMES = ("xgboost_depth6", "scaler_logistic")
ROW_COUNTS = (10, 1_000_000)
THREAD_COUNT = 2
ROUND_COUNT = 5

PEER_SCRIPT = f"""
import sys, onnxruntime, polars
model_file, input_file, output_file = sys.argv[1:]
is_csv = input_file.endswith(".csv")
rows = (polars.read_csv if is_csv else polars.read_parquet)(input_file).cast(polars.Float32)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {THREAD_COUNT}
session = onnxruntime.InferenceSession(model_file, options)
labels, scores = session.run(None, {{"X": rows.to_numpy(order="c")}})
result = polars.DataFrame(scores).with_columns(label=labels)
(result.write_csv if is_csv else result.write_parquet)(output_file)
"""


def _time_process(command: list[str | Path]) -> float:
    environment = os.environ | {"POLARS_MAX_THREADS": str(THREAD_COUNT)}
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - start_time


def _generate_rows(source_rows: np.ndarray, row_count: int) -> pd.DataFrame:
    """Resample `source_rows`. Noise prevents Parquet from dictionary-encoding repeated values."""
    rng = np.random.default_rng(0)
    rows = source_rows[rng.integers(len(source_rows), size=row_count)]
    noise = rng.normal(0, 0.01, rows.shape).astype(rows.dtype)
    return pd.DataFrame(rows + noise).add_prefix("f")


def _read_scores(file: Path) -> np.ndarray:
    table = pl.read_csv(file) if file.suffix == ".csv" else pl.read_parquet(file)
    return table.drop("label").to_numpy()


def _time_file(program: Path, model_file: Path, input_file: Path) -> tuple[float, float]:
    """Return the median seconds that veronnx and the peer script take to score `input_file`."""
    veronnx_output = input_file.with_stem("veronnx")
    peer_output = input_file.with_stem("peer")
    veronnx_command: list[str | Path] = [program, "run", model_file, f"--threads={THREAD_COUNT}"]
    veronnx_command += ["--input", input_file, "--output", veronnx_output]
    peer_command: list[str | Path] = [sys.executable, "-c", PEER_SCRIPT]
    peer_command += [model_file, input_file, peer_output]

    veronnx_samples = []
    peer_samples = []
    for _ in range(ROUND_COUNT):
        veronnx_samples.append(_time_process(veronnx_command))
        peer_samples.append(_time_process(peer_command))
    np.testing.assert_allclose(_read_scores(veronnx_output), _read_scores(peer_output), atol=1e-4)
    return statistics.median(veronnx_samples), statistics.median(peer_samples)


def _time_files(program: Path, directory: Path) -> None:
    print("| Model | Rows | Format | veronnx | polars with onnxruntime | Ratio |")
    print("|---|---|---|---|---|---|")
    input_files = {"CSV": directory / "rows.csv", "Parquet": directory / "rows.parquet"}
    for name in MODEL_NAMES:
        trained_model = load_or_train_model(name)
        model_file = trained_model.directory / "model.onnx"
        for row_count in ROW_COUNTS:
            rows = _generate_rows(trained_model.test_rows, row_count)
            pl.from_pandas(rows).write_csv(input_files["CSV"])
            rows.to_parquet(input_files["Parquet"])
            for format_name, input_file in input_files.items():
                veronnx_seconds, peer_seconds = _time_file(program, model_file, input_file)
                times = f"{veronnx_seconds * 1e3:.0f} ms | {peer_seconds * 1e3:.0f} ms"
                speedup = peer_seconds / veronnx_seconds
                print(f"| {name} | {row_count:,} | {format_name} | {times} | {speedup:.1f}x |")


def _time_call(function: Callable[[], object]) -> float:
    timer = timeit.Timer(function)
    call_count, _ = timer.autorange()
    return statistics.median(timer.repeat(ROUND_COUNT, call_count)) / call_count


def _time_frame(label: str, estimator: Any, frame: pd.DataFrame) -> None:
    train_rows = frame.head(1000)
    estimator.fit(train_rows, np.arange(len(train_rows)))
    model = veronnx.verify(
        estimator, train_rows, backends="cpu", probe=False
    ).model.SerializeToString()
    session = veronnx.InferenceSession(model, threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer_session = onnxruntime.InferenceSession(model, options)
    dtypes = {
        input_arg.name: object if "string" in input_arg.type else np.float32
        for input_arg in session.get_inputs()
    }
    column_names = list(frame.columns)

    def build_feed(rows: pd.DataFrame) -> dict[str, np.ndarray]:
        if len(dtypes) == 1:
            return {"X": rows[column_names].to_numpy(np.float32)}
        return {name: rows[name].to_numpy(dtype).reshape(-1, 1) for name, dtype in dtypes.items()}

    for row_count in (1, len(frame)):
        rows = frame.head(row_count).copy()
        calls = [
            lambda rows=rows: session.run(None, rows),
            lambda rows=rows: session.run(None, build_feed(rows)),
            lambda rows=rows: peer_session.run(None, build_feed(rows)),
        ]
        times = " | ".join(f"{_time_call(call) * 1e6:,.0f} µs" for call in calls)
        print(f"| {label} | {row_count:,} | {times} |")


def _time_frames() -> None:
    print("| Columns | Rows | DataFrame | Dict built by hand | That dict, onnxruntime |")
    print("|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    numeric_frame = pd.DataFrame(rng.normal(size=(100_000, 30))).add_prefix("f")
    string_frame = pd.DataFrame(rng.choice(list("abcdefgh"), (len(numeric_frame), 6))).add_prefix(
        "c"
    )
    transformer = make_column_transformer(
        (StandardScaler(), list(numeric_frame.columns[:24])),
        (OneHotEncoder(), list(string_frame.columns)),
    )
    mixed_frame = pd.concat([numeric_frame.iloc[:, :24], string_frame], axis=1)
    _time_frame("30 numbers, one input", Ridge(), numeric_frame)
    _time_frame(
        "24 numbers and 6 strings, 30 inputs",
        make_pipeline(transformer, Ridge()),
        mixed_frame,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the veronnx command")
    with tempfile.TemporaryDirectory() as directory:
        _time_files(parser.parse_args().program, Path(directory))
    print()
    _time_frames()


if __name__ == "__main__":
    main()
