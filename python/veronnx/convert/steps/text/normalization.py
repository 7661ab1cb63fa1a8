"""Converts documents to lowercase and strips their accents, by Python's Unicode tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain

from sklearn.feature_extraction.text import strip_accents_ascii, strip_accents_unicode

from veronnx.convert.graph import STRING, Value
from veronnx.convert.steps.text.character_sets import CharacterSet
from veronnx.convert.steps.text.strings import (
    apply_to_non_empty_batch,
    concatenate_strings,
    match_strings,
    rewrite_tokens,
)

#: No character outside these ranges is cased, case-ignorable, combining or decomposable.
_MAPPED_RANGES = (range(0xD800), range(0xE000, 0x30000), range(0xE0000, 0xE1000))

_CAPITAL_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}"
_FINAL_SIGMA = "\N{GREEK SMALL LETTER FINAL SIGMA}"

#: Follows a capital sigma at the end of a word. Lowercase ASCII text cannot contain it.
_FINAL_SIGMA_MARKER = "F"

#: Has a letter that expands in lowercase, and one whose lowercase depends on its context.
_CASE_TEST_TEXT = f"\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}{_CAPITAL_SIGMA}"


def convert_to_lowercase(documents: Value) -> Value:
    """Apply `str.lower` to each document.

    StringNormalizer does that in veronnx, but onnxruntime maps single characters by a system
    locale. The model tests the operator on a constant, so a runtime selects a branch at load time.
    """
    graph = documents.graph
    test_text = graph.add_constant([_CASE_TEST_TEXT], STRING)
    has_unicode_rules = _apply_string_normalizer(test_text).apply("Equal", _CASE_TEST_TEXT.lower())
    return has_unicode_rules.apply(
        "If",
        dtype=STRING,
        then_branch=graph.build_subgraph([], lambda: [_apply_string_normalizer(documents)]),
        else_branch=graph.build_subgraph([], lambda: [_convert_to_lowercase_by_table(documents)]),
    )


def strip_accents(documents: Value, method: str) -> Value:
    """Apply a vectorizer's `strip_accents`, whose `method` is "ascii" or "unicode"."""
    if method == "ascii":
        replacements = _tabulate_replacements(strip_accents_ascii)
        return _replace_matches(documents, r"[^\x00-\x7f]", r"[\x00-\x7f]+", replacements)
    return _replace_characters(documents, _tabulate_replacements(strip_accents_unicode))


def _apply_string_normalizer(documents: Value) -> Value:
    # Only the C locale exists on every system. It converts ASCII letters.
    return documents.apply(
        "StringNormalizer", case_change_action="LOWER", is_case_sensitive=1, locale="C"
    )


def _convert_to_lowercase_by_table(documents: Value) -> Value:
    documents = _mark_final_sigmas(apply_to_non_empty_batch(documents, _apply_string_normalizer))
    marked_sigma = _CAPITAL_SIGMA + _FINAL_SIGMA_MARKER
    replacements = {marked_sigma: _FINAL_SIGMA, **_tabulate_replacements(str.lower)}
    return _replace_characters(documents, replacements)


def _mark_final_sigmas(documents: Value) -> Value:
    cased, ignorable = _format_case_classes()
    other = f"[^{_CAPITAL_SIGMA}]"

    def append_markers(segments: Value) -> Value:
        is_final = match_strings(segments, f"(?s).*{cased}{ignorable}*{_CAPITAL_SIGMA}")
        return is_final.where(concatenate_strings(segments, _FINAL_SIGMA_MARKER), segments)

    # A segment extends to the end of the next word that contains a capital sigma.
    segment_pattern = f"{other}*{_CAPITAL_SIGMA}(?:{ignorable}*{cased})*|{other}+"
    return rewrite_tokens(documents, segment_pattern, append_markers)


def _replace_characters(documents: Value, replacements: Mapping[str, str]) -> Value:
    """Replace the keys of `replacements`. A longer key must start with a key of one character."""
    characters = CharacterSet.from_characters(key[0] for key in replacements)
    longer_keys = [key for key in replacements if len(key) > 1]
    replaced_pattern = "|".join([*longer_keys, characters.format_class()])
    kept_pattern = f"{characters.format_class(is_negated=True)}+"
    return _replace_matches(documents, replaced_pattern, kept_pattern, replacements)


def _replace_matches(
    documents: Value, replaced_pattern: str, kept_pattern: str, replacements: Mapping[str, str]
) -> Value:
    """Replace each match of `replaced_pattern`, or delete it if `replacements` lacks it."""
    keys = [key for key, replacement in replacements.items() if replacement]

    def replace_segments(segments: Value) -> Value:
        replaced_segments = segments.apply(
            "ai.onnx.ml.LabelEncoder",
            keys_strings=keys,
            values_strings=[replacements[key] for key in keys],
            default_string="",
        )
        return match_strings(segments, replaced_pattern).where(replaced_segments, segments)

    return rewrite_tokens(documents, f"{replaced_pattern}|{kept_pattern}", replace_segments)


@cache
def _tabulate_replacements(function: Callable[[str], str]) -> dict[str, str]:
    """Return the result of `function` for each non-ASCII character that it changes."""
    return {
        character: replacement
        for character in _iterate_mapped_characters()
        if not character.isascii() and (replacement := function(character)) != character
    }


@cache
def _format_case_classes() -> tuple[str, str]:
    """Return the classes of the cased and of the case-ignorable characters.

    Python does not expose these properties, but they decide how it converts a preceding sigma.
    """
    cased_characters: list[str] = []
    ignorable_characters: list[str] = []
    for character in _iterate_mapped_characters():
        if f"a{_CAPITAL_SIGMA}{character}a".lower()[1] == _FINAL_SIGMA:
            continue
        is_ignorable = f"a{_CAPITAL_SIGMA}{character}".lower()[1] == _FINAL_SIGMA
        (ignorable_characters if is_ignorable else cased_characters).append(character)
    return (
        CharacterSet.from_characters(cased_characters).format_class(),
        CharacterSet.from_characters(ignorable_characters).format_class(),
    )


def _iterate_mapped_characters() -> Iterator[str]:
    return map(chr, chain(*_MAPPED_RANGES))
