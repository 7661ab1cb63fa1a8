"""FunctionTransformer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array

from veronnx.convert.dispatch import register_transformer
from veronnx.convert.steps.preprocessing.tracing.tracer import trace_function
from veronnx.convert.table import Block, Table


@register_transformer(FunctionTransformer)
def convert_function_transformer(transformer: FunctionTransformer, table: Table) -> Sequence[Block]:
    return _convert_call(transformer, table, transformer.func, transformer.kw_args)


def invert_function_transformer(transformer: FunctionTransformer, table: Table) -> Sequence[Block]:
    return _convert_call(transformer, table, transformer.inverse_func, transformer.inv_kw_args)


def _convert_call(
    transformer: FunctionTransformer,
    table: Table,
    function: Callable[..., Any] | None,
    keywords: dict[str, Any] | None,
) -> Sequence[Block]:
    if transformer.validate:
        sample = check_array(table.sample, accept_sparse=transformer.accept_sparse)
        table = Table.from_blocks(table.blocks, sample)
    if function is None:
        return table.blocks
    return trace_function(function, table, keywords or {}).blocks
