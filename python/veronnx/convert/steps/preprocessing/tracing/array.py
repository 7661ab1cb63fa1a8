"""The symbolic argument of a traced function."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

from veronnx.convert.steps.preprocessing.tracing.call import Call, RowCount, replace_nested
from veronnx.convert.steps.preprocessing.tracing.operations import (
    FUNCTION_OPERATIONS,
    METHOD_OPERATIONS,
    Operation,
    map_ufunc,
    select_elements,
)
from veronnx.convert.steps.preprocessing.tracing.rearrangement import rearrange_columns
from veronnx.convert.table import Block, Table, count_columns, list_column_dtypes
from veronnx.errors import UnsupportedModel

#: Returns the columns of the result of a call, given that result for the sample rows.
CallConverter = Callable[[Call, Any], list[Block]]

_REARRANGING_FUNCTIONS = {
    *(np.column_stack, np.concatenate, np.hstack, np.stack),
    *(np.copy, np.expand_dims, np.ravel, np.reshape, np.squeeze),
}
_REARRANGING_METHODS = {
    *("add_prefix", "add_suffix", "copy", "drop", "filter", "rename"),
    *("flatten", "ravel", "reshape", "squeeze", "to_frame", "to_numpy"),
}

#: The attributes that depend on neither the values nor the number of rows.
_STATIC_ATTRIBUTES = {"columns", "dtype", "dtypes", "name", "ndim"}

#: The operations that are valid for sparse rows, besides the ufuncs of one operand.
_SPARSE_METHODS = {"astype", "toarray", "todense"}


class TracedArray(NDArrayOperatorsMixin):
    """Stands for an array, a sparse matrix, a DataFrame or a Series, like `table.sample`."""

    # Makes `series * traced` call `__rmul__`.
    __pandas_priority__ = 10_000

    def __init__(self, table: Table) -> None:
        self.table = table

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Make `isinstance` select the same branch of the function as for real rows."""
        return type(self.table.sample)

    @property
    def shape(self) -> tuple[Any, ...]:
        return (RowCount(), *self.table.sample.shape[1:])

    def assign(self, **columns: Any) -> Any:
        result = self.copy()
        for name, column in columns.items():
            result[name] = column(result) if callable(column) else column
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        (target,) = keywords.pop("out", [None])
        is_in_place = target is operands[0]
        if method != "__call__" or keywords or not (target is None or is_in_place):
            raise UnsupportedModel(f"only a plain call of the ufunc {ufunc.__name__} is supported")
        if self.table.is_sparse and ufunc.nin > 1:
            raise UnsupportedModel(f"the ufunc {ufunc.__name__} is not supported for sparse rows")

        operation = FUNCTION_OPERATIONS.get(ufunc, partial(map_ufunc, ufunc))
        result = _trace_operation(ufunc, operation, *operands)
        if not is_in_place:
            return result
        if isinstance(target.table.sample, np.ndarray):
            result = result.astype(target.dtype)
        target.table = result.table
        return target

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        if function in _REARRANGING_FUNCTIONS and not self.table.is_sparse:
            return trace_call(function, rearrange_columns, arguments, keywords)
        if function in FUNCTION_OPERATIONS and not self.table.is_sparse:
            operation = FUNCTION_OPERATIONS[function]
            return _trace_operation(function, operation, *arguments, **keywords)
        raise UnsupportedModel(f"numpy.{function.__name__} is not supported")

    def __getattr__(self, name: str) -> Any:
        sample = self.table.sample
        if name.startswith("_") or not hasattr(sample, name):
            raise AttributeError(name)
        if name in _STATIC_ATTRIBUTES:
            return getattr(sample, name)
        if name in ("iloc", "loc"):
            return _Indexer(self, name)
        is_column = name in getattr(sample, "columns", ()) and not hasattr(type(sample), name)
        if name == "values" or is_column:
            return trace_call(getattr, rearrange_columns, (self, name), {})
        return partial(self._call_method, name, self._find_method_converter(name))

    def __setattr__(self, name: str, item: Any) -> None:
        if name != "table":
            item = trace_call(_assign_attribute, rearrange_columns, (self, name, item), {}).table
        vars(self)["table"] = item

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(self.table.sample, pd.DataFrame) or isinstance(key, slice | TracedArray):
            _check_all_rows(key)
        return trace_call(operator.getitem, rearrange_columns, (self, key), {})

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, TracedArray):
            if not np.isscalar(item):
                raise UnsupportedModel("only a scalar can be assigned to masked elements")
            result = _trace_operation(_assign_item, _assign_masked, self, key, item)
        else:
            if not isinstance(self.table.sample, pd.DataFrame):
                _check_all_rows(key)
            result = trace_call(_assign_item, rearrange_columns, (self, key, item), {})
        self.table = result.table

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedModel("the function passes its argument to code that cannot be traced")

    def __bool__(self) -> NoReturn:
        raise UnsupportedModel("the function branches on the values of its argument")

    def __len__(self) -> NoReturn:
        raise UnsupportedModel("the function uses the number of rows")

    def __iter__(self) -> Any:
        if not isinstance(self.table.sample, pd.DataFrame):
            raise UnsupportedModel("the function iterates over rows")
        return iter(self.table.sample)

    def _find_method_converter(self, name: str) -> CallConverter:
        if not self.table.is_sparse or name in _SPARSE_METHODS:
            if name in _REARRANGING_METHODS:
                return rearrange_columns
            if name in METHOD_OPERATIONS:
                return partial(_convert_operation, METHOD_OPERATIONS[name])
        raise UnsupportedModel(f"{type(self.table.sample).__name__}.{name} is not supported")

    def _call_method(
        self, name: str, converter: CallConverter, /, *arguments: Any, **keywords: Any
    ) -> Any:
        def call_method(rows: Any, /, *arguments: Any, **keywords: Any) -> Any:
            return getattr(rows, name)(*arguments, **keywords)

        if "na_value" in keywords:
            raise UnsupportedModel(f"the parameter na_value of {name} is not supported")
        is_in_place = keywords.pop("inplace", False)
        result = trace_call(call_method, converter, (self, *arguments), keywords)
        if not is_in_place:
            return result
        self.table = result.table
        return None


