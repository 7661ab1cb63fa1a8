"""A call of NumPy or pandas whose arguments include tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


class RowCount:
    """The first element of a traced array's `shape`. It is valid only as a size in a reshaping."""


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def list_tables(self) -> list[Table]:
        tables: list[Table] = []
        replace_nested((self.arguments, self.keywords), Table, tables.append)
        return tables

    def evaluate(self, get_rows: Callable[[Table], Any]) -> Any:
        """Return the result of the call with `get_rows(table)` in place of each table."""
        arguments, keywords = replace_nested((self.arguments, self.keywords), Table, get_rows)
        arguments = replace_nested(arguments, RowCount, lambda _: self._count_rows(get_rows))
        return self.function(*arguments, **keywords)

    def _count_rows(self, get_rows: Callable[[Table], Any]) -> int:
        tables = self.list_tables()
        if not tables:
            raise UnsupportedModel("the function uses the number of rows")
        return int(get_rows(tables[0]).shape[0])


def replace_nested(item: Any, item_class: type, replace: Callable[[Any], Any]) -> Any:
    """Apply `replace` to each instance of `item_class` in nested lists, tuples and dicts."""
    if type(item) is item_class:
        return replace(item)
    if type(item) in (list, tuple):
        return type(item)(replace_nested(element, item_class, replace) for element in item)
    if type(item) is dict:
        return {key: replace_nested(value, item_class, replace) for key, value in item.items()}
    return item
