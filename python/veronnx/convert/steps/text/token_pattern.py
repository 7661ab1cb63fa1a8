r"""Translates a `token_pattern` to a tokenizer that needs no `\b`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from veronnx.convert.steps.text.character_sets import CharacterSet, find_class_members
from veronnx.convert.steps.text.match_order import is_first_match_longest
from veronnx.convert.steps.text.pattern_syntax import (
    Alternation,
    Expression,
    Repetition,
    WordBoundary,
    can_match_empty,
    format_expression,
    iterate_character_sets,
    parse_pattern,
)
from veronnx.errors import UnsupportedModel

_BOUNDARY = (WordBoundary(),)


@dataclass(frozen=True)
class TokenPattern:
    """The tokens are the matches of `pattern`, except those that fail the other conditions."""

    pattern: str
    min_length: int = 1
    #: If it is set, a pattern that the whole token must match.
    filter_pattern: str | None = None
    can_contain_space: bool = False


@lru_cache
def translate_token_pattern(pattern: str) -> TokenPattern:
    try:
        return _translate_expression(parse_pattern(pattern))
    except UnsupportedModel as error:
        raise UnsupportedModel(f"token_pattern={pattern!r} is not supported: {error}") from None


def _translate_expression(expression: Expression) -> TokenPattern:
    if can_match_empty(expression):
        raise UnsupportedModel("it matches the empty string")

    simplified = _remove_redundant_boundaries(expression)
    character_sets = list(iterate_character_sets(expression))
    can_contain_space = any(ord(" ") in characters for characters in character_sets)
    if min_length := _measure_run(simplified, character_sets[0]):
        # veronnx has a fast path for this form.
        run_pattern = f"{character_sets[0].format_class()}+"
        return TokenPattern(run_pattern, min_length, can_contain_space=can_contain_space)

    word_characters = find_class_members(r"\w")
    is_enclosed = expression[:1] == expression[-1:] == _BOUNDARY
    if is_enclosed and all(item.is_subset_of(word_characters) for item in character_sets):
        # Only a whole word can match.
        filter_pattern = format_expression(expression[1:-1])
        return TokenPattern(f"{word_characters.format_class()}+", filter_pattern=filter_pattern)

    pattern = format_expression(simplified)
    if not is_first_match_longest(simplified):
        raise UnsupportedModel("its first match may not be the longest, which onnxruntime selects")
    return TokenPattern(pattern, can_contain_space=can_contain_space)


def _remove_redundant_boundaries(expression: Expression) -> Expression:
    r"""Remove `\b` next to a run of word characters, provided that no token ends within a word.

    A search then reaches each word at its start, and a greedy run consumes the rest of it.
    """
    branches: tuple[Expression, ...] = (expression,)
    if len(expression) == 1 and isinstance(expression[0], Alternation):
        branches = expression[0].branches
    word_characters = find_class_members(r"\w")

    simplified_branches = []
    for branch in branches:
        if branch[-1:] == _BOUNDARY and _ends_with_word_run(branch[:-1]):
            branch = branch[:-1]
        if not _ends_with_word_run(branch) and not _ends_with_non_word_character(branch):
            return expression
        prefixes = (branch[1:end] for end in range(2, len(branch) + 1))
        if branch[:1] == _BOUNDARY and any(_measure_run(run, word_characters) for run in prefixes):
            branch = branch[1:]
        simplified_branches.append(branch)
    if len(simplified_branches) == 1:
        return simplified_branches[0]
    return (Alternation(tuple(simplified_branches)),)


def _ends_with_word_run(expression: Expression) -> bool:
    r"""Return whether every match ends with a greedy, non-empty run of `\w`."""
    word_characters = find_class_members(r"\w")
    if any(_measure_run(expression[start:], word_characters) for start in range(len(expression))):
        return True
    last = expression[-1] if expression else None
    if not isinstance(last, Repetition) or not _ends_with_word_run(last.body):
        return False
    return last.min_count > 0 or _ends_with_word_run(expression[:-1])


def _ends_with_non_word_character(expression: Expression) -> bool:
    last = expression[-1] if expression else None
    if isinstance(last, Repetition):
        return last.min_count > 0 and _ends_with_non_word_character(last.body)
    return isinstance(last, CharacterSet) and last.is_subset_of(find_class_members(r"\W"))


def _measure_run(expression: Expression, characters: CharacterSet) -> int | None:
    """Return n if `expression` is equivalent to `characters{n,}`, and otherwise None."""
    min_length = 0
    is_unbounded = False
    for element in expression:
        if element == characters:
            min_length += 1
        elif (
            isinstance(element, Repetition) and element.body == (characters,) and element.is_greedy
        ):
            min_length += element.min_count
            is_unbounded |= element.max_count is None
        else:
            return None
    return min_length if is_unbounded else None
