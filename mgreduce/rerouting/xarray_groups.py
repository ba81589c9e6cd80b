"""The reductions of xarray's groups, as calls of ours.

xarray's results differ a little with and without flox. These are as whichever is in use.
"""

import importlib.util
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.inputs import is_lazy
from mgreduce.backends.arrays import on_gpu
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.rerouting.table import Route, has_no_exact_form
from mgreduce.xarray import base, operands
from mgreduce.xarray.group_arithmetic import OPERATORS, with_groups
from mgreduce.xarray.group_methods import DATES, GroupBy, origin_of, suits
from mgreduce.xarray.group_values import statistics_of
from mgreduce.xarray.grouping import Grouping, NamedKey

_HINTS = ("method", "engine", "reindex")  # flox's, on how to compute
_OURS = ("weights", "device", "strategy", "split_every")


def _reduction(name: str, groups: Any, *args: Any, **options: Any) -> Any:
    if unknown := [each for each in _OURS if each in options]:
        raise TypeError(f"xarray's groups take no {unknown[0]}")
    if name == "quantile":
        options = {k: v for k, v in options.items() if k != "interpolation" or v is not None}
    else:
        options = {k: v for k, v in options.items() if k not in _HINTS}
    labelled = operands.without_empty_chunks(groups._original_obj)
    with_flox = _uses_flox(labelled) and options.get("method", "linear") == "linear"
    kind = _WithFlox if with_flox or is_lazy(groups.encoded.codes.data) else _WithoutFlox
    return kind(labelled, groups).call(name, *args, **options)


def _uses_flox(labelled: Any) -> bool:
    if not xr.get_options()["use_flox"] or importlib.util.find_spec("flox") is None:
        return False
    variables = labelled.data_vars.values() if isinstance(labelled, xr.Dataset) else [labelled]
    # Asking for `data` would load a file that xarray has opened.
    return all(isinstance(a.dtype, np.dtype) and not on_gpu(a.variable._data) for a in variables)


def _grouping(groups: Any) -> Grouping:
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
        super().__init__(labelled, _grouping(groups))
        found = groups.encoded
        lacks_some = is_lazy(found.codes.data) or found.unique_coord.size != len(found.full_index)
        self._if_empty = np.nan if lacks_some else None

    def call(self, name: str, *args: Any, **options: Any) -> Any:
        labelled = self._labelled
        for array in labelled.values() if isinstance(labelled, xr.Dataset) else [labelled]:
            _check_dtype(name, array, in_dataset=array is not labelled)
        return getattr(self, name)(*args, **options)

    def _all(self, stats: list[str], dim: Any, keep_attrs: Any, weights: Any, options: Any) -> Any:
        (stat,) = stats
        options = {"if_empty": self._if_empty} | options
        found = super()._all(stats, dim, keep_attrs, weights, options)[stat]
        own = self._grouping.dims
        if isinstance(found, xr.Dataset) and not set(own) & set(
            self._reduced_dims(dim, self._labelled, None)
        ):
            sizes = {name: size for name, size in self._labelled.sizes.items() if name in own}
            for name, array in found.data_vars.items():
                found[name] = _spread(array.variable, sizes)
        return {stat: found}


class _WithFlox(_Rerouted):
    def call(self, name: str, *args: Any, fill_value: Any = None, **options: Any) -> Any:
        if isinstance(self._labelled, xr.Dataset) and _is_numeric_only(name):
            others = [n for n, array in self._labelled.items() if not _is_numeric(array)]
            self._labelled = self._labelled.drop_vars(others)
        if fill_value is not None:
            self._if_empty = fill_value
        elif options.get("min_count"):
            self._if_empty = np.nan
        return super().call(name, *args, **options)

    def _values(
        self, stats: Any, variable: xr.Variable, grouping: Grouping, dims: Any, _: Any, options: Any
    ) -> dict[str, xr.Variable]:
        (stat,), if_empty = stats, options["if_empty"]
        if not grouping.keys:
            return super()._values(stats, variable, grouping, dims, None, options)
        if not base.axes_of(variable, dims):
            return {stat: variable}
        if STATISTICS[stat].kind is Kind.TOTAL:
            options = options | {"min_count": options["min_count"] or None}
            if if_empty is None and grouping.may_be_empty:  # among labels that were given
                options["if_empty"] = STATISTICS[stat].identity
        elif if_empty is not None and (stat == "count" or if_empty is not np.nan):
            options = options | {"min_count": 1}  # A group of only NaN counts as empty.
        return statistics_of(stats, variable, grouping, dims, None, **options)

    def _order(
        self, variable: xr.Variable, left: list[Hashable], grouping: Grouping, q: list[Hashable]
    ) -> list[Hashable]:
        names = [key.name for key in grouping.keys]
        if isinstance(self._labelled, xr.Dataset) and names:
            if list(variable.dims) == left and not base.axes_of(variable, grouping.dims):
                return [*names, *left, *q]
            if len(grouping.dims) > 1:
                return [*left, *names, *q]
        return super()._order(variable, left, grouping, q)


