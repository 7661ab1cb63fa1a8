"""HashingVectorizer and FeatureHasher."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.sparse_norms import normalize_sparse_rows
from veronnx.convert.steps.text.analyzers import Analyzer, create_analyzer
from veronnx.convert.steps.text.free_text import read_free_text
from veronnx.convert.steps.text.strings import (
    PADDING,
    apply_to_non_empty_batch,
    concatenate_strings,
    match_strings,
    slice_axis,
)
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: The output is dense, and a row of this many float64 features takes 512 KiB.
_MAX_FEATURE_COUNT = 2**16


@register_transformer(HashingVectorizer)
def convert_hashing_vectorizer(vectorizer: HashingVectorizer, table: Table) -> Value:
    analyzer = create_analyzer(vectorizer)

    def count_terms(documents: Value) -> Value:
        tokens = analyzer.erase_rejected_tokens(analyzer.split_tokens(documents))
        terms = documents.graph.concatenate(list(_iterate_terms(tokens, analyzer)))
        weights = (~terms.apply("Equal", PADDING)).cast(np.float32)
        # With binary=True, a feature is 1 even if the signs of its terms cancel.
        is_signed = vectorizer.alternate_sign and not vectorizer.binary
        return _sum_by_hash(terms, weights, vectorizer, is_signed=is_signed)

    features = apply_to_non_empty_batch(analyzer.read_documents(table), count_terms)
    if vectorizer.binary:
        features = features.apply("Min", 1)
    features = features.cast(vectorizer.dtype)
    if vectorizer.norm is not None and features.dtype != np.float32:
        features = features.cast(np.float64)
    return normalize_sparse_rows(features, vectorizer.norm)


@register_transformer(FeatureHasher)
def convert_feature_hasher(hasher: FeatureHasher, table: Table) -> Value:
    if hasher.input_type != "string":
        raise UnsupportedModel(f"input_type={hasher.input_type!r} is not supported")
    if not isinstance(table.sample, np.ndarray):
        raise UnsupportedModel("the rows must be a NumPy matrix of strings")
    terms = read_free_text(table)
    weights = table.graph.add_constant(1, np.float32).apply("Expand", terms.apply("Shape"))
    return _sum_by_hash(terms, weights, hasher, is_signed=hasher.alternate_sign)


def _iterate_terms(tokens: Value, analyzer: Analyzer) -> Iterator[Value]:
    """Yield a matrix of the terms of each length, with `PADDING` where there is none."""
    ngrams = tokens
    for length in range(1, analyzer.ngram_lengths.stop):
        last_tokens = slice_axis(tokens, 1, length - 1)
        if length > 1:
            prefixes = slice_axis(ngrams, 1, 0, -1)
            ngrams = concatenate_strings(prefixes, analyzer.separator, last_tokens)
        if length in analyzer.ngram_lengths:
            is_term = ~last_tokens.apply("Equal", PADDING)
            if term_pattern := analyzer.get_term_pattern(length):
                is_term &= match_strings(ngrams, term_pattern)
            yield is_term.where(ngrams, PADDING)


def _sum_by_hash(terms: Value, weights: Value, hasher: Any, *, is_signed: bool) -> Value:
    """Add each of `weights` to the feature that the hash of its term selects."""
    feature_count = hasher.n_features
    if feature_count > _MAX_FEATURE_COUNT:
        raise UnsupportedModel(
            f"n_features={feature_count} is too large for a dense output: "
            f"the limit is {_MAX_FEATURE_COUNT}"
        )
    hashes = terms.apply("com.microsoft.MurmurHash3", dtype=np.int32, seed=0, positive=0)
    hashes = hashes.cast(np.int64)
    if is_signed:
        weights = (hashes < 0).where(-weights, weights)

    graph = terms.graph
    sizes = [terms.apply("Shape", end=1), graph.add_constant([feature_count], np.int64)]
    zeros = graph.concatenate(sizes, axis=0).apply("ConstantOfShape", dtype=np.float32)
    columns = hashes.apply("Abs").apply("Mod", feature_count)
    return zeros.apply("ScatterElements", columns, weights, axis=1, reduction="add")
