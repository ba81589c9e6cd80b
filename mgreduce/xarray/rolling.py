"""Windows that move along one dimension or several."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.rolling import STATS, rolling
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Accessor, Labelled, method_for
from mgreduce.xarray.values import statistic


class Rolling(Accessor[Labelled]):
    """As xarray's rolling objects. Each window's result is exact, and NaN is skipped."""

    def __init__(
        self,
        labelled: Labelled,
        windows: Mapping[Any, int],
        min_periods: int | None,
        center: bool | Mapping[Any, bool],
    ) -> None:
        self._labelled: Labelled = labelled
        self._windows, self._min_periods = windows, min_periods
        self._center = center if isinstance(center, Mapping) else dict.fromkeys(windows, center)

    def _plain(
        self,
        keep_attrs: bool | None = None,
        *,
        skipna: bool | None = None,
        device: str | None = None,
        _stat: str = "sum",
    ) -> Labelled:
        return self._roll(_stat, skipna, keep_attrs, device=device)

    def _spread(
        self,
        keep_attrs: bool | None = None,
        *,
        skipna: bool | None = None,
        ddof: float = 0,
        device: str | None = None,
        _stat: str = "var",
    ) -> Labelled:
        return self._roll(_stat, skipna, keep_attrs, ddof=ddof, device=device)

    count = method_for("count", _plain, "How many values in each window are not missing.")
    sum = method_for("sum", _plain, "Each window's exact sum, rounded once.")
    prod = method_for("prod", _plain, "Each window's product.")
    mean = method_for("mean", _plain, "Each window's exact mean, rounded once.")
    median = method_for("median", _plain, "Each window's exact median, rounded once.")
    min = method_for("min", _plain, "Each window's least value.")
    max = method_for("max", _plain, "Each window's greatest value.")
    argmin = method_for("argmin", _plain, "Where in each window its least value first lies.")
    argmax = method_for("argmax", _plain, "Where in each window its greatest value first lies.")
    var = method_for("var", _spread, "Each window's exact variance, rounded once.")
    std = method_for("std", _spread, "The square root of that variance, rounded once.")

    def _roll(
        self, stat: str, skipna: bool | None, keep_attrs: bool | None, **options: Any
    ) -> Labelled:
        if skipna is not None and not skipna:
            raise ValueError("windows skip NaN; without min_periods, one that has a NaN gives NaN")
        counts = STATISTICS[stat].kind is Kind.COUNT

        def suits(dtype: Any) -> bool:
            return counts or base.is_number(dtype)

        def rolled(variable: xr.Variable) -> xr.Variable:
            windows = {dim: size for dim, size in self._windows.items() if dim in variable.dims}
            if not windows:
                return variable
            if counts and not _is_real(variable.dtype):
                variable = xr.Variable(
                    variable.dims, np.where(variable.notnull().data, 1.0, np.nan)
                )
            size = math.prod(windows.values())
            least = self._min_periods or size
            dim, *others = windows
            if others or stat not in STATS or least > size or variable.dtype.kind == "c":
                return self._of_each_window(variable, windows, stat, least, options)
            how = {"axis": variable.get_axis_num(dim), "center": self._center.get(dim, False)}
            values = rolling(variable.data, size, stat, min_count=least, **how, **options)
            return gaps.result(variable.dims, values)

        keep = base.parts_keep_attrs(keep_attrs)
        labelled, dims = self._labelled, list(self._windows)
        return base.each_variable(labelled, rolled, dims, suits, keep, labelled.coords)

    def _of_each_window(
        self,
        variable: xr.Variable,
        windows: Mapping[Hashable, int],
        stat: str,
        least: int,
        options: dict[str, Any],
    ) -> xr.Variable:
        """By a plain reduction of a view of all windows, which costs more the longer they are."""
        array = xr.DataArray(xr.Variable(variable.dims, gaps.as_floats(variable.data)))
        array, record = operands.without_empty_chunks(array), STATISTICS[stat]
        names = {dim: ("window", dim) for dim in windows}
        axes = tuple(range(array.ndim, array.ndim + len(windows)))

        def view(array: xr.DataArray, beyond: float) -> Any:
            moving = array.rolling(windows, center=self._center)
            return moving.construct(names, fill_value=array.dtype.type(beyond)).data

        values = view(array, np.nan)
        count = statistic("count", values, axes, skipna=True, device=options["device"])
        if record.kind is Kind.POSITION:  # A window of only NaN would have none.
            worst = -record.side * np.inf
            # xarray's `fillna` fails on CuPy chunks.
            filled = np.where(np.isnan(array.data), worst, array.data)
            values = view(array.copy(deep=False, data=filled), worst)
        found = statistic(stat, values, axes, skipna=True, **options)
        return xr.Variable(array.dims, np.where(count >= least, found, np.nan))


def checked_windows(dim: Any, windows: Mapping[str, int], labelled: Labelled) -> dict[Any, int]:
    """The sizes by dimension, which are given as keywords or in a mapping."""
    if not isinstance(dim, Mapping | None) or not (dim or windows):
        raise TypeError(f"give the window with its dimension, as in time=31, not as {dim!r}")
    sizes = {**(dim or {}), **windows}
    base.named_dims(list(sizes), labelled)
    for size in sizes.values():
        if not hasattr(size, "__index__"):
            raise TypeError(f"a window must be a whole number of elements, not {size!r}")
        if size < 1:
            raise ValueError(f"a window must be at least 1 long, not {size}")
    return sizes


def _is_real(dtype: Any) -> bool:
    return base.is_number(dtype) and dtype.kind != "c"
