"""Operations on a vector of documents, and on the matrix of their tokens."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from veronnx.convert.graph import STRING, Value

#: Fills the rows of a token matrix to the length of the longest. No token is empty.
PADDING = ""

#: The pattern for which Tokenizer returns each character, including line breaks.
EVERY_CHARACTER = "."

_MAX_INT64 = np.iinfo(np.int64).max


def split_tokens(documents: Value, pattern: str, min_length: int = 1) -> Value:
    """Return the matches of `pattern` in each document, as a matrix filled with `PADDING`."""
    return documents.apply(
        "com.microsoft.Tokenizer",
        tokenexp=pattern,
        mincharnum=min_length,
        pad_value=PADDING,
        mark=0,
    )


def match_strings(strings: Value, pattern: str) -> Value:
    """Return whether `pattern` matches the whole of each string."""
    return strings.apply("RegexFullMatch", pattern=pattern)


def concatenate_strings(first: Value, *others: Value | str) -> Value:
    """Concatenate the strings of the operands element by element."""
    for other in others:
        first = first.apply("StringConcat", other)
    return first


def slice_axis(
    value: Value, axis: int, start: int | Value, end: int = _MAX_INT64, step: int = 1
) -> Value:
    operands = [
        bound if isinstance(bound, Value) else value.graph.add_constant([bound], np.int64)
        for bound in (start, end, axis, step)
    ]
    return value.apply("Slice", *operands)


def apply_to_non_empty_batch(documents: Value, build_rows: Callable[[Value], Value]) -> Value:
    """Return `build_rows(documents)`, computed with one more document whose row is dropped.

    The text kernels of onnxruntime reject an empty batch.
    """
    graph = documents.graph
    batch = graph.concatenate([documents, graph.add_constant(["a"], STRING)], axis=0)
    return slice_axis(build_rows(batch), 0, 0, -1)


def rewrite_tokens(documents: Value, pattern: str, rewrite: Callable[[Value], Value]) -> Value:
    """Replace each document with the concatenation of its rewritten matches of `pattern`.

    `pattern` must match any letter, and `rewrite` must leave `PADDING` unchanged.
    """
    return apply_to_non_empty_batch(
        documents, lambda batch: _join_columns(rewrite(split_tokens(batch, pattern)))
    )


def _join_columns(strings: Value) -> Value:
    """Concatenate the strings of each row, for which ONNX has no operator."""

    def add_body(_iteration: Value, _condition: Value, columns: Value) -> list[Value]:
        joined_columns = _join_column_pairs(columns)
        return [_has_several_columns(joined_columns), joined_columns]

    (column,) = strings.graph.add_loop(
        _MAX_INT64, _has_several_columns(strings), [strings], add_body
    )
    return column.reshape(-1)


def _has_several_columns(strings: Value) -> Value:
    return strings.apply("Shape").take(1, axis=0) > 1


def _join_column_pairs(strings: Value) -> Value:
    left_columns = slice_axis(strings, 1, 0, -1, step=2)
    right_columns = slice_axis(strings, 1, 1, step=2)
    unpaired_column = slice_axis(strings, 1, right_columns.apply("Shape", start=1) * 2)
    pairs = concatenate_strings(left_columns, right_columns)
    return strings.graph.concatenate([pairs, unpaired_column])
