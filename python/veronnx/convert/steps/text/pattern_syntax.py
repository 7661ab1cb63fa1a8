"""The subset of Python's regular expressions that a `token_pattern` may use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from veronnx.convert.steps.text.character_sets import CharacterSet
from veronnx.errors import UnsupportedModel


@dataclass(frozen=True)
class Repetition:
    body: Expression
    min_count: int
    #: None if there is no limit.
    max_count: int | None
    is_greedy: bool


@dataclass(frozen=True)
class Alternation:
    branches: tuple[Expression, ...]


@dataclass(frozen=True)
class WordBoundary:
    r"""The assertion `\b`."""


Element = CharacterSet | Repetition | Alternation | WordBoundary

#: Elements that match one after another.
Expression = tuple[Element, ...]


def parse_pattern(pattern: str) -> Expression:
    """Parse `pattern`, or raise `UnsupportedModel` unless `findall` returns its whole matches."""
    tree = _parser.parse(pattern)
    nodes = [(opcode, argument) for opcode, argument in tree if opcode is not _parser.AT]
    is_one_group = len(nodes) == 1 and nodes[0][0] is _parser.SUBPATTERN and nodes[0][1][0] == 1
    if re.compile(pattern).groups and not is_one_group:
        raise UnsupportedModel("its capturing group is only a part of the match")
    return _convert_nodes(tree, tree.state)


def format_expression(expression: Expression) -> str:
    """Return a pattern that means the same to Python, RE2 and Rust's `regex`."""
    return "".join(map(_format_element, expression))


def iterate_character_sets(expression: Expression) -> Iterator[CharacterSet]:
    for element in expression:
        if isinstance(element, CharacterSet):
            yield element
        elif isinstance(element, Repetition):
            yield from iterate_character_sets(element.body)
        elif isinstance(element, Alternation):
            for branch in element.branches:
                yield from iterate_character_sets(branch)


def can_match_empty(expression: Expression) -> bool:
    for element in expression:
        if isinstance(element, Repetition):
            is_optional = element.min_count == 0 or can_match_empty(element.body)
        elif isinstance(element, Alternation):
            is_optional = any(map(can_match_empty, element.branches))
        else:
            is_optional = isinstance(element, WordBoundary)
        if not is_optional:
            return False
    return True


def _convert_nodes(nodes: Any, state: Any) -> Expression:
    """Convert `nodes` of Python's parse tree. `state` holds the flags of the pattern."""
    return tuple(element for node in nodes for element in _convert_node(node, state))


def _convert_node(node: Any, state: Any) -> Expression:
    opcode, argument = node
    if opcode in (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY):
        return (_find_matched_characters(node, state),)
    if opcode is _parser.BRANCH:
        return (Alternation(tuple(_convert_nodes(branch, state) for branch in argument[1])),)
    if opcode in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
        min_count, max_count, body_nodes = argument
        body = _convert_nodes(body_nodes, state)
        if can_match_empty(body):
            raise UnsupportedModel("it repeats an expression that matches the empty string")
        max_count = None if max_count is _parser.MAXREPEAT else max_count
        return (Repetition(body, min_count, max_count, opcode is _parser.MAX_REPEAT),)
    if opcode is _parser.SUBPATTERN:
        _, added_flags, removed_flags, body_nodes = argument
        if added_flags or removed_flags:
            raise UnsupportedModel("it sets flags for a group")
        return _convert_nodes(body_nodes, state)
    if argument is _parser.AT_BOUNDARY and not state.flags & re.ASCII:
        return (WordBoundary(),)
    raise UnsupportedModel(r"it has a backreference, or an assertion other than the Unicode \b")


def _find_matched_characters(node: Any, state: Any) -> CharacterSet:
    """Let Python match every character against `node`, so that it applies the flags itself."""
    repetition = (_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, _parser.SubPattern(state, [node])))
    ungrouped_state = _parser.State()
    ungrouped_state.flags = state.flags
    run_pattern = _compiler.compile(_parser.SubPattern(ungrouped_state, [repetition]))
    characters = CharacterSet.from_run_pattern(run_pattern)
    if not characters.boundaries:
        raise UnsupportedModel("it has a class that matches no character")
    return characters


def _format_element(element: Element) -> str:
    if isinstance(element, CharacterSet):
        return element.format_class()
    if isinstance(element, Alternation):
        return f"(?:{'|'.join(map(format_expression, element.branches))})"
    if isinstance(element, WordBoundary):
        raise UnsupportedModel(r"it needs \b, which onnxruntime supports only for ASCII")
    max_count = "" if element.max_count is None else element.max_count
    suffix = "" if element.is_greedy else "?"
    return f"(?:{format_expression(element.body)}){{{element.min_count},{max_count}}}{suffix}"
