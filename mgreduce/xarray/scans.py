"""Running sums and extremes."""

import functools
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from mgreduce.api.scans import accumulate
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS
from mgreduce.xarray import base, gaps
from mgreduce.xarray.base import Accessor, Dims, Labelled, method_for


class Scans(Accessor[Labelled]):
    def cumsum(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        dtype: DTypeLike | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """Each exact sum so far, rounded once."""
        return self._scan("sum", dim, skipna, keep_attrs, dtype=dtype, device=device)

    def _running_extreme(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
        _stat: str = "cummin",
    ) -> Labelled:
        return self._scan(_stat.removeprefix("cum"), dim, skipna, keep_attrs, device=device)

    cummin = method_for("cummin", _running_extreme, "The least value so far.")
    cummax = method_for("cummax", _running_extreme, "The greatest value so far.")

    def _scan(
        self, stat: str, dim: Dims, skipna: bool | None, keep_attrs: bool | None, **options: Any
    ) -> Labelled:
        dims = base.named_dims(dim, self._labelled)

        def scanned(variable: xr.Variable) -> xr.Variable:
            axes = base.axes_of(variable, dims)
            if not axes:
                return variable
            data = _bridged(stat, gaps.for_skipna(variable.data, skipna))
            skipped = base.skips(skipna, data.dtype)
            for axis in axes:
                data = accumulate(stat, data, axis, skipna=skipped, **options)
                if len(axes) > 1 and STATISTICS[stat].is_arithmetic and data.dtype.kind in "fc":
                    raise ValueError(
                        "a cumsum of floats over several dimensions would round more than once; "
                        f"name one of {tuple(variable.dims[each] for each in axes)}"
                    )
            return gaps.result(variable.dims, data)

        suits, coords = functools.partial(has_statistic, stat=stat), self._labelled.coords
        return base.each_variable(self._labelled, scanned, dims, suits, keep_attrs, coords)


def _bridged(stat: str, data: Any) -> Any:
    """A column in which each gap has a value that repeats the result so far."""
    if not np.ma.isMaskedArray(data):
        return data
    if STATISTICS[stat].is_arithmetic:
        return data.filled(0)
    return data[np.maximum.accumulate(np.where(data.mask, 0, np.arange(len(data))))]
