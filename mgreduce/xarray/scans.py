"""Running sums and extremes."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from mgreduce.api.scans import accumulate
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS
from mgreduce.xarray import base, gaps
from mgreduce.xarray.base import Accessor, Dims, Labelled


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

    def cummin(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """The least value so far."""
        return self._scan("min", dim, skipna, keep_attrs, device=device)

    def cummax(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """The greatest value so far."""
        return self._scan("max", dim, skipna, keep_attrs, device=device)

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

        return base.each_variable(
            self._labelled,
            scanned,
            dims=dims,
            suits=lambda dtype: has_statistic(dtype, stat),
            coords=self._labelled.coords,
            keep_attrs=keep_attrs,
        )


def _bridged(stat: str, data: Any) -> Any:
    """A column in which each gap has a value that repeats the result so far."""
    if not np.ma.isMaskedArray(data):
        return data
    if STATISTICS[stat].is_arithmetic:
        return data.filled(0)
    return data[np.maximum.accumulate(np.where(data.mask, 0, np.arange(len(data))))]
