"""Calls a function with a `TracedArray`."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from veronnx.convert.steps.preprocessing.tracing.array import TracedArray, trace_call
from veronnx.convert.steps.preprocessing.tracing.rearrangement import rearrange_columns
from veronnx.convert.table import Table
from veronnx.errors import UnsupportedModel


def trace_function(function: Callable[..., Any], table: Table, keywords: dict[str, Any]) -> Table:
    """Add the nodes of `function(rows, **keywords)` to the graph of `table`."""
    try:
        result = _intercept_constructors(function)(TracedArray(table), **keywords)
    except UnsupportedModel:
        raise
    except Exception as error:  # The user's function may raise any exception type.
        raise UnsupportedModel(f"the function cannot be traced: {error!r}") from error
    if not isinstance(result, TracedArray):
        raise UnsupportedModel("the function does not return an array derived from its argument")
    return result.table


class _ModuleProxy:
    """A module in which some attributes are replaced."""

    def __init__(self, module: Any, **replacements: Any) -> None:
        self._module = module
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class _ColumnStacker:
    """Replaces `numpy.c_`."""

    def __getitem__(self, arrays: Any) -> Any:
        return trace_call(lambda *items: np.c_[items], rearrange_columns, arrays, {})


def _intercept_constructors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of `function` in which constructors such as `np.asarray` can be traced.

    Unlike other functions of NumPy, they offer their arguments no way to override them.
    """
    if not isinstance(function, FunctionType):
        return function
    proxies = {
        id(np): _ModuleProxy(
            np,
            array=_wrap_constructor(np.array),
            asarray=_wrap_constructor(np.asarray),
            c_=_ColumnStacker(),
        ),
        id(pd): _ModuleProxy(pd, concat=_wrap_constructor(pd.concat)),
    }
    namespace = {name: proxies.get(id(item), item) for name, item in function.__globals__.items()}
    copy = FunctionType(
        function.__code__, namespace, argdefs=function.__defaults__, closure=function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _wrap_constructor(constructor: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **keywords: trace_call(
        constructor, rearrange_columns, arguments, keywords
    )
