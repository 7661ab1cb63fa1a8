"""Traces any call that only selects, reorders, renames or stacks columns."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from veronnx.convert.steps.preprocessing.tracing.call import Call
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel

#: The number of rows in which each element is a distinct integer id.
_ID_ROW_COUNT = 3


def rearrange_columns(call: Call, result_sample: Any) -> list[Block]:
    """Return the columns that `call` copies, found by running it on the ids of the elements."""
    tables = call.list_tables()
    offsets = accumulate((table.width for table in tables), initial=0)
    offsets_by_table = dict(zip(map(id, tables), offsets, strict=False))
    result = call.evaluate(lambda table: _create_ids(table, offsets_by_table[id(table)]))

    ids = np.asarray(result)
    ids = ids[:, np.newaxis] if ids.ndim == 1 else ids
    has_all_rows = np.shape(result_sample)[:1] == tables[0].sample.shape[:1]
    if not has_all_rows or ids.ndim != 2 or len(ids) != _ID_ROW_COUNT:
        raise UnsupportedModel("the function selects or mixes rows")
    column_ids = ids[0].astype(np.int64) // _ID_ROW_COUNT
    if not np.array_equal(ids, _compute_ids(column_ids)):
        raise UnsupportedModel("the function reorders rows, or stacks columns with constants")

    all_columns = Table([block for table in tables for block in table.blocks], None)
    return all_columns.select_blocks(column_ids.tolist())


def _compute_ids(column_ids: np.ndarray) -> np.ndarray:
    ids: np.ndarray = np.arange(_ID_ROW_COUNT)[:, np.newaxis] + column_ids * _ID_ROW_COUNT
    return ids


def _create_ids(table: Table, first_column_id: int) -> Any:
    """Return the ids of the elements of `table`, in the container type of its sample."""
    ids = _compute_ids(first_column_id + np.arange(table.width))
    if isinstance(table.sample, pd.DataFrame):
        return pd.DataFrame(ids, columns=table.sample.columns)
    if isinstance(table.sample, pd.Series):
        return pd.Series(ids[:, 0], name=table.sample.name)
    return ids if table.sample.ndim == 2 else ids[:, 0]
