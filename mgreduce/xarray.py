"""Importing this module adds `.mg` to xarray's DataArray and Dataset.

xarray's own `reduce` settles dimensions, coordinates and attributes, as it does for its methods.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from types import EllipsisType
from typing import Any, Generic, TypeVar

import numpy as np
import xarray as xr

from mgreduce.api.call import reduce_all
from mgreduce.api.inputs import as_array
from mgreduce.api.summary import statistic_names
from mgreduce.options import DEFAULT_STATS
from mgreduce.reductions.dtypes import has_statistic, kind_of

__all__ = ["DataArrayAccessor", "DatasetAccessor"]

Dims = Hashable | Iterable[Hashable] | EllipsisType | None
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

_OPTIONS = ("dtype", "keepdims", "device", "strategy", "split_every")
_ARITHMETIC = ("sum", "prod", "mean", "var", "std")
_KEEP_SINGLE_VALUES = ("sum", "prod", "mean", "min", "max")


class _Accessor(Generic[Labelled]):
    """Each method also takes `keepdims`, `device`, `strategy`, `split_every` and, where the
    function of its name does, `dtype`."""

    def __init__(self, labelled: Labelled) -> None:
        self._labelled: Labelled = labelled

    def count(self, dim: Dims = None, *, keep_attrs: bool | None = None, **options: Any) -> Any:
        """How many values are not missing."""
        return self._reduce("count", dim, keep_attrs, options, skipna=True)

    def count_nonzero(
        self, dim: Dims = None, *, keep_attrs: bool | None = None, **options: Any
    ) -> Any:
        """How many values are nonzero. NaN is."""
        return self._reduce("count_nonzero", dim, keep_attrs, options, skipna=False)

    def any(self, dim: Dims = None, *, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Whether any value is nonzero."""
        return self._reduce("any", dim, keep_attrs, options, skipna=False)

    def all(self, dim: Dims = None, *, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Whether every value is nonzero."""
        return self._reduce("all", dim, keep_attrs, options, skipna=False)

    def sum(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The exact sum, rounded once; NaN if skipping leaves fewer than `min_count` values."""
        return self._reduce("sum", dim, keep_attrs, options, skipna=skipna, min_count=min_count)

    def prod(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The product; NaN if skipping leaves fewer than `min_count` values."""
        return self._reduce("prod", dim, keep_attrs, options, skipna=skipna, min_count=min_count)

    def mean(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The exact mean, rounded once."""
        return self._reduce("mean", dim, keep_attrs, options, skipna=skipna)

    def var(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        ddof: float = 0,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The exact variance, rounded once."""
        return self._reduce("var", dim, keep_attrs, options, skipna=skipna, ddof=ddof)

    def std(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        ddof: float = 0,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The square root of the exact variance, rounded once."""
        return self._reduce("std", dim, keep_attrs, options, skipna=skipna, ddof=ddof)

    def min(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The least value."""
        return self._reduce("min", dim, keep_attrs, options, skipna=skipna)

    def max(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The greatest value."""
        return self._reduce("max", dim, keep_attrs, options, skipna=skipna)

    def argmin(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The first index of the least value; for a list of dimensions, a dict for `isel`."""
        return self._locate("argmin", dim, keep_attrs, options, skipna)

    def argmax(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """The first index of the greatest value; for a list of dimensions, a dict for `isel`."""
        return self._locate("argmax", dim, keep_attrs, options, skipna)

    def _reduce(
        self, stat: str, dim: Dims, keep_attrs: bool | None, options: dict[str, Any], **own: Any
    ) -> Labelled:
        labels, options = _split(stat, keep_attrs, options)
        if isinstance(self._labelled, xr.Dataset):
            labels["numeric_only"] = stat in _ARITHMETIC
        function = functools.partial(_statistic, stat, **own, **options)
        return self._labelled.reduce(function, self._listed(dim), **labels)

    def _locate(
        self,
        stat: str,
        dim: Dims,
        keep_attrs: bool | None,
        options: dict[str, Any],
        skipna: bool | None,
    ) -> Any:
        if dim is not ... and (isinstance(dim, str) or not isinstance(dim, Sequence)):
            return self._reduce(stat, dim, keep_attrs, options, skipna=skipna)
        array = self._labelled
        if isinstance(array, xr.Dataset):
            raise ValueError(
                f"the {stat} over several dimensions is a dict, which a Dataset cannot hold; "
                "name one dimension, or choose a variable"
            )
        dims = self._dims(dim)
        # The order of `dim` decides between equal values.
        ordered = _Accessor(array.transpose(..., *dims))
        flat = ordered._reduce(stat, dims, keep_attrs, options, skipna=skipna)
        indices, rest = {}, flat.data
        for name in reversed(dims):
            indices[name] = flat.copy(deep=False, data=rest % array.sizes[name])
            rest = rest // array.sizes[name]
        return {name: indices[name] for name in dims}

    def _dims(self, dim: Dims) -> list[Hashable]:
        known, listed = self._labelled.dims, self._listed(dim)
        if listed is None:
            return list(known)
        if unknown := [name for name in listed if name not in known]:
            raise ValueError(f"there is no dimension {unknown[0]!r}; choose from {tuple(known)}")
        return listed

    @staticmethod
    def _listed(dim: Dims) -> list[Hashable] | None:
        if dim is None or dim is ...:
            return None
        return list(dim) if isinstance(dim, Iterable) and not isinstance(dim, str) else [dim]


@xr.register_dataarray_accessor("mg")
class DataArrayAccessor(_Accessor[xr.DataArray]):
    """Exact reductions, called as the DataArray's own are."""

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
        names, dims = statistic_names(stats), self._dims(dim)
        labels, options = _split("describe", keep_attrs, options)
        data = self._labelled.data  # reads a file that is not behind Dask, so ask only once
        array = self._labelled.copy(deep=False, data=data)
        axes = array.get_axis_num(dims)
        values = _run(names, data, axes, skipna=skipna, ddof=ddof, summary=True, **options)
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
        dataset, names, dims = self._labelled, statistic_names(stats), self._dims(dim)
        _split("describe", keep_attrs, options)
        options |= {"skipna": skipna, "ddof": ddof, "keep_attrs": keep_attrs}
        found: dict[str, dict[Hashable, xr.Variable]] = {stat: {} for stat in names}
        for name, array in dataset.data_vars.items():
            if own := [stat for stat in names if has_statistic(array.dtype, stat)]:
                accessor = DataArrayAccessor(xr.DataArray(array.variable))
                shared = [each for each in dims if each in array.dims]
                summary = accessor.describe(shared, stats=own, **options)
                for stat in own:
                    found[stat][name] = summary.variables[stat]
        bare = dataset.drop_vars(list(dataset.data_vars))
        frame = bare.reduce(_given, set(dims) & set(bare.dims), keep_attrs=keep_attrs)
        return {stat: frame.assign(variables) for stat, variables in found.items()}


def _split(
    method: str, keep_attrs: bool | None, options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments for xarray's `reduce`, and ours."""
    allowed = _OPTIONS if method in (*_ARITHMETIC, "describe") else _OPTIONS[1:]
    if unknown := [name for name in options if name not in allowed]:
        raise TypeError(
            f".mg.{method} has no argument {unknown[0]!r}; its options are {', '.join(allowed)}"
        )
    ours = dict(options)
    return {"keep_attrs": keep_attrs, "keepdims": ours.pop("keepdims", False)}, ours


def _given(data: Any, axis: Any = None, value: Any = None) -> Any:
    return value


def _statistic(
    stat: str,
    data: Any,
    axis: Any = None,
    *,
    skipna: bool | None,
    min_count: int | None = None,
    **options: Any,
) -> Any:
    """One variable's values, by xarray's rules."""
    if axis == () and stat in _KEEP_SINGLE_VALUES:
        return data
    if not has_statistic(data.dtype, stat):
        if stat in _ARITHMETIC and data.dtype.kind in "OSTU" and (axis == () or data.ndim == 0):
            return data  # a label beside the numbers, such as the name of a map projection
        if stat not in _ARITHMETIC or (stat == "mean" and _holds_cftime(data)):
            return _by_xarray(stat, data, axis, skipna)
        return _run((stat,), data, axis, **options)[0]  # raises, and names the dtype
    kind = kind_of(data.dtype)
    if skipna is None:
        skipna = kind in "fc" or (kind, stat) == ("m", "mean")
    if skipna and min_count is not None:
        options["min_count"] = min_count
        if kind in "biu" and options.get("dtype") is None:
            options["dtype"] = np.float64
    return _run((stat,), data, axis, skipna=skipna, **options)[0]


def _run(
    stats: tuple[str, ...], data: Any, axis: Any, dtype: Any = None, **options: Any
) -> list[Any]:
    options = {"device": None, "strategy": None, "split_every": None} | options
    unused: dict[str, Any] = {"out": {}, "initial": {}, "keepdims": False}
    # Cells that are always missing, such as land in a map of the sea, are no news in xarray.
    return reduce_all(stats, as_array(data), axis, dtype, quiet=True, **unused, **options)


def _holds_cftime(data: Any) -> bool:
    # The `dt` accessor is xarray's public test for dates, and computes at most one element.
    return data.dtype == object and hasattr(xr.DataArray(data), "dt")


def _by_xarray(stat: str, data: Any, axis: Any, skipna: bool | None) -> Any:
    """For strings and objects, which no back end reads. No float is rounded here."""
    if stat == "count_nonzero":
        return data.astype(bool).sum(axis)
    array = xr.DataArray(data)
    axes = range(data.ndim) if axis is None else np.atleast_1d(axis).tolist()
    dims = [array.dims[each] for each in axes]
    if stat in ("argmin", "argmax"):
        if not dims:
            return np.zeros(data.shape, np.intp)
        array, dims = array.stack(flat=dims, create_index=False), "flat"  # type: ignore[assignment]
    options = {} if stat in ("count", "any", "all") else {"skipna": skipna}
    return getattr(array, stat)(dims, **options).data
