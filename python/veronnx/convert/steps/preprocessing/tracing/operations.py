"""The traceable functions and methods that compute new values.

Each has the supported parameters of its counterpart in NumPy or pandas, with tables for arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from veronnx.convert.functions import fill_like
from veronnx.convert.graph import STRING, Value
from veronnx.convert.steps.preprocessing.missing_values import compute_missing_mask
from veronnx.convert.steps.preprocessing.tracing.broadcasting import is_pandas_table, map_elements
from veronnx.convert.steps.preprocessing.tracing.ufuncs import apply_ufunc
from veronnx.convert.table import Block, Table
from veronnx.errors import UnsupportedModel

Operation = Callable[..., list[Block]]


def map_ufunc(ufunc: np.ufunc, *operands: Any) -> list[Block]:
    if ufunc is np.invert:
        return map_elements(_invert_bits, *operands)
    return map_elements(partial(apply_ufunc, ufunc), *operands)


def select_elements(condition: Any, if_true: Any, if_false: Any) -> list[Block]:
    return map_elements(_select_values, condition, if_true, if_false)


def _cast_value(value: Value, dtype: np.dtype[Any]) -> Value:
    """Cast numbers like NumPy, whose result outside the range of an integer type is one value."""
    if value.dtype == STRING:
        raise UnsupportedModel("the function converts strings to numbers")
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return value.cast(dtype)
    integer_dtype = np.promote_types(dtype, np.int32) if dtype != np.uint64 else dtype
    with np.errstate(invalid="ignore"):
        invalid_result = np.array(np.nan).astype(integer_dtype)
    is_valid = value.apply("Abs") < np.iinfo(integer_dtype).max + 1.0
    return is_valid.where(value, invalid_result).cast(integer_dtype).cast(dtype)


def _invert_bits(value: Value) -> Value:
    return ~value if value.dtype == np.bool_ else apply_ufunc(np.subtract, -1, value)


def _select_values(condition: Any, if_true: Any, if_false: Any) -> Value:
    graph = next(item.graph for item in (condition, if_true, if_false) if isinstance(item, Value))
    choices = (if_true, if_false)
    is_string = [_is_string(item) for item in choices]
    if any(is_string) != all(is_string):
        raise UnsupportedModel("the function mixes strings and numbers in one column")

    dtype = kernel_dtype = STRING
    if not any(is_string):
        dtype = np.result_type(*(getattr(item, "dtype", item) for item in choices))
        # onnxruntime's Where lacks booleans and most integer types.
        kernel_dtype = dtype if dtype.kind == "f" else np.dtype(np.int64)
    mask = graph.as_value(condition, np.bool_).cast(np.bool_)
    values = [graph.as_value(item, kernel_dtype).cast(kernel_dtype) for item in choices]
    return mask.where(*values).cast(dtype)


def _clip_elements(table: Table, *bounds: Any, **named_bounds: Any) -> list[Block]:
    lower, upper = [*bounds, None, None][:2]
    for name, bound in named_bounds.items():
        if name in ("a_min", "lower", "min"):
            lower = bound
        elif name in ("a_max", "max", "upper"):
            upper = bound
        else:
            raise UnsupportedModel(f"the parameter {name} of clip is not supported")
    if is_pandas_table(table) and any(isinstance(bound, Table) for bound in (lower, upper)):
        raise UnsupportedModel("the bounds of a pandas clip must be constants")

    def clip(value: Value, lower: Any, upper: Any) -> Value:
        value = value if lower is None else apply_ufunc(np.maximum, value, lower)
        return value if upper is None else apply_ufunc(np.minimum, value, upper)

    return map_elements(clip, table, lower, upper)


def _round_elements(table: Table, decimals: int = 0) -> list[Block]:
    factor = 10.0 ** abs(decimals)

    def round_value(value: Value) -> Value:
        if value.dtype.kind != "f" and decimals >= 0:
            return value
        scale, unscale = (np.multiply, np.divide) if decimals >= 0 else (np.divide, np.multiply)
        rounded = apply_ufunc(scale, value, factor).apply("Round")
        return apply_ufunc(unscale, rounded, factor).cast(value.dtype)

    return map_elements(round_value, table)


def _convert_type(table: Table, dtype: Any, copy: bool = True) -> list[Block]:
    if isinstance(dtype, str) and dtype == "category":
        return list(table.blocks)
    target = pd.api.types.pandas_dtype(dtype)
    if target.kind in "biuf" and isinstance(target, np.dtype):
        return map_elements(lambda value: _cast_value(value, target), table)
    if target == STRING:
        return list(table.blocks)

    # pandas' string types keep missing values, which NumPy would convert to text.
    is_string_type = isinstance(pd.Series([1]).astype(dtype).dtype, pd.StringDtype)
    has_exact_text = all(block.value.dtype.kind in "iO" for block in table.blocks)
    if not (is_pandas_table(table) and is_string_type and has_exact_text):
        raise UnsupportedModel(f"astype({target}) is not supported for these columns")
    return map_elements(lambda value: value.cast(STRING), table)


def _find_missing(table: Table) -> list[Block]:
    return map_elements(lambda value: compute_missing_mask(value, np.nan), table)


def _find_present(table: Table) -> list[Block]:
    return [Block(~mask, width) for mask, width in _find_missing(table)]


def _fill_missing(table: Table, value: Any) -> list[Block]:
    def fill(column: Value, fill_value: Any) -> Value:
        if column.dtype.kind in "biu" or fill_value is None:
            return column
        return _select_values(compute_missing_mask(column, np.nan), fill_value, column)

    if not isinstance(value, Mapping):
        return map_elements(fill, table, value)
    return [
        Block(fill(table.get_column(index), value.get(name)), 1)
        for index, name in enumerate(table.sample.columns)
    ]


def _replace_non_finite(
    table: Table, copy: bool = True, nan: float = 0, posinf: Any = None, neginf: Any = None
) -> list[Block]:
    def replace(value: Value) -> Value:
        if value.dtype.kind != "f":
            return value
        limit = np.finfo(value.dtype).max
        result = value.apply("IsNaN").where(nan, value)
        result = value.apply("Equal", np.inf).where(limit if posinf is None else posinf, result)
        return value.apply("Equal", -np.inf).where(-limit if neginf is None else neginf, result)

    if not copy:
        raise UnsupportedModel("nan_to_num with copy=False is not supported")
    return map_elements(replace, table)


def _test_membership(table: Table, values: Iterable[Any]) -> list[Block]:
    members = list(values)
    if isinstance(values, Mapping | pd.Series | pd.DataFrame) or pd.isna(members).any():
        raise UnsupportedModel("isin supports only a list of strings or numbers")

    def test(value: Value) -> Value:
        matches = [
            apply_ufunc(np.equal, value, member)
            for member in members
            if isinstance(member, str) == (value.dtype == STRING)
        ]
        return reduce(Value.__or__, matches) if matches else fill_like(value, False)

    return map_elements(test, table)


def _multiply_matrices(table: Table, weights: Any) -> list[Block]:
    if table.sample.ndim != 2 or not isinstance(weights, np.ndarray | list):
        raise UnsupportedModel("a matrix product must be of the rows with a constant array")
    weights = np.reshape(weights, (table.width, -1))
    dtype = np.result_type(weights, *(block.value.dtype for block in table.blocks))
    return [Block(table.to_matrix(dtype) @ weights, weights.shape[1])]


def _reduce_rows(
    ufunc: np.ufunc, table: Table, axis: Any = None, *, keepdims: bool = False
) -> list[Block]:
    if table.sample.ndim != 2 or axis not in (1, -1, "columns"):
        raise UnsupportedModel("the function aggregates over rows: only axis=1 is supported")
    # pandas skips missing values.
    if is_pandas_table(table) and ufunc.identity is not None:
        table = Table(_fill_missing(table, ufunc.identity), table.sample)
    elif is_pandas_table(table):
        ufunc = np.fmax if ufunc is np.maximum else np.fmin

    dtype = np.result_type(*(block.value.dtype for block in table.blocks))
    matrix = table.to_matrix(dtype if dtype.kind == "f" else np.int64)
    columns = [matrix.take([index]) for index in range(table.width)]
    return [Block(reduce(partial(apply_ufunc, ufunc), columns), 1)]


def _average_rows(table: Table, axis: Any = None, *, keepdims: bool = False) -> list[Block]:
    ((sums, _),) = _reduce_rows(np.add, table, axis)
    if not is_pandas_table(table):
        return [Block(apply_ufunc(np.divide, sums, table.width), 1)]
    ((counts, _),) = _reduce_rows(np.add, Table(_find_present(table), table.sample), axis)
    return [Block(apply_ufunc(np.divide, sums, counts), 1)]


def _is_string(operand: Any) -> bool:
    return operand.dtype == STRING if isinstance(operand, Value) else isinstance(operand, str)


#: The operations that are both a function of NumPy and a method.
_SHARED_OPERATIONS: dict[str, Operation] = {
    "astype": _convert_type,
    "clip": _clip_elements,
    "dot": _multiply_matrices,
    "isin": _test_membership,
    "max": partial(_reduce_rows, np.maximum),
    "mean": _average_rows,
    "min": partial(_reduce_rows, np.minimum),
    "prod": partial(_reduce_rows, np.multiply),
    "round": _round_elements,
    "sum": partial(_reduce_rows, np.add),
}

FUNCTION_OPERATIONS: dict[Any, Operation] = {
    **{getattr(np, name): operation for name, operation in _SHARED_OPERATIONS.items()},
    np.around: _round_elements,
    np.matmul: _multiply_matrices,
    np.nan_to_num: _replace_non_finite,
    np.where: select_elements,
}

METHOD_OPERATIONS: dict[str, Operation] = {
    **_SHARED_OPERATIONS,
    "abs": partial(map_ufunc, np.absolute),
    "fillna": _fill_missing,
    "isna": _find_missing,
    "isnull": _find_missing,
    "mask": lambda table, cond, other=np.nan: select_elements(cond, other, table),
    "notna": _find_present,
    "notnull": _find_present,
    "toarray": lambda table: list(table.blocks),
    "todense": lambda table: list(table.blocks),
    "where": lambda table, cond, other=np.nan: select_elements(cond, table, other),
}