class _Indexer:
    """The `loc` or `iloc` of a `TracedArray`."""

    def __init__(self, array: TracedArray, name: str) -> None:
        self._array = array
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        _check_all_rows(key)
        return trace_call(
            lambda rows: getattr(rows, self._name)[key], rearrange_columns, (self._array,), {}
        )


def trace_call(
    function: Callable[..., Any], converter: CallConverter, arguments: Any, keywords: Any
) -> Any:
    """Return `function(*arguments, **keywords)`, as a `TracedArray` if an argument holds one."""
    call = Call(function, *replace_nested((arguments, keywords), TracedArray, _get_table))
    sample = call.evaluate(lambda table: copy.deepcopy(table.sample))
    if not call.list_tables():
        return sample
    blocks = converter(call, sample)
    _check_result_types(blocks, sample)
    return TracedArray(Table.from_blocks(blocks, sample))


def _get_table(array: TracedArray) -> Table:
    return array.table


def _trace_operation(
    function: Callable[..., Any], operation: Operation, /, *arguments: Any, **keywords: Any
) -> Any:
    return trace_call(function, partial(_convert_operation, operation), arguments, keywords)


def _convert_operation(operation: Operation, call: Call, _: Any) -> list[Block]:
    return operation(*call.arguments, **call.keywords)


def _assign_attribute(rows: Any, name: str, item: Any) -> Any:
    setattr(rows, name, item)
    return rows


def _assign_item(rows: Any, key: Any, item: Any) -> Any:
    rows[key] = item
    return rows


def _assign_masked(table: Table, mask: Table, item: Any) -> list[Block]:
    return select_elements(mask, item, table)


def _check_all_rows(key: Any) -> None:
    row_key = key[0] if isinstance(key, tuple) else key
    if row_key is not Ellipsis and not (isinstance(row_key, slice) and row_key == slice(None)):
        raise UnsupportedModel("the function selects rows: the first index must be `:`")


def _check_result_types(blocks: list[Block], sample: Any) -> None:
    """Refuse a result whose type in pandas depends on the values of the rows."""
    value_dtypes = [block.value.dtype for block in blocks for _ in range(block.width)]
    if len(value_dtypes) != count_columns(sample):
        raise UnsupportedModel(f"the function computes an array of shape {np.shape(sample)}")
    for value_dtype, dtype in zip(value_dtypes, list_column_dtypes(sample), strict=True):
        if isinstance(dtype, pd.BooleanDtype) and value_dtype == np.bool_:
            raise UnsupportedModel("the function compares a nullable column: convert it to float")
        if isinstance(dtype, np.dtype) and dtype.kind in "biu" and value_dtype.kind == "f":
            raise UnsupportedModel(
                "the function gives integers that may be floats for other rows: "
                "convert the column with astype first"
            )
