"""Statistics by groups, with xarray's dimensions, coordinates and attributes."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, Generic

import numpy as np
import xarray as xr

from mgreduce.api.groups import QUANTILES
from mgreduce.api.inputs import dates
from mgreduce.api.inputs.loans import reading_loans
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS, Kind, Units
from mgreduce.options import POSITIONS
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Dims, Labelled
from mgreduce.xarray.group_values import statistics_of
from mgreduce.xarray.grouping import Grouping
from mgreduce.xarray.operands import Operand
from mgreduce.xarray.quantiles import has_quantile

DATES = np.dtype("M8[us]")  # It has the statistics that cftime's dates have.


class GroupResults(Generic[Labelled]):
    def __init__(self, labelled: Labelled, grouping: Grouping) -> None:
        self._labelled: Labelled = labelled
        self._grouping = grouping

    def _all(
        self,
        stats: list[str],
        dim: Dims,
        keep_attrs: bool | None,
        weights: Operand,
        options: dict[str, Any],
    ) -> dict[str, Labelled]:
        labelled, grouping, factors = self._labelled, self._grouping, None
        coords: xr.Coordinates = labelled.coords
        if weights is not None:
            labelled, weights = operands.paired(labelled, weights, "weights")
            weights = gaps.with_numpy_dtypes(weights)
            # The data may have changed its order.
            along = base.coords_without(coords, set(coords.dims) - set(grouping.dims))
            before = xr.DataArray(grouping.labels, along)
            after = xr.align(labelled, before, join="left", copy=False)[1]
            grouping = replace(grouping, labels=after.variable)
            coords, factors = operands.shared_coords(labelled, weights), weights.variable
        dims = self._reduced_dims(dim, labelled, weights)
        kept = [name for name in grouping.dims if name not in dims]
        if len(kept) == len(grouping.dims):  # No group is reduced, so none is in the result.
            grouping, kept = Grouping(), []
        if len(dims + kept) != 1 and (placed := [stat for stat in stats if stat in POSITIONS]):
            raise ValueError(
                f"{placed[0]} is along one dimension, not {dims + kept}; stack them first"
            )
        coords = base.coords_without(coords, dims)
        for key in grouping.keys:
            if key.name not in dims and key.name in base.named_dims(None, labelled, weights):
                raise ValueError(f"there is a dimension {key.name!r} already; rename it, or by")
            coords = coords.assign(key.coords)
        grouping, labelled = grouping.at_each_position(kept), gaps.with_numpy_dtypes(labelled)
        if isinstance(labelled, xr.Dataset):
            labelled = labelled.drop_vars([name for name in labelled if name in coords])

        def reduced(variable: xr.Variable, some: list[str]) -> dict[str, xr.Variable]:
            variable = operands.broadcast(variable, factors)
            found = self._values(some, variable, grouping, dims + kept, factors, options)
            return {s: self._arranged(s, each, variable, grouping) for s, each in found.items()}

        keep, is_weighted = base.parts_keep_attrs(keep_attrs), factors is not None
        return _of_each_variable(labelled, stats, reduced, dims, is_weighted, keep, coords)

    def _reduced_dims(
        self, dim: Dims, labelled: Labelled, weights: xr.DataArray | None
    ) -> list[Hashable]:
        own = self._grouping.dims
        dims: list[Hashable] = base.named_dims(
            [name for name in own if name in labelled.dims] if dim is None else dim,
            labelled,
            weights,
        )
        # The codes of seasons that overlap have a dimension of their own.
        return dims + [name for name in own if name not in labelled.dims and set(dims) & set(own)]

    def _values(
        self,
        stats: list[str],
        variable: xr.Variable,
        grouping: Grouping,
        dims: list[Hashable],
        weights: xr.Variable | None,
        options: dict[str, Any],
    ) -> dict[str, xr.Variable]:
        """As in xarray, a Dataset's variable that the labels do not cut is whole in each group."""
        if base.axes_of(variable, grouping.dims):
            return statistics_of(stats, variable, grouping, dims, weights, **options)
        found = dict.fromkeys(stats, variable)
        if weights is None and not base.axes_of(variable, dims):
            stats = [stat for stat in stats if _changes_a_lone_value(stat, variable)]
        if stats:
            found |= statistics_of(stats, variable, Grouping(), dims, weights, **options)
        if np.ndim(options.get("q", 0)):
            return {s: spread(each, {s: len(options["q"])}) for s, each in found.items()}
        return found

    def _arranged(
        self, stat: str, found: xr.Variable, variable: xr.Variable, grouping: Grouping
    ) -> xr.Variable:
        """With all of the groups' dimensions, in xarray's order."""
        names = [key.name for key in grouping.keys]
        found = spread(found, {name: grouping.sizes[name] for name in names})
        own = dict.fromkeys([*variable.dims, *grouping.dims])
        left = [name for name in own if name in found.dims and name not in names]
        q: list[Hashable] = [stat] if stat in QUANTILES and stat in found.dims else []
        return found.transpose(*(self._order(variable, left, names, q) if names else q + left))

    def _order(
        self, variable: xr.Variable, left: list[Hashable], names: list[Hashable], q: list[Hashable]
    ) -> list[Hashable]:
        """A Dataset has one key's groups first, and several last.

        A DataArray has them in place of the labels' dimension if that is one, and else last.
        """
        at: int = len(left)
        own = self._grouping.dims
        if isinstance(self._labelled, xr.Dataset):
            at = 0 if len(names) == 1 else at
        elif len(own) == 1:
            at = len(set(left) & set(variable.dims[: variable.dims.index(own[0])]))
        return [*left[:at], *names, *left[at:], *q]


