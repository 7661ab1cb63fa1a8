"""CountVectorizer, TfidfVectorizer, TfidfTransformer and DictVectorizer.

veronnx fuses these nodes into one kernel that keeps the features sparse. The patterns that it
matches are in `crates/runtime-cpu/src/fused/tf_idf`.
"""

from __future__ import annotations

from collections import defaultdict
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.graph import Value
from veronnx.convert.sparse_norms import normalize_sparse_rows
from veronnx.convert.steps.text.analyzers import Analyzer, create_analyzer
from veronnx.convert.steps.text.strings import apply_to_non_empty_batch
from veronnx.convert.table import Table, list_column_dtypes
from veronnx.errors import UnsupportedModel


@register_transformer(CountVectorizer)
def convert_count_vectorizer(vectorizer: CountVectorizer, table: Table) -> Value:
    return _count_vocabulary_terms(vectorizer, table)


@register_transformer(TfidfVectorizer)
def convert_tfidf_vectorizer(vectorizer: TfidfVectorizer, table: Table) -> Value:
    counts = _count_vocabulary_terms(vectorizer, table)
    return _weight_frequencies(vectorizer._tfidf, counts, has_counts=True)


@register_transformer(TfidfTransformer)
def convert_tfidf_transformer(transformer: TfidfTransformer, table: Table) -> Value:
    has_counts = all(dtype.kind in "biu" for dtype in set(list_column_dtypes(table.sample)))
    return _weight_frequencies(transformer, table.to_matrix(), has_counts=has_counts)


@register_transformer(DictVectorizer)
def convert_dict_vectorizer(vectorizer: DictVectorizer, table: Table) -> Value:
    if not isinstance(table.sample, list):
        raise UnsupportedModel("the rows must be a list of dicts")
    keys = vectorizer.feature_names_
    attributes: dict[str, Any]
    if all(isinstance(key, str) for key in keys):
        attributes = {"string_vocabulary": keys}
    elif all(isinstance(key, Integral) for key in keys):
        attributes = {"int64_vocabulary": list(map(int, keys))}
    else:
        raise UnsupportedModel("the keys must be all strings or all integers")
    return table.blocks[0].value.apply("ai.onnx.ml.DictVectorizer", **attributes)


def _count_vocabulary_terms(vectorizer: CountVectorizer, table: Table) -> Value:
    analyzer = create_analyzer(vectorizer)

    def count_terms(documents: Value) -> Value:
        return analyzer.split_tokens(documents).apply(
            "TfIdfVectorizer",
            dtype=np.float32,
            # Without weights, IDF caps each count at 1.
            mode="IDF" if vectorizer.binary else "TF",
            min_gram_length=min(analyzer.ngram_lengths),
            max_gram_length=max(analyzer.ngram_lengths),
            max_skip_count=0,
            **_build_ngram_pool(vectorizer.vocabulary_, analyzer),
        )

    counts = apply_to_non_empty_batch(analyzer.read_documents(table), count_terms)
    return counts.cast(vectorizer.dtype)


def _build_ngram_pool(vocabulary: dict[str, int], analyzer: Analyzer) -> dict[str, Any]:
    """Return the attributes of a TfIdfVectorizer node that list the terms of `vocabulary`."""
    tokens: dict[int, list[str]] = defaultdict(list)
    columns: dict[int, list[int]] = defaultdict(list)
    for term, column in vocabulary.items():
        # A fixed vocabulary may have terms that never occur, and keys that are no strings.
        for ngram in analyzer.split_term(term) if isinstance(term, str) else ():
            tokens[len(ngram)].extend(ngram)
            columns[len(ngram)].append(int(column))

    max_length = max(analyzer.ngram_lengths)
    last_column = len(vocabulary) - 1
    if not any(last_column in indices for indices in columns.values()):
        # The largest index sets the output's width. This n-gram is too long to be counted.
        max_length += 1
        tokens[max_length] = ["unused"] * max_length
        columns[max_length] = [last_column]

    lengths = range(1, max_length + 1)
    return {
        "pool_strings": [token for length in lengths for token in tokens[length]],
        "ngram_counts": np.cumsum([0, *(len(tokens[length]) for length in lengths[:-1])]).tolist(),
        "ngram_indexes": [column for length in lengths for column in columns[length]],
    }


def _weight_frequencies(
    transformer: TfidfTransformer, frequencies: Value, *, has_counts: bool
) -> Value:
    """Apply `transformer`. `has_counts` is whether all `frequencies` are whole numbers."""
    dtype = frequencies.dtype if frequencies.dtype == np.float32 else np.dtype(np.float64)
    features = frequencies.cast(dtype)
    if transformer.sublinear_tf:
        logarithms = features.apply("Log") + 1
        # Zeros stay 0. No other count has a negative result.
        if has_counts:
            features = logarithms.apply("Relu")
        else:
            features = features.apply("Equal", 0).where(0, logarithms)
    if hasattr(transformer, "idf_"):
        idf = np.asarray(transformer.idf_)
        features = (features.cast(np.result_type(dtype, idf.dtype)) * idf).cast(dtype)
    return normalize_sparse_rows(features, transformer.norm)
