"""The values of one variable's statistics, by xarray's rules."""

import functools
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.call import reduce_all
from mgreduce.api.inputs import as_array
from mgreduce.api.inputs.dates import of_dates, origin_of
from mgreduce.api.inputs.lossless import with_nan
from mgreduce.api.summary import MEDIAN, summarized
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.xarray.base import Labelled, axes_of, skips, without_unsuited
from mgreduce.xarray.gaps import with_numpy_dtypes

_reduce_all, _summarized = remembered(reduce_all), remembered(summarized)


def statistic(
    stat: str,
    data: Any,
    axis: Any = None,
    *,
    skipna: bool | None,
    min_count: int | None = None,
    **options: Any,
) -> Any:
    record = STATISTICS[stat]
    if axis == () and record.kind in (Kind.TOTAL, Kind.MEAN, Kind.EXTREME):
        return with_nan(data)
    if not has_statistic(data.dtype, stat):
        if record.is_arithmetic and data.dtype.kind in "OSTU" and (axis == () or data.ndim == 0):
            return data  # a label beside the numbers, such as the name of a map projection
        if not record.is_arithmetic:
            return _by_xarray(stat, data, axis, skipna)
        if record.kind is Kind.MEAN and (origin := origin_of(data)):
            of_durations = functools.partial(statistic, stat, axis=axis, skipna=skipna, **options)
            return of_dates(of_durations, data, origin)
        return _one(stat, data, axis, **options)  # raises, and names the dtype
    if np.ma.isMaskedArray(data) and not record.of_nonzero:
        if skipna is not None and not skipna:  # Each output has a gap, so no digit is lost.
            data = np.ma.filled(data.astype(np.float64), np.nan)
        elif record.identity is not None and not min_count:
            data = data.filled(record.identity)
        skipna = skipna is None or skipna
    skipna = skips(skipna, data.dtype, stat=stat)
    if skipna and min_count is not None:
        options["min_count"] = min_count
        if data.dtype.kind in "biu" and options.get("dtype") is None:
            options["dtype"] = np.float64
    return _one(stat, data, axis, skipna=skipna, **options)


def suited_to(stat: str, labelled: Labelled, dims: Collection[Hashable]) -> Labelled:
    """Without the variables that have one of `dims`, but not the statistic."""
    labelled = without_unsuited(with_numpy_dtypes(labelled), functools.partial(_suits, stat), dims)
    if isinstance(labelled, xr.DataArray) or not STATISTICS[stat].is_arithmetic:
        return labelled
    objects = [name for name in labelled if labelled.variables[name].dtype.kind == "O"]
    reduced = {name: labelled[name] for name in objects if axes_of(labelled[name].variable, dims)}
    others = [name for name, array in reduced.items() if not origin_of(array.data)]
    return labelled.drop_vars(others) if others else labelled


def _suits(stat: str, dtype: Any) -> bool:
    """Whether `statistic` may take it. Objects have a mean if they are dates."""
    record = STATISTICS[stat]
    if dtype.kind == "c":
        return not record.needs_order
    may_be_dates = record.kind is Kind.MEAN and dtype.kind == "O"
    return has_statistic(dtype, stat) or may_be_dates or not record.is_arithmetic


def summary(stats: tuple[str, ...], data: Any, axis: Any, **options: Any) -> list[Any]:
    return list(map(with_nan, _summarized(stats, as_array(data), axis, quiet=True, **options)))


def _one(stat: str, data: Any, axis: Any, **options: Any) -> Any:
    # Cells that are always missing, such as land in a map of the sea, are no news in xarray.
    function = _summarized if stat == MEDIAN else _reduce_all
    options = {"device": None, "strategy": None, "split_every": None, "skipna": False} | options
    return with_nan(function((stat,), as_array(data), axis, quiet=True, **options)[0])


def _by_xarray(stat: str, data: Any, axis: Any, skipna: bool | None) -> Any:
    """For strings and objects, which no back end reads. No float is rounded here."""
    record = STATISTICS[stat]
    if record.kind is Kind.COUNT and record.of_nonzero:
        return data.astype(bool).sum(axis)
    array = xr.DataArray(data)
    axes = range(data.ndim) if axis is None else np.atleast_1d(axis).tolist()
    dims = [array.dims[each] for each in axes]
    if record.kind is Kind.POSITION:
        if not dims:
            return np.zeros(data.shape, np.intp)
        array, dims = array.stack(flat=dims, create_index=False), "flat"  # type: ignore[assignment]
    options = {} if record.kind in (Kind.COUNT, Kind.TRUTH) else {"skipna": skipna}
    return getattr(array, stat)(dims, **options).data
