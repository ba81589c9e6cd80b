"""Our groups by xarray's own rules, which differ a little with and without flox."""

import functools
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.groups import QUANTILES
from mgreduce.api.inputs import is_lazy
from mgreduce.operators.statistics import STATISTICS, Kind, Statistic
from mgreduce.xarray import base
from mgreduce.xarray.base import Dims
from mgreduce.xarray.group_arithmetic import only_where
from mgreduce.xarray.group_methods import GroupBy
from mgreduce.xarray.group_results import DATES, origin_of, spread, suits
from mgreduce.xarray.grouping import Grouping, NamedKey


def grouping_of(groups: Any) -> Grouping:
    keys = []
    for grouper in groups.groupers:
        is_resampled = grouper.name == "__resample_dim__"
        keys.append(
            NamedKey.encoded(grouper.encoded, grouper.codes.dims[0] if is_resampled else None)
        )
    return Grouping.of(keys)


class _Rerouted(GroupBy[Any]):
    """Our groups, by xarray's rules where the accessor's differ."""

    def __init__(self, labelled: Any, groups: Any) -> None:
        super().__init__(labelled, grouping_of(groups))
        found = groups.encoded
        lacks_some = is_lazy(found.codes.data) or found.unique_coord.size != len(found.full_index)
        self._if_empty: Any = np.nan if lacks_some else None

    def call(self, name: str, *args: Any, **options: Any) -> Any:
        labelled = self._labelled
        for array in labelled.values() if isinstance(labelled, xr.Dataset) else [labelled]:
            _check_dtype(name, array, in_dataset=array is not labelled)
        found, grouping = getattr(self, name)(*args, **options), self._grouping
        if name == "cumsum":
            return _each_spread(found, grouping.dims)
        if isinstance(found, xr.Dataset):  # Those that are not numbers lack the groups.
            return _each_spread(found, grouping.sizes)
        return found.assign_coords(self._coords_kept(found))

    def _all(self, stats: list[str], dim: Dims, *others: Any) -> dict[str, Any]:  # type: ignore[override]
        if not set(self._grouping.dims) & set(self._reduced_dims(dim, self._labelled, None)):
            self._labelled = _each_spread(self._labelled, self._grouping.dims)
        return super()._all(stats, dim, *others)

    def _coords_kept(self, found: xr.DataArray) -> dict[Hashable, xr.Variable]:
        """Those along dimensions in which each position is a group of its own."""
        sizes = {
            name: len(key.groups)
            for name, dims, key, *_ in self._grouping.keys
            if dims == (name,)
            and not is_lazy(key.labels)
            and np.array_equal(key.labels, key.groups)
        }
        if len(sizes) < len(self._grouping.keys):
            return {}
        return {
            name: coord if len(sizes) == 1 else spread(coord, sizes).transpose(*sizes, ...)
            for name, coord in self._labelled.coords.variables.items()
            if name not in found.coords and coord.ndim and set(coord.dims) <= set(found.dims)
        }


class WithFlox(_Rerouted):
    def call(self, name: str, *args: Any, fill_value: Any = None, **options: Any) -> Any:
        if isinstance(self._labelled, xr.Dataset) and _is_numeric_only(name):
            others = [key for key, array in self._labelled.items() if not _is_numeric(array)]
            self._labelled = self._labelled.drop_vars(others)
        identity = statistic_of(name).identity
        if fill_value is not None:
            self._if_empty = fill_value
        elif options.get("min_count"):
            self._if_empty = np.nan
        elif identity is not None and is_lazy(self._grouping.labels.data):
            self._if_empty = float(identity)
        elif identity == 0 and self._if_empty is None and self._grouping.may_be_empty:
            self._if_empty = 0  # for a label that was given, and does not occur
        if name == "cumsum":
            self._labelled = self._labelled.transpose(..., *self._grouping.dims)
        return super().call(name, *args, **options)

    def _all(self, stats: list[str], dim: Dims, *others: Any) -> dict[str, Any]:  # type: ignore[override]
        """Variables that are not reduced come last, which `to_dataarray` shows."""
        labelled, dims = self._labelled, set(self._reduced_dims(dim, self._labelled, None))
        if isinstance(labelled, xr.Dataset) and dims & set(self._grouping.dims):
            last = {key: a.variable for key, a in labelled.items() if dims.isdisjoint(a.dims)}
            self._labelled = labelled.drop_vars(last).assign(last)
        return super()._all(stats, dim, *others)

    def _values(
        self, stats: Any, variable: xr.Variable, grouping: Grouping, dims: Any, _: Any, options: Any
    ) -> dict[str, xr.Variable]:
        (stat,), if_empty, labelled = stats, self._if_empty, self._labelled
        if grouping.keys and not base.axes_of(variable, dims):
            whole = spread(variable, {stat: len(options["q"])} if np.ndim(options.get("q")) else {})
            return {stat: whole}
        own = set(self._grouping.dims) & set(labelled.dims)
        if isinstance(labelled, xr.Dataset) and any(own - set(a.dims) for a in labelled.values()):
            variable = spread(variable, {d: n for d, n in labelled.sizes.items() if d in dims})
        if STATISTICS[stat].kind is Kind.TOTAL:
            options = options | {"min_count": options["min_count"] or None}
        elif if_empty is not None and (STATISTICS[stat].always_skips or if_empty is not np.nan):
            options = options | {"min_count": 1}  # A group of only NaN counts as empty.
        options = options | {"if_empty": if_empty if grouping.keys else None}
        return super()._values(stats, variable, grouping, dims, None, options)

    def _order(
        self, variable: xr.Variable, left: list[Hashable], names: list[Hashable], q: list[Hashable]
    ) -> list[Hashable]:
        labels = self._grouping.labels
        if not isinstance(self._labelled, xr.Dataset):
            is_last = is_lazy(labels.data)
        elif list(variable.dims) == left and not base.axes_of(variable, labels.dims):
            return [*names, *q, *left]
        else:
            is_last = labels.ndim > 1
        return [*left, *names, *q] if is_last else super()._order(variable, left, names, q)


