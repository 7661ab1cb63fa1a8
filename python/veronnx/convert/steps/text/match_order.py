"""Decides whether a pattern matches the same text in Python and in onnxruntime.

Python returns the first match in the order of alternatives, and onnxruntime returns the longest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from veronnx.convert.steps.text.character_sets import CharacterSet
from veronnx.convert.steps.text.pattern_syntax import (
    Alternation,
    Expression,
    Repetition,
    iterate_character_sets,
)

#: What remains to be matched on each path through the pattern, in Python's order of preference.
_Paths = tuple[Expression, ...]

#: The path that has matched the whole pattern.
_COMPLETE_PATH: Expression = ()

#: Bounds the search, since the number of states can be exponential in the size of a pattern.
_MAX_STATE_COUNT = 2000


def is_first_match_longest(expression: Expression) -> bool:
    """Return whether the two rules provably agree. `expression` must have no `WordBoundary`.

    The search visits every pair of the paths that Python still considers and of all paths.
    """
    alphabet = _select_alphabet(expression)
    initial_paths = _expand_paths([expression])
    pending_states = [(initial_paths, frozenset(initial_paths))]
    visited_states = set(pending_states)
    while pending_states:
        preferred_paths, all_paths = pending_states.pop()
        if _COMPLETE_PATH in preferred_paths:
            preferred_paths = preferred_paths[: preferred_paths.index(_COMPLETE_PATH)]
        elif _COMPLETE_PATH in all_paths:
            return False

        for code_point in alphabet:
            state = (
                _advance_paths(preferred_paths, code_point),
                frozenset(_advance_paths(all_paths, code_point)),
            )
            if state not in visited_states:
                visited_states.add(state)
                pending_states.append(state)
        if len(visited_states) > _MAX_STATE_COUNT:
            return False
    return True


def _select_alphabet(expression: Expression) -> list[int]:
    """Return one code point of each group that no class of `expression` tells apart."""
    character_sets = set(iterate_character_sets(expression))
    representatives = {
        tuple(code_point in characters for characters in character_sets): code_point
        for character_set in character_sets
        for code_point in character_set.boundaries
    }
    return list(representatives.values())


def _advance_paths(paths: Iterable[Expression], code_point: int) -> _Paths:
    return _expand_paths(
        path[1:]
        for path in paths
        if path and isinstance(path[0], CharacterSet) and code_point in path[0]
    )


def _expand_paths(paths: Iterable[Expression]) -> _Paths:
    """Replace `paths` with equivalent ones that are complete or start with a `CharacterSet`."""
    return tuple(dict.fromkeys(expanded for path in paths for expanded in _expand_path(path)))


def _expand_path(path: Expression) -> Iterator[Expression]:
    first = path[0] if path else None
    if isinstance(first, Alternation):
        choices = list(first.branches)
    elif isinstance(first, Repetition):
        choices = _list_repetition_choices(first)
    else:
        yield path
        return
    for choice in choices:
        yield from _expand_path(choice + path[1:])


def _list_repetition_choices(repetition: Repetition) -> list[Expression]:
    if repetition.max_count == 0:
        return [()]
    remainder = replace(
        repetition,
        min_count=max(repetition.min_count - 1, 0),
        max_count=None if repetition.max_count is None else repetition.max_count - 1,
    )
    iteration = (*repetition.body, remainder)
    if repetition.min_count > 0:
        return [iteration]
    return [iteration, ()] if repetition.is_greedy else [(), iteration]
