"""Unwraps Python's table and column types for the native module, which binds and converts them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from veronnx.errors import InvalidInput

#: Values, the indices of their columns, and whether they are a matrix with one row per column.
Block = tuple[Any, list[int], bool]

#: The column names if there are any, the number of rows, and the columns.
SplitTable = tuple[list[str] | None, int, list[Block]]

#: The values, their null mask, the categories that they index, and the name of an opaque type.
ExportedColumn = tuple[Any, np.ndarray | None, Any, str | None]

_STANDARD_FLOAT_TYPES = (np.float16, np.float32, np.float64)


def is_data_frame(value: Any) -> bool:
    """Return whether `value` has the interface of a pandas DataFrame."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def split_table(table: Any) -> SplitTable | None:
    """Return the columns of `table`, or None if it must be read as an Arrow stream."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(table, pandas.DataFrame):
        return _split_data_frame(table)
    if isinstance(table, Mapping):
        return _split_mapping(table)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return _split_mapping({name: table[name] for name in table.dtype.names})
    if isinstance(table, list | tuple) and table:
        return _split_records(table)
    if _is_series(table):
        return None, len(table), [(table, [0], False)]
    if hasattr(table, "get_columns") and any(map(_is_nonstandard_polars_type, table.dtypes)):
        return _split_columns(table.columns, table.get_columns())
    if hasattr(table, "__arrow_c_stream__"):
        return None
    if is_data_frame(table):
        return _split_columns(list(table.columns), [column for _, column in table.items()])
    raise _create_unsupported_table_error(table)


def _create_unsupported_table_error(table: Any) -> InvalidInput:
    return InvalidInput(
        "expected a dict of inputs, or a table: a pandas, polars or pyarrow table, "
        f"a dict of columns or a list of records, not {type(table).__name__}"
    )


def _is_nonstandard_polars_type(dtype: Any) -> bool:
    """Return whether polars exports a column of `dtype` in a form that is not standard Arrow."""
    return type(dtype).__name__ in ("Null", "Object", "Int128", "UInt128")


def _is_series(value: Any) -> bool:
    is_array = hasattr(value, "to_numpy") and hasattr(value, "__len__")
    return is_array and not hasattr(value, "columns")


def _split_data_frame(frame: Any) -> SplitTable:
    labels = frame.columns
    # pandas builds an Arrow scalar for each label that it iterates over.
    names = list(map(str, np.asarray(labels, dtype=object).tolist()))
    # The public interface builds a Series per column, which costs more than a run on one row.
    blocks = getattr(getattr(frame, "_mgr", None), "blocks", None)
    if blocks is None:
        return _split_columns(names, [column for _, column in frame.items()])
    column_blocks = [
        (block.values, block.mgr_locs.as_array.tolist(), block.values.ndim == 2) for block in blocks
    ]
    return names, len(frame.index), column_blocks


def _split_mapping(mapping: Mapping[Any, Any]) -> SplitTable:
    values = list(mapping.values())
    ranks = [find_column_rank(value) for value in values]
    if 0 in ranks:
        return _split_records([mapping])
    indexes = [value.index for value in values if hasattr(value, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise InvalidInput("the columns are Series with different indexes: pass a DataFrame")
    return _split_columns(list(mapping), values)


def _split_records(records: Sequence[Any]) -> SplitTable:
    rows = [record._asdict() if hasattr(record, "_asdict") else record for record in records]
    if not all(isinstance(row, Mapping) for row in rows):
        raise _create_unsupported_table_error(records)
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return _split_columns(keys, [[row.get(key) for row in rows] for key in keys])


def _split_columns(keys: Sequence[Any], columns: Sequence[Any]) -> SplitTable:
    blocks = [(column, [index], False) for index, column in enumerate(columns)]
    return list(map(str, keys)), len(columns[0]) if columns else 0, blocks


def find_column_rank(value: Any) -> int | None:
    """Return 0 for a scalar, 1 for a sequence of scalars, and None for anything else."""
    if isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "toarray"):
        return None
    if isinstance(value, np.ndarray):
        return value.ndim if value.ndim <= 1 else None
    if isinstance(value, str | bytes) or not hasattr(value, "__len__"):
        return 0
    is_nested = isinstance(value, list | tuple) and value and hasattr(value[0], "__len__")
    return None if is_nested and not isinstance(value[0], str | bytes) else 1


def export_column(column: Any) -> ExportedColumn:
    """Unwrap `column` to a list, a NumPy array or an object that has `__arrow_c_array__`."""
    if hasattr(column, "dtype") and type(column).__module__.startswith("pandas"):
        return _export_pandas_array(getattr(column, "array", column))
    if hasattr(column, "__arrow_c_array__"):
        return column, None, None, None
    if hasattr(column, "chunks"):
        return _merge_chunks(column), None, None, None
    if hasattr(column, "__arrow_c_stream__") and hasattr(column, "to_frame"):
        is_nonstandard = _is_nonstandard_polars_type(column.dtype)
        return column.to_list() if is_nonstandard else column.to_frame(), None, None, None
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "fiubOU":
        return column.tolist(), None, None, None
    if hasattr(column, "__array__"):
        return _export_numpy_array(np.asarray(column))
    return list(column), None, None, None


def _merge_chunks(chunked_array: Any) -> Any:
    if chunked_array.num_chunks == 1:
        return chunked_array.chunk(0)
    return chunked_array.combine_chunks()


def _export_pandas_array(array: Any) -> ExportedColumn:
    pandas = sys.modules["pandas"]
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _merge_chunks(array.__arrow_array__()), None, None, None
    if isinstance(array, pandas.Categorical):
        codes = array.codes.astype(np.int32)
        return codes, codes < 0, array.categories, None
    dtype = array.dtype
    if dtype.kind in "mM" or isinstance(dtype, pandas.PeriodDtype | pandas.IntervalDtype):
        return np.asarray(array.astype(str), dtype=object), array.isna(), None, str(dtype)
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return values, array.isna(), None, None
    return _export_numpy_array(np.asarray(array))


def _export_numpy_array(array: np.ndarray) -> ExportedColumn:
    array = np.atleast_1d(array)
    if array.dtype.kind in "mMc":
        return array.astype(str), None, None, str(array.dtype)
    # Arrow has no extended-precision floats, and none of the types of ml_dtypes.
    is_nonstandard_float = array.dtype.kind == "f" and array.dtype.type not in _STANDARD_FLOAT_TYPES
    if array.dtype.kind == "V" or is_nonstandard_float:
        return array.astype(np.float64), None, None, None
    return array, None, None, None


def convert_to_builtin(item: Any) -> Any:
    """Convert `item` to the equivalent built-in type, or return it unchanged if there is none."""
    if isinstance(item, np.generic) and item.dtype.kind in "fiub":
        return float(item) if item.dtype.kind == "f" else item.item()
    if isinstance(item, Decimal):
        return None if item.is_nan() else format(item, "f")
    pandas = sys.modules.get("pandas")
    return None if pandas is not None and (item is pandas.NA or item is pandas.NaT) else item
