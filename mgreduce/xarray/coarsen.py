"""Windows that lie side by side. xarray cuts them, and gives their coordinates."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from mgreduce.api.inputs import is_masked
from mgreduce.operators.statistics import STATISTICS
from mgreduce.xarray import gaps, operands
from mgreduce.xarray.base import Accessor, Labelled, method_for
from mgreduce.xarray.values import statistic, suited_to

COORD_FUNC = "mean"  # xarray's default


class Coarsen(Accessor[Labelled]):
    """As xarray's coarsen objects. Each block's result is exact."""

    def __init__(
        self,
        labelled: Labelled,
        windows: Mapping[Any, int],
        boundary: Any,
        side: Any,
        coord_func: Any,
    ) -> None:
        self._labelled: Labelled = labelled
        self._windows = windows
        self._boundary, self._side, self._coord_func = boundary, side, coord_func

    def _counted(
        self, keep_attrs: bool | None = None, *, device: str | None = None, _stat: str = "count"
    ) -> Labelled:
        return self._reduce(_stat, keep_attrs, skipna=STATISTICS[_stat].always_skips, device=device)

    def _plain(
        self,
        keep_attrs: bool | None = None,
        *,
        skipna: bool | None = None,
        device: str | None = None,
        _stat: str = "mean",
    ) -> Labelled:
        return self._reduce(_stat, keep_attrs, skipna=skipna, device=device)

    def _total(
        self,
        keep_attrs: bool | None = None,
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
        device: str | None = None,
        _stat: str = "sum",
    ) -> Labelled:
        return self._reduce(_stat, keep_attrs, skipna=skipna, min_count=min_count, device=device)

    def _spread(
        self,
        keep_attrs: bool | None = None,
        *,
        skipna: bool | None = None,
        ddof: float = 0,
        device: str | None = None,
        _stat: str = "var",
    ) -> Labelled:
        return self._reduce(_stat, keep_attrs, skipna=skipna, ddof=ddof, device=device)

    count = method_for("count", _counted, "How many values in each block are not missing.")
    any = method_for("any", _counted, "Whether any value in each block is nonzero.")
    all = method_for("all", _counted, "Whether every value in each block is nonzero.")
    sum = method_for("sum", _total, "Each block's exact sum, rounded once.")
    prod = method_for("prod", _total, "Each block's product.")
    mean = method_for("mean", _plain, "Each block's exact mean, rounded once.")
    median = method_for("median", _plain, "Each block's exact median, rounded once.")
    min = method_for("min", _plain, "Each block's least value.")
    max = method_for("max", _plain, "Each block's greatest value.")
    var = method_for("var", _spread, "Each block's exact variance, rounded once.")
    std = method_for("std", _spread, "The square root of that variance, rounded once.")

    def _reduce(self, stat: str, keep_attrs: bool | None, **options: Any) -> Labelled:
        labelled = operands.without_empty_chunks(suited_to(stat, self._labelled, self._windows))
        windows = {dim: size for dim, size in self._windows.items() if dim in labelled.dims}
        function = functools.partial(statistic, stat, **options)
        if isinstance(labelled, xr.DataArray):
            labelled = self._fit_to_pad(labelled)
        else:
            labelled = labelled.assign(
                {k: self._fit_to_pad(v).variable for k, v in labelled.items()}
            )
        how = self._boundary, self._side, self._coord_funcs(labelled)
        return labelled.coarsen(windows, *how).reduce(function, keep_attrs)

    def _coord_funcs(self, labelled: Labelled) -> dict[Hashable, Any]:
        """xarray's own mean fails on cftime's dates once it has padded them."""
        given = self._coord_func
        funcs = dict(given) if isinstance(given, Mapping) else dict.fromkeys(labelled.dims, given)
        for name, coord in labelled.coords.items():
            if (
                coord.dtype == object
                and self._is_padded(coord)
                and funcs.get(name, COORD_FUNC) == COORD_FUNC
            ):
                funcs[name] = functools.partial(statistic, "mean", skipna=True)
        return funcs

    def _fit_to_pad(self, array: xr.DataArray) -> xr.DataArray:
        """xarray would pad booleans as objects, round large integers, and drop a mask."""
        dtype = array.dtype
        if self._is_padded(array) and (
            dtype.kind == "b" or _is_long(dtype) or is_masked(array.data)
        ):
            return array.copy(deep=False, data=gaps.as_floats(array.data))
        return array

    def _is_padded(self, array: xr.DataArray) -> bool:
        boundary = self._boundary
        return any(
            (boundary.get(dim) if isinstance(boundary, Mapping) else boundary) == "pad"
            for dim, size in self._windows.items()
            if array.sizes.get(dim, 0) % size
        )


def _is_long(dtype: Any) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8