def spread(variable: xr.Variable, sizes: Mapping[Hashable, int]) -> xr.Variable:
    """A view that starts with those of these dimensions that it lacked."""
    lacking = {name: size for name, size in sizes.items() if name not in variable.dims}
    return variable.set_dims(lacking | dict(variable.sizes)) if lacking else variable


def origin_of(variable: xr.Variable) -> Any:
    """Of cftime's dates. Only objects are read to tell."""
    return dates.origin_of(variable.data) if variable.dtype == object else None


def suits(stat: str, dtype: Any) -> bool:
    return bool(has_quantile(stat, dtype) if stat in QUANTILES else has_statistic(dtype, stat))


def _changes_a_lone_value(stat: str, variable: xr.Variable) -> bool:
    kind = STATISTICS[stat].kind
    if variable.ndim:
        return stat not in QUANTILES and kind in (Kind.COUNT, Kind.SPREAD, Kind.TRUTH)
    return kind is not Kind.POSITION


@reading_loans()
def _of_each_variable(
    labelled: Labelled,
    stats: list[str],
    reduced: Callable[[xr.Variable, list[str]], dict[str, xr.Variable]],
    dims: list[Hashable],
    is_weighted: bool,
    keep: bool,
    coords: xr.Coordinates,
) -> dict[str, Labelled]:
    """As `base.each_variable`, for several statistics at once. Dates go to `reduced` as times."""

    def results(variable: xr.Variable) -> dict[str, xr.Variable]:
        origin = origin_of(variable)
        dtype = variable.dtype if origin is None else DATES
        takes = not is_weighted or base.is_number(dtype)
        own, found = [stat for stat in stats if takes and suits(stat, dtype)], {}
        if isinstance(labelled, xr.DataArray) and own != stats:
            own, origin = stats, None  # They raise, and name the dtype.
        elif not base.axes_of(variable, dims):
            found = dict.fromkeys(stats, variable)
        given = variable
        if own and origin is not None:
            given = xr.Variable(variable.dims, dates.as_durations(variable.data, origin))
        with base.gpu_context(variable):
            for stat, each in (reduced(given, own) if own else {}).items():
                if origin is not None and STATISTICS[stat].units is Units.SAME:
                    each = xr.Variable(each.dims, dates.as_dates(each.data, origin))
                found[stat] = each
        for stat, each in found.items():
            found[stat] = each.copy(deep=False)
            found[stat].attrs = variable.attrs if keep else {}
        return found

    if isinstance(labelled, xr.DataArray):
        found = results(labelled.variable)
        return {stat: xr.DataArray(found[stat], coords, name=labelled.name) for stat in stats}
    every = {name: results(labelled.variables[name]) for name in labelled}
    attrs = labelled.attrs if keep else None
    return {
        stat: xr.Dataset({n: own[stat] for n, own in every.items() if stat in own}, coords, attrs)
        for stat in stats
    }
