"""The two accessors. They differ in `describe`, and only a DataArray gives matrices."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import xarray as xr

from mgreduce.api.covariance_matrices import corrcoef, cov
from mgreduce.api.custom import Reduction
from mgreduce.api.inputs.loans import reading_loans
from mgreduce.api.summary import SUMMARY_STATS, statistic_names
from mgreduce.options import DEFAULT_STATS
from mgreduce.xarray import base, gaps
from mgreduce.xarray.base import OPTIONS, Dims, Labelled
from mgreduce.xarray.coarsen import COORD_FUNC, Coarsen
from mgreduce.xarray.covariance import Covariances, matrix
from mgreduce.xarray.extreme_labels import ExtremeLabels
from mgreduce.xarray.groups import Groups
from mgreduce.xarray.histogram import Histograms
from mgreduce.xarray.products import Products, reduce_numbers
from mgreduce.xarray.quantiles import Quantiles
from mgreduce.xarray.reductions import Reductions
from mgreduce.xarray.rolling import Rolling, checked_windows
from mgreduce.xarray.scans import Scans
from mgreduce.xarray.topk import Top
from mgreduce.xarray.values import summary
from mgreduce.xarray.weighted import Weighted


class _Accessor(
    Reductions[Labelled],
    ExtremeLabels[Labelled],
    Products[Labelled],
    Quantiles[Labelled],
    Scans[Labelled],
    Histograms[Labelled],
    Groups[Labelled],
    Covariances[Labelled],
    Top[Labelled],
):
    def rolling(
        self,
        dim: Mapping[Any, int] | None = None,
        min_periods: int | None = None,
        center: bool | Mapping[Any, bool] = False,
        **windows: int,
    ) -> Rolling[Labelled]:
        """Moving windows, given as `time=31` or as `{"time": 31}`."""
        sizes = checked_windows(dim, windows, self._labelled)
        size = math.prod(sizes.values())
        if min_periods is not None and not 1 <= min_periods <= size:
            raise ValueError(f"min_periods must be from 1 to {size}, not {min_periods}")
        return Rolling(self._labelled, sizes, min_periods, center)

    def coarsen(
        self,
        dim: Mapping[Any, int] | None = None,
        boundary: Any = "exact",
        side: Any = "left",
        coord_func: Any = COORD_FUNC,
        **windows: int,
    ) -> Coarsen[Labelled]:
        """Blocks of these sizes, with the arguments of xarray's `coarsen`."""
        sizes = checked_windows(dim, windows, self._labelled)
        return Coarsen(self._labelled, sizes, boundary, side, coord_func)

    def weighted(self, weights: xr.DataArray) -> Weighted[Labelled]:
        """The data with these weights, which may have no NaN."""
        return Weighted(self._labelled.weighted(weights))

    def reduce(
        self,
        reduction: Reduction,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """Apply a `mg.Reduction`."""
        if not isinstance(reduction, Reduction):
            raise TypeError(
                f".mg.reduce takes a mg.Reduction, not a {type(reduction).__name__}; "
                "give a function to xarray's own reduce"
            )
        options = base.checked("reduce", options, ("dtype", *OPTIONS))
        options["skipna"] = skipna is None or skipna
        return reduce_numbers(self._labelled, reduction, dim, keep_attrs, **options)


@xr.register_dataarray_accessor("mg")
class DataArrayAccessor(_Accessor[xr.DataArray]):
    """Exact reductions, called as the DataArray's own are."""

    def cov_matrix(
        self, dim: Hashable, *, ddof: int = 1, device: str | None = None
    ) -> xr.DataArray:
        """The covariances over `dim` of the variables along the one other dimension."""
        return matrix(self._labelled, dim, cov, ddof=ddof, device=device)

    def corr_matrix(self, dim: Hashable, *, device: str | None = None) -> xr.DataArray:
        """The correlations over `dim` of the variables along the one other dimension."""
        return matrix(self._labelled, dim, corrcoef, device=device)

    @reading_loans()
    def describe(
        self,
        dim: Dims = None,
        *,
        stats: Iterable[str] = DEFAULT_STATS,
        skipna: bool = True,
        ddof: float = 0,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> xr.Dataset:
        """A Dataset with a variable for each statistic, from one pass over the data."""
        names, dims = statistic_names(stats, SUMMARY_STATS), base.named_dims(dim, self._labelled)
        options = base.checked("describe", options, ("dtype", *OPTIONS))
        labels = {"keep_attrs": keep_attrs, "keepdims": options.pop("keepdims")}
        # `data` reads a file that is not behind Dask, so ask only once.
        data = gaps.for_skipna(self._labelled.data, skipna)
        array = self._labelled.copy(deep=False, data=data)
        axes = array.get_axis_num(dims)
        values = summary(names, data, axes, skipna=skipna, ddof=ddof, **options)
        results = [array.reduce(_given, dims, value=value, **labels) for value in values]
        variables = {name: result.variable for name, result in zip(names, results, strict=True)}
        return xr.Dataset(variables, results[0].coords)


@xr.register_dataset_accessor("mg")
class DatasetAccessor(_Accessor[xr.Dataset]):
    """Exact reductions, called as the Dataset's own are."""

    def describe(
        self,
        dim: Dims = None,
        *,
        stats: Iterable[str] = DEFAULT_STATS,
        skipna: bool = True,
        ddof: float = 0,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> dict[str, xr.Dataset]:
        """For each statistic, a Dataset of the variables that have it. Each is read once."""
        dataset, names = (
            gaps.with_numpy_dtypes(self._labelled),
            statistic_names(stats, SUMMARY_STATS),
        )
        dims = base.named_dims(dim, dataset)
        options = base.checked("describe", options, ("dtype", *OPTIONS))
        options |= {"skipna": skipna, "ddof": ddof, "keep_attrs": keep_attrs}
        found: dict[str, dict[Hashable, xr.Variable]] = {stat: {} for stat in names}
        for name, array in dataset.data_vars.items():
            if own := [stat for stat in names if base.has_in_summary(array.dtype, stat)]:
                accessor = DataArrayAccessor(xr.DataArray(array.variable))
                shared = [each for each in dims if each in array.dims]
                described = accessor.describe(shared, stats=own, **options)
                for stat in own:
                    found[stat][name] = described.variables[stat]
        bare = dataset.drop_vars(list(dataset.data_vars))
        frame = bare.reduce(_given, set(dims) & set(bare.dims), keep_attrs=keep_attrs)
        return {stat: frame.assign(variables) for stat, variables in found.items()}


def _given(data: Any, axis: Any = None, value: Any = None) -> Any:
    return value
