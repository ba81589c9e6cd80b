"""Data with its weights, by the rules of xarray's `weighted`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.inputs import is_lazy
from mgreduce.api.inputs.lossless import filled
from mgreduce.api.weighted import weighted_stats
from mgreduce.api.weights import common_dtype
from mgreduce.operators.statistics import STATISTICS, Kind, Statistic
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Accessor, Dims, Labelled, method_for
from mgreduce.xarray.products import reduce_numbers

_OPTIONS = ("device", "strategy", "split_every")
_STATS = {"sum_of_weights": "weight", "sum_of_squares": "scatter"}


class Weighted(Accessor[Labelled]):
    """As xarray's weighted objects, from one of which it is made. Each result is rounded once."""

    def __init__(self, weighted: Any) -> None:
        self._labelled: Labelled = weighted.obj
        self._weights: xr.DataArray = gaps.with_numpy_dtypes(weighted.weights)

    def sum_of_weights(
        self, dim: Dims = None, *, keep_attrs: bool | None = None, **options: Any
    ) -> Labelled:
        """The sum of the weights of the values that are not missing, or NaN if it is zero."""
        return self._reduce(
            dim, skipna=True, keep_attrs=keep_attrs, _stat="sum_of_weights", **options
        )

    def _reduce(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        _stat: str = "mean",
        **options: Any,
    ) -> Labelled:
        options = base.checked(f"weighted().{_stat}", options, _OPTIONS)
        options |= {"stat": _STATS.get(_stat, _stat), "skipna": skipna, "keepdims": False}
        dims = base.named_dims(dim, self._labelled, self._weights)
        if isinstance(self._labelled, xr.DataArray):
            return self._of_one(self._labelled, dims, keep_attrs, options)
        dataset = gaps.with_numpy_dtypes(self._labelled)

        def reduced(array: xr.DataArray) -> xr.DataArray:
            own = [name for name in dims if name in (*array.dims, *self._weights.dims)]
            is_number = base.is_number(array.dtype)
            return self._of_one(array, own, keep_attrs, options) if is_number else array

        return base.without_unsuited(dataset, base.is_number, dims).map(reduced, keep_attrs)

    sum = method_for("sum", _reduce, "Σwx.")
    mean = method_for("mean", _reduce, "Σwx / Σw, or NaN if Σw is zero.")
    sum_of_squares = method_for("sum_of_squares", _reduce, "Σw(x - mean)².")
    var = method_for("var", _reduce, "Σw(x - mean)² / Σw, or NaN if Σw is zero.")
    std = method_for("std", _reduce, "The square root of the exact variance.")

    def _of_one(
        self,
        array: xr.DataArray,
        dims: list[Hashable],
        keep_attrs: bool | None,
        options: dict[str, Any],
    ) -> xr.DataArray:
        array, weights = operands.at_shared_labels(array, self._weights)
        return reduce_numbers(array, _values, dims, keep_attrs, weights, **options)


def _values(
    data: Any, weights: Any, axes: tuple[int, ...], stat: str, skipna: bool | None, **how: Any
) -> Any:
    record = STATISTICS[stat]
    dtype = _dtype(record, common_dtype(data), common_dtype(weights), skipna)
    how["skipna"] = skipna = skipna is None or skipna
    stats = [stat, "weight"] if record.is_undivided and skipna else [stat]
    found, *total = weighted_stats(stats, data, weights, axes, dtype, **how)
    if record.of_weights:
        return np.where(found == 0, found.dtype.type(np.nan), found)
    if record.kind is Kind.TOTAL:
        return filled(found, 0)
    if record.kind is Kind.SPREAD and _may_be_negative(weights):
        # A spread needs a positive Σw. Negated weights keep a variance, and negate its numerator.
        negated = -(weights if weights.dtype.kind == "f" else weights.astype(np.int64))
        (other,) = weighted_stats([stat], data, negated, axes, dtype, **how)
        found = np.fmax(found, 0 - other if record.is_undivided else other)
    return np.where(total[0] == 0, found.dtype.type(0), found) if total else found


def _dtype(record: Statistic, element: np.dtype, weight: np.dtype, skipna: bool | None) -> np.dtype:
    """xarray's, which fills the data with 0.0 if told to skip, and gives Σw room for NaN."""
    of_weights = np.result_type(weight, np.float64 if weight.kind == "b" else np.float32)
    of_weights = weight if weight.kind in "fc" else of_weights
    if record.of_weights:
        return of_weights
    of_sum = np.result_type(np.result_type(element, 0.0) if skipna else element, weight)
    of_sum = np.dtype(np.int64) if of_sum.kind == "b" else of_sum
    return of_sum if record.kind is Kind.TOTAL else np.result_type(of_sum, of_weights)


def _may_be_negative(weights: Any) -> bool:
    return weights.dtype.kind in "if" and (is_lazy(weights) or bool((weights < 0).any()))
