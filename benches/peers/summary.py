"""Formats the benchmark results as Markdown tables and a plot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from peers.formatting import format_batch_size, format_duration, format_ratio, format_table_row
from peers.models import MODEL_SPECS
from peers.timing import BATCH_SIZES

#: The seconds per call of one model, by target name and batch size.
ModelTimings = Mapping[str, Mapping[int, float]]

#: The timings by model name.
Results = Mapping[str, ModelTimings]


@dataclass(frozen=True)
class Speedup:
    """The speedup of veronnx on one model at one batch size."""

    over_onnxruntime: float
    over_fastest_peer: float
    fastest_peer_name: str


def compute_speedup(timings: ModelTimings, batch_size: int) -> Speedup:
    peer_seconds = {name: seconds[batch_size] for name, seconds in timings.items()}
    veronnx_seconds = peer_seconds.pop("veronnx")
    fastest_peer_name = min(peer_seconds, key=lambda name: peer_seconds[name])
    return Speedup(
        over_onnxruntime=peer_seconds["onnxruntime"] / veronnx_seconds,
        over_fastest_peer=peer_seconds[fastest_peer_name] / veronnx_seconds,
        fastest_peer_name=fastest_peer_name,
    )


def format_tables(results: Results) -> Iterator[str]:
    """Yield the lines of a table of geometric means, then of a table with one row per model."""
    yield from _format_mean_table(results)
    yield ""
    yield from _format_model_table(results)


def _format_mean_table(results: Results) -> Iterator[str]:
    yield "| Geometric mean | Over onnxruntime | Over the fastest peer | Worst case |"
    yield "|---|---|---|---|"
    tree_models = [results[name] for name in results if MODEL_SPECS[name].is_tree]
    other_models = [results[name] for name in results if not MODEL_SPECS[name].is_tree]

    groups = {}
    for batch_size in reversed(BATCH_SIZES):
        title = f"Trees, {format_batch_size(batch_size)}"
        groups[title] = [compute_speedup(timings, batch_size) for timings in tree_models]
    groups["Others, all sizes"] = [
        compute_speedup(timings, batch_size)
        for timings in other_models
        for batch_size in BATCH_SIZES
    ]

    for title, speedups in groups.items():
        if speedups:
            ratios = [
                geometric_mean(speedup.over_onnxruntime for speedup in speedups),
                geometric_mean(speedup.over_fastest_peer for speedup in speedups),
                min(speedup.over_fastest_peer for speedup in speedups),
            ]
            yield format_table_row([title, *map(format_ratio, ratios)])


def _format_model_table(results: Results) -> Iterator[str]:
    yield format_table_row(["Model", *map(format_batch_size, BATCH_SIZES)])
    yield "|---" * (1 + len(BATCH_SIZES)) + "|"
    for model_name, timings in results.items():
        columns = [model_name]
        for batch_size in BATCH_SIZES:
            speedup = compute_speedup(timings, batch_size)
            duration = format_duration(timings["veronnx"][batch_size])
            text = f"{duration}: {format_ratio(speedup.over_onnxruntime)}"
            if speedup.fastest_peer_name != "onnxruntime":
                text += f", {format_ratio(speedup.over_fastest_peer)} {speedup.fastest_peer_name}"
            columns.append(text)
        yield format_table_row(columns)


def save_plot(results: Results, output_file: Path) -> None:
    """Plot the speedup of veronnx over onnxruntime and over the fastest peer."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.24 * len(results)), layout="constrained")
    subplots = figure.subplots(1, len(BATCH_SIZES), sharex=True, sharey=True)
    for axes, batch_size in zip(subplots, BATCH_SIZES, strict=True):
        speedups = [compute_speedup(timings, batch_size) for timings in results.values()]
        series = [
            ("onnxruntime", "#b9cbe8", [speedup.over_onnxruntime for speedup in speedups]),
            ("the fastest peer", "#2f62b3", [speedup.over_fastest_peer for speedup in speedups]),
        ]
        for label, color, ratios in series:
            bar_widths = [ratio - 1 for ratio in ratios]
            axes.barh(list(results), bar_widths, left=1, color=color, label=f"Speed over {label}")
        axes.set(
            title=format_batch_size(batch_size),
            xscale="log",
            xlim=(0.5, 200),
            ylim=(len(results) - 0.4, -0.6),
        )
        axes.set_xticks([1, 2, 5, 20, 100], ["1x", "2x", "5x", "20x", "100x"])
        axes.grid(axis="x", alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(output_file, dpi=90)
