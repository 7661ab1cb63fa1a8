"""The analyzers of the text vectorizers, which split documents into n-grams of tokens."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import _VectorizerMixin

from veronnx.convert.graph import Value
from veronnx.convert.steps.text.character_sets import find_class_members
from veronnx.convert.steps.text.free_text import read_free_text
from veronnx.convert.steps.text.normalization import convert_to_lowercase, strip_accents
from veronnx.convert.steps.text.strings import (
    EVERY_CHARACTER,
    PADDING,
    concatenate_strings,
    match_strings,
    rewrite_tokens,
    split_tokens,
)
from veronnx.convert.steps.text.token_pattern import translate_token_pattern
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel

#: The methods through which a subclass can change the analyzer, such as by stemming.
_ANALYZER_METHODS = (
    "_char_ngrams",
    "_char_wb_ngrams",
    "_word_ngrams",
    "build_analyzer",
    "build_preprocessor",
    "build_tokenizer",
    "decode",
)


class Analyzer(ABC):
    """The terms of a document are n-grams of its tokens, joined by `separator`."""

    separator = ""

    def __init__(self, vectorizer: Any) -> None:
        self._vectorizer = vectorizer
        min_length, max_length = vectorizer.ngram_range
        #: The numbers of tokens in a term.
        self.ngram_lengths = range(min_length, max_length + 1)

    def read_documents(self, table: Table) -> Value:
        """Return the vector of documents that `split_tokens` expects."""
        if getattr(table.sample, "ndim", 1) != 1:
            raise UnsupportedModel("the documents must be a vector, not a matrix or a DataFrame")
        documents = read_free_text(table).reshape(-1)
        if self._vectorizer.lowercase:
            documents = convert_to_lowercase(documents)
        if self._vectorizer.strip_accents:
            documents = strip_accents(documents, self._vectorizer.strip_accents)
        return documents

    @abstractmethod
    def split_tokens(self, documents: Value) -> Value:
        """Return a matrix with the tokens of each document, followed by `PADDING`.

        It may also hold rejected tokens, provided that they interrupt no n-gram.
        """

    @abstractmethod
    def split_term(self, term: str) -> Iterator[tuple[str, ...]]:
        """Yield each sequence of tokens that the analyzer would count as `term`."""

    def erase_rejected_tokens(self, tokens: Value) -> Value:
        """Replace the rejected tokens with `PADDING`."""
        return tokens

    def get_term_pattern(self, _length: int) -> str | None:
        """Return the pattern that an n-gram must match to be a term, or None if all are terms."""
        return None


class WordAnalyzer(Analyzer):
    separator = " "

    def __init__(self, vectorizer: Any) -> None:
        super().__init__(vectorizer)
        is_whitespace_split = vectorizer.tokenizer is str.split
        if not is_whitespace_split:
            _reject_callable(vectorizer, "tokenizer")
        self._pattern = translate_token_pattern(
            r"\S+" if is_whitespace_split else vectorizer.token_pattern
        )
        stop_words = vectorizer.get_stop_words() or ()
        self._stop_words = {word for word in stop_words if isinstance(word, str)} - {PADDING}

    def split_tokens(self, documents: Value) -> Value:
        tokens = split_tokens(documents, self._pattern.pattern, self._pattern.min_length)
        rejections = self._mark_rejected_tokens(tokens) if max(self.ngram_lengths) > 1 else None
        if rejections is None:
            return tokens
        # TopK is a stable sort, which moves the rejected tokens to the end of each row.
        width = tokens.apply("Shape", start=1)
        _, order = tokens.graph.add_node_with_outputs(
            "TopK", [rejections, width], [np.int64, np.int64], axis=1, largest=0
        )
        return tokens.apply("GatherElements", order, axis=1)

    def split_term(self, term: str) -> Iterator[tuple[str, ...]]:
        words = term.split(self.separator)
        for length in self.ngram_lengths:
            if length != len(words) and not self._pattern.can_contain_space:
                continue
            for split_indices in combinations(range(1, len(words)), length - 1):
                spans = pairwise([0, *split_indices, len(words)])
                tokens = tuple(self.separator.join(words[start:end]) for start, end in spans)
                if all(map(self._is_accepted, tokens)):
                    yield tokens

    def erase_rejected_tokens(self, tokens: Value) -> Value:
        rejections = self._mark_rejected_tokens(tokens)
        return tokens if rejections is None else (rejections > 0).where(PADDING, tokens)

    def _is_accepted(self, token: str) -> bool:
        filter_pattern = self._pattern.filter_pattern
        if filter_pattern is not None and not re.fullmatch(filter_pattern, token):
            return False
        return token != PADDING and token not in self._stop_words

    def _mark_rejected_tokens(self, tokens: Value) -> Value | None:
        """Return an int64 matrix that is 1 for rejected tokens, or None if there can be none."""
        rejections = None
        if self._stop_words:
            rejections = tokens.apply(
                "ai.onnx.ml.LabelEncoder",
                dtype=np.int64,
                keys_strings=sorted(self._stop_words),
                values_int64s=[1] * len(self._stop_words),
                default_int64=0,
            )
        if self._pattern.filter_pattern is None:
            return rejections
        mismatches = (~match_strings(tokens, self._pattern.filter_pattern)).cast(np.int64)
        return mismatches if rejections is None else mismatches.apply("Max", rejections)


class CharacterAnalyzer(Analyzer):
    def read_documents(self, table: Table) -> Value:
        return self._normalize_whitespace(super().read_documents(table))

    def split_tokens(self, documents: Value) -> Value:
        return split_tokens(documents, EVERY_CHARACTER)

    def split_term(self, term: str) -> Iterator[tuple[str, ...]]:
        term_pattern = self.get_term_pattern(len(term))
        is_match = term_pattern is None or re.fullmatch(term_pattern, term)
        if len(term) in self.ngram_lengths and is_match:
            yield tuple(term)

    def _normalize_whitespace(self, documents: Value) -> Value:
        """Replace each run of two or more whitespace characters with a space."""
        whitespace = find_class_members(r"\s").format_class()
        other = find_class_members(r"\s").format_class(is_negated=True)
        run_pattern = f"{whitespace}{{2,}}"
        return rewrite_tokens(
            documents,
            f"{run_pattern}|(?:{whitespace}?{other})+|{whitespace}",
            lambda segments: match_strings(segments, run_pattern).where(" ", segments),
        )


class WordCharacterAnalyzer(CharacterAnalyzer):
    """The analyzer `char_wb`, which encloses each word in spaces. No term spans two words."""

    def __init__(self, vectorizer: Any) -> None:
        super().__init__(vectorizer)
        # An enclosed word is a term even if it is shorter than the minimum length.
        self._min_length = self.ngram_lengths.start
        self.ngram_lengths = range(min(self._min_length, len(" a ")), self.ngram_lengths.stop)

    def get_term_pattern(self, length: int) -> str:
        return " [^ ]+ " if length < self._min_length else " ?[^ ]+ ?| "

    def _normalize_whitespace(self, documents: Value) -> Value:
        def enclose_words(words: Value) -> Value:
            enclosed_words = concatenate_strings(words.graph.add_constant(" "), words, " ")
            return words.apply("Equal", PADDING).where(words, enclosed_words)

        word_pattern = find_class_members(r"\S").format_class() + "+"
        return rewrite_tokens(documents, word_pattern, enclose_words)


_ANALYZER_CLASSES: dict[str, type[Analyzer]] = {
    "word": WordAnalyzer,
    "char": CharacterAnalyzer,
    "char_wb": WordCharacterAnalyzer,
}


def create_analyzer(vectorizer: Any) -> Analyzer:
    for parameter_name in ("analyzer", "preprocessor", "strip_accents"):
        _reject_callable(vectorizer, parameter_name)
    for method_name in _ANALYZER_METHODS:
        method = getattr(getattr(vectorizer, method_name), "__func__", None)
        if method is not getattr(_VectorizerMixin, method_name):
            raise UnsupportedModel(f"an override of {method_name} is not supported")
    if vectorizer.input != "content":
        raise UnsupportedModel(f"input={vectorizer.input!r} is not supported")
    if vectorizer.ngram_range[0] < 1:
        raise UnsupportedModel(f"ngram_range={vectorizer.ngram_range} must start at 1 or more")
    return _ANALYZER_CLASSES[vectorizer.analyzer](vectorizer)


def _reject_callable(vectorizer: Any, parameter_name: str) -> None:
    function = getattr(vectorizer, parameter_name)
    if callable(function):
        function_name = getattr(function, "__name__", type(function).__name__)
        raise UnsupportedModel(f"the callable {parameter_name}={function_name} is not supported")
