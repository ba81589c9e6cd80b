"""Windows that move along a dimension."""

from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from mgreduce.api.rolling import rolling
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.xarray import base, gaps
from mgreduce.xarray.base import Accessor, Labelled, method_for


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
        self._dim: Hashable = base.one_dim(list(windows), labelled, "a window")
        self._window = windows[self._dim]
        if self._window < 1:
            raise ValueError(f"a window must be at least 1 long, not {self._window}")
        if min_periods is not None and not 1 <= min_periods <= self._window:
            raise ValueError(f"min_periods must be from 1 to {self._window}, not {min_periods}")
        centred = center.get(self._dim, False) if isinstance(center, Mapping) else center
        self._options: dict[str, Any] = {"min_count": min_periods, "center": centred}

    def _plain(
        self,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
        _stat: str = "sum",
    ) -> Labelled:
        return self._roll(_stat, skipna, keep_attrs, device=device)

    def _spread(
        self,
        *,
        skipna: bool | None = None,
        ddof: float = 0,
        keep_attrs: bool | None = None,
        device: str | None = None,
        _stat: str = "var",
    ) -> Labelled:
        return self._roll(_stat, skipna, keep_attrs, ddof=ddof, device=device)

    count = method_for("count", _plain, "How many values in each window are not missing.")
    sum = method_for("sum", _plain, "Each window's exact sum, rounded once.")
    mean = method_for("mean", _plain, "Each window's exact mean, rounded once.")
    min = method_for("min", _plain, "Each window's least value.")
    max = method_for("max", _plain, "Each window's greatest value.")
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
            if self._dim not in variable.dims:
                return variable
            if counts and not base.is_number(variable.dtype):
                present = variable.notnull()
                variable = present.astype("float64").where(present)
            how: dict[str, Any] = (
                options | self._options | {"axis": variable.get_axis_num(self._dim)}
            )
            return gaps.result(variable.dims, rolling(variable.data, self._window, stat, **how))

        labelled, dims = self._labelled, [self._dim]
        return base.each_variable(labelled, rolled, dims, suits, keep_attrs, labelled.coords)
