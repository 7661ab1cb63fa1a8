"""Formats the cells and rows of Markdown tables."""

from __future__ import annotations

from collections.abc import Sequence


def format_ratio(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 10 else f"{ratio:.0f}x"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def format_batch_size(batch_size: int) -> str:
    return "1 row" if batch_size == 1 else f"{batch_size:,} rows"


def format_table_row(columns: Sequence[str]) -> str:
    return f"| {' | '.join(columns)} |"