class WithoutFlox(_Rerouted):
    def call(self, name: str, *args: Any, **options: Any) -> Any:
        gone = []
        if takes_q(name):  # It is the plain one, of each group.
            gone = [key for key, coord in self._labelled.coords.items() if not coord.ndim]
            options["keep_attrs"] = base.keeps_attrs(options.get("keep_attrs"))
        if isinstance(self._labelled, xr.Dataset):
            for key, array in self._labelled.items():
                is_cut = _is_numeric_only(name) and set(array.dims) & set(self._grouping.dims)
                if not isinstance(array.dtype, np.dtype) or (is_cut and not _is_numeric(array)):
                    gone.append(key)
        labelled = self._labelled = self._labelled.drop_vars(gone)
        found = super().call(name, *args, **options)
        if not isinstance(found, xr.Dataset):
            return found
        # Ours are read-only views of the input, where xarray's may be written to.
        uncut = [key for key in found if set(self._grouping.dims) - set(labelled[key].dims)]
        return found.assign({key: found.variables[key].copy() for key in uncut})

    def _values(
        self, stats: Any, variable: xr.Variable, grouping: Grouping, dims: Any, _: Any, options: Any
    ) -> dict[str, xr.Variable]:
        (stat,), is_cut = stats, bool(base.axes_of(variable, grouping.dims))
        options = options | {"if_empty": self._if_empty if is_cut else None}
        if options.get("min_count") and not base.skips(options["skipna"], variable.dtype):
            options["min_count"] = None
        found = super()._values(stats, variable, grouping, dims, None, options)[stat]
        if takes_q(stat) and variable.ndim and not base.axes_of(variable, dims):
            found = variable
        if grouping.keys and not is_cut and self._if_empty is not None:
            found = only_where(found, grouping.occupied)
        return {stat: found}

    def _order(
        self, variable: xr.Variable, left: list[Hashable], names: list[Hashable], q: list[Hashable]
    ) -> list[Hashable]:
        if isinstance(self._labelled, xr.Dataset):
            return [*q, *left, *names] if len(names) > 1 else [*names, *q, *left]
        return [*left, *q, *names] if len(names) > 1 else super()._order(variable, left, names, q)


def statistic_of(method: str) -> Statistic:
    return STATISTICS[method.removeprefix("cum")]


def takes_q(method: str) -> bool:
    return method in QUANTILES and not statistic_of(method).is_average


def _is_numeric_only(name: str) -> bool:
    return statistic_of(name).is_arithmetic and not takes_q(name)


def _is_numeric(array: xr.DataArray) -> bool:
    dtype = _dtype_of(array)
    return dtype.kind in "biufcm" or (dtype.kind == "M" and _averages_dates())


@functools.cache
def _averages_dates() -> bool:
    """Older versions of xarray drop them from a Dataset."""
    return bool(xr.Dataset({"dates": ("x", np.zeros(1, "M8[ns]"))}).mean())


def _dtype_of(array: xr.DataArray) -> Any:
    return array.dtype if origin_of(array.variable) is None else DATES


def _check_dtype(name: str, array: xr.DataArray, in_dataset: bool) -> None:
    """The accessor would drop a variable that it cannot reduce, where xarray may not."""
    dtype = _dtype_of(array)
    is_dropped = in_dataset and _is_numeric_only(name) and dtype.kind not in "biufcm"
    if not (is_dropped or suits(name.removeprefix("cum"), dtype)):
        raise TypeError(f"mgreduce has no {name} of {array.dtype} by groups")


def _each_spread(labelled: Any, dims: Collection[Hashable]) -> Any:
    """A Dataset in which every variable has those of these dimensions that any has."""
    if not isinstance(labelled, xr.Dataset):
        return labelled
    sizes = {dim: labelled.sizes[dim] for dim in dims if dim in labelled.dims}
    lacking = {key: a.variable for key, a in labelled.items() if set(sizes) - set(a.dims)}
    return labelled.assign({key: spread(variable, sizes) for key, variable in lacking.items()})