class _WithoutFlox(_Rerouted):
    def call(self, name: str, *args: Any, **options: Any) -> Any:
        labelled = self._labelled
        if isinstance(labelled, xr.Dataset):
            of_pandas = [n for n, a in labelled.items() if not isinstance(a.dtype, np.dtype)]
            self._labelled = labelled = labelled.drop_vars(of_pandas)
        if name == "quantile":
            self._labelled = labelled.drop_vars(
                [n for n, c in labelled.coords.items() if not c.ndim]
            )
        return super().call(name, *args, **options)

    def _order(
        self, variable: xr.Variable, left: list[Hashable], grouping: Grouping, q: list[Hashable]
    ) -> list[Hashable]:
        names = [key.name for key in grouping.keys]
        if isinstance(self._labelled, xr.Dataset):
            return [*q, *left, *names] if len(names) > 1 else [*names, *q, *left]
        return (
            [*left, *q, *names] if len(names) > 1 else super()._order(variable, left, grouping, q)
        )


def _spread(variable: xr.Variable, sizes: dict[Hashable, int]) -> xr.Variable:
    lacking = {name: size for name, size in sizes.items() if name not in variable.dims}
    return variable.set_dims(lacking | dict(variable.sizes))


def _is_numeric_only(name: str) -> bool:
    return name != "quantile" and STATISTICS[name.removeprefix("cum")].is_arithmetic


def _is_numeric(array: xr.DataArray) -> bool:
    return array.dtype.kind in "biufcmM" or origin_of(array.variable) is not None


def _check_dtype(name: str, array: xr.DataArray, in_dataset: bool) -> None:
    """The accessor would drop a variable that it cannot reduce, where xarray may not."""
    dtype = array.dtype if origin_of(array.variable) is None else DATES
    is_dropped = in_dataset and _is_numeric_only(name) and dtype.kind not in "biufcmM"
    if not (is_dropped or suits(name.removeprefix("cum"), dtype)):
        raise TypeError(f"mgreduce has no {name} of {array.dtype}")


def _arithmetic(name: str, groups: Any, other: Any) -> Any:
    """It rounds nothing that xarray's does not, but makes a far smaller graph."""
    labelled, codes = groups._original_obj, groups.encoded.codes
    is_plain = len(groups.groupers) == 1 and codes.ndim == 1 and not is_lazy(codes.data)
    if not (is_plain and isinstance(other, xr.DataArray | xr.Dataset)):
        return NotImplemented
    (grouper,) = groups.groupers
    if not labelled.chunks or grouper.name not in other.indexes or (codes.data < 0).any():
        return NotImplemented
    scalars = {n: c.variable for n, c in other.coords.items() if not c.ndim}
    along = {grouper.name: other.sizes[grouper.name]}
    other = other.assign_coords({n: _spread(scalar, along) for n, scalar in scalars.items()})
    return with_groups(name, labelled, _grouping(groups), other)


_GROUPS = "xarray.core.groupby:DataArrayGroupBy xarray.core.groupby:DatasetGroupBy"
_ALL = f"{_GROUPS} xarray.core.resample:DataArrayResample xarray.core.resample:DatasetResample"

ROUTES: list[Route] = [
    (_ALL, "all any count cumsum max mean median min prod quantile std sum var", _reduction),
    (_ALL, "cumprod", has_no_exact_form),
    (_GROUPS, " ".join(OPERATORS), _arithmetic),
]
