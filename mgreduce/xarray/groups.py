"""Statistics for each group of positions that have the same label."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api import arguments
from mgreduce.api.groups import by_groups
from mgreduce.api.inputs.lossless import EVERY_INTEGER, filled
from mgreduce.api.labels import as_groups, as_labels, groups_of
from mgreduce.api.weights import weights_for
from mgreduce.operators.dtypes import can_be_missing, has_statistic
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Dims, Labelled
from mgreduce.xarray.operands import Operand
from mgreduce.xarray.reductions import Reductions
from mgreduce.xarray.statistics import Statistics

_OPTIONS = ("device", "strategy", "split_every")


class GroupBy(Statistics[Labelled]):
    """What `.mg.groupby` returns. By default its methods reduce the dimensions of the labels."""

    def __init__(self, labelled: Labelled, by: Operand, groups: Any) -> None:
        labelled, by = operands.paired(labelled, by, "by", exact=True)
        if not by.ndim or not set(by.dims) <= set(labelled.dims):
            raise ValueError(
                f"by must have some of the dimensions {tuple(labelled.dims)}, not {by.dims}"
            )
        self._name = "group" if by.name is None else by.name
        self._by = gaps.holding(by.dims, as_labels(by), by.attrs)
        self._groups = _groups(groups, self._by, by)
        self._may_be_empty = groups is not None
        is_variable = isinstance(labelled, xr.Dataset) and self._name in labelled.data_vars
        labelled = labelled.drop_vars([self._name] if is_variable else [])
        # Weights must agree with the labels' coordinates too.
        along = by.drop_vars([name for name, coord in by.coords.items() if not coord.ndim])
        self._labelled = labelled.assign_coords(operands.shared_coords(labelled, along))

    def _reduce(
        self,
        stat: str,
        dim: Dims,
        keep_attrs: bool | None,
        options: dict[str, Any],
        *,
        weights: Operand = None,
        **own: Any,
    ) -> Labelled:
        options = base.checked(f"groupby().{stat}", options, _OPTIONS) | own
        labelled, by, factors = self._labelled, self._by, None
        coords: xr.Coordinates = labelled.coords
        if weights is not None:
            labelled, weights = operands.paired(labelled, weights, "weights")
            weights = gaps.with_numpy_dtypes(weights)
            # The data may have changed its order.
            before = xr.DataArray(by, base.coords_without(coords, set(coords.dims) - set(by.dims)))
            by = xr.align(labelled, before, join="left", copy=False)[1].variable
            coords, factors = operands.shared_coords(labelled, weights), weights.variable
        dims = self._dims(dim, labelled, weights)

        def reduced(variable: xr.Variable) -> xr.Variable:
            variable = operands.broadcast(variable, factors)
            if base.axes_of(variable, by.dims):
                return self._by_groups(stat, variable, by, factors, dims, **options)
            return self._same_for_all(stat, variable, factors, dims, options)

        def suits(dtype: Any) -> bool:
            return has_statistic(dtype, stat) and (factors is None or base.is_number(dtype))

        labels = xr.Variable([self._name], self._groups, by.attrs)
        coords = base.coords_without(coords, dims).assign({self._name: labels})
        return base.each_variable(labelled, reduced, dims, suits, keep_attrs, coords)

    def _dims(self, dim: Dims, labelled: Labelled, weights: xr.DataArray | None) -> list[Hashable]:
        dims = base.named_dims(self._by.dims if dim is None else dim, labelled, weights)
        if not set(self._by.dims) <= set(dims):
            raise ValueError(f"dim must include those of the groups, {self._by.dims}, not {dims}")
        if self._name not in dims and self._name in base.named_dims(None, labelled, weights):
            raise ValueError(f"there is a dimension {self._name!r} already; rename it, or by")
        return dims

    def _same_for_all(
        self,
        stat: str,
        variable: xr.Variable,
        weights: xr.Variable | None,
        dims: list[Hashable],
        options: dict[str, Any],
    ) -> xr.Variable:
        """As in xarray, a Dataset's variable that the labels do not cut is whole in each group."""
        own = [name for name in variable.dims if name in dims] if variable.ndim else None
        named = None if weights is None else xr.DataArray(weights)
        whole = Reductions(xr.DataArray(variable))
        found = whole._reduce(stat, own, False, {}, weights=named, **options).variable
        return found.set_dims({self._name: len(self._groups), **found.sizes})

    def _by_groups(
        self,
        stat: str,
        variable: xr.Variable,
        by: xr.Variable,
        weights: xr.Variable | None,
        dims: list[Hashable],
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
        **options: Any,
    ) -> xr.Variable:
        variable = operands.broadcast(variable, by)
        order = self._order(variable, dims)
        own = [name for name in variable.dims if name in dims]
        axes = base.axes_of(variable, dims)
        dtypes = [each.dtype for each in (variable, weights) if each is not None]
        statistic = STATISTICS[stat]
        skipped = not statistic.always_skips and base.skips(skipna, *dtypes, stat=stat)
        widened = self._may_be_empty and statistic.side and not can_be_missing(variable.dtype)
        if widened:
            options["fill_value"] = np.nan
        data, labels = gaps.for_skipna(variable.data, skipna), operands.beside(by, variable)
        if weights is not None:
            options["weights"] = weights_for(operands.beside(weights, variable), data, None)
        names = [
            self._name if name == own[0] else name for name in variable.dims if name not in own[1:]
        ]

        def reduced(stat: str) -> Any:
            skipna = skipped or STATISTICS[stat].always_skips
            return by_groups(data, labels, [stat], axes, self._groups, skipna=skipna, **options)[0]

        values = reduced(stat)
        whole_sums = statistic.kind is Kind.TOTAL and values.dtype.kind in "iu"
        found = gaps.result(names, filled(values, 0) if whole_sums else values)
        if widened and variable.dtype.itemsize == 8:
            found = xr.apply_ufunc(_unrounded, found, dask="parallelized", output_dtypes=[float])
        if (skipped or np.ma.isMaskedArray(data)) and min_count is not None:
            counts = xr.Variable(names, reduced("count"))
            found = found.where(counts >= arguments.least_count(min_count))
        return found.transpose(*order)

    def _order(self, variable: xr.Variable, dims: list[Hashable]) -> list[Hashable]:
        """xarray puts the groups first in a Dataset; else in place of their dimension, or last."""
        left: list[Hashable] = base.dims_left(variable, dims, keepdims=False)
        if isinstance(self._labelled, xr.Dataset):
            return [self._name, *left]
        if self._by.ndim > 1:
            return [*left, self._name]
        (grouped,) = self._by.dims
        kept = [name for name in variable.dims if name in (grouped, *left)]
        return [self._name if name == grouped else name for name in kept]


def _unrounded(extremes: Any) -> Any:
    if (abs(extremes) >= EVERY_INTEGER).any():
        raise OverflowError(
            "with groups=, extremes are float64, which would round these integers; "
            "leave groups= out, or convert the data to floats"
        )
    return extremes


def _groups(given: Any, by: xr.Variable, original: xr.DataArray) -> np.ndarray:
    if given is None and by.chunks is not None:
        raise ValueError("by is lazy, so the result's shape is unknown; give groups=, or load it")
    with base.gpu_context(by):
        return groups_of(by.data.ravel(), original) if given is None else as_groups(given, by.dtype)
