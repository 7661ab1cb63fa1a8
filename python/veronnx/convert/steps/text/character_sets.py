r"""Sets of characters by Python's Unicode tables.

Runtimes disagree on classes such as `\w`, so a model lists the ranges of each class explicitly.
"""

from __future__ import annotations

import re
import sys
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

_SURROGATES = range(0xD800, 0xE000)


@dataclass(frozen=True)
class CharacterSet:
    #: The code points at which a range starts or ends, in increasing order. Ends are exclusive.
    boundaries: tuple[int, ...]

    @classmethod
    def from_characters(cls, characters: Iterable[str]) -> CharacterSet:
        code_points = set(map(ord, characters))
        successors = {code_point + 1 for code_point in code_points}
        return cls(tuple(sorted(code_points ^ successors)))

    @classmethod
    def from_run_pattern(cls, pattern: re.Pattern[str]) -> CharacterSet:
        """Return the class of which `pattern` matches a run, such as `[a-z]` for `[a-z]+`."""
        runs = pattern.findall(_build_all_characters())
        return cls(tuple(bound for run in runs for bound in (ord(run[0]), ord(run[-1]) + 1)))

    def __contains__(self, code_point: int) -> bool:
        return bisect_right(self.boundaries, code_point) % 2 == 1

    def is_subset_of(self, other: CharacterSet) -> bool:
        candidates = self.boundaries + other.boundaries
        return all(code_point in other for code_point in candidates if code_point in self)

    def format_class(self, *, is_negated: bool = False) -> str:
        """Return a class that means the same to Python, RE2 and Rust's `regex`."""
        ranges = zip(self.boundaries[::2], self.boundaries[1::2], strict=True)
        members = "".join(_format_range(start, end - 1) for start, end in ranges)
        return f"[^{members}]" if is_negated else f"[{members}]"


@cache
def find_class_members(character_class: str) -> CharacterSet:
    """Return the characters that `character_class` matches in Python."""
    return CharacterSet.from_run_pattern(re.compile(f"{character_class}+"))


@cache
def _build_all_characters() -> str:
    """Return all characters that UTF-8 can encode, in order."""
    code_points = np.arange(sys.maxunicode + 1, dtype="<u4")
    return np.delete(code_points, _SURROGATES).tobytes().decode("utf-32-le")


def _format_range(first: int, last: int) -> str:
    if first == last:
        return _format_character(first)
    return f"{_format_character(first)}-{_format_character(last)}"


def _format_character(code_point: int) -> str:
    character = chr(code_point)
    needs_escape = character.isascii() and not character.isalnum()
    return rf"\x{code_point:02x}" if needs_escape else character
