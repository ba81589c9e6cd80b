"""Statistics for each group of positions that have the same label, or labels in the same bin."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from mgreduce.api import arguments
from mgreduce.api.groups import QUANTILES, per_key, statistics
from mgreduce.api.inputs import is_lazy
from mgreduce.api.inputs.lossless import EVERY_INTEGER, filled
from mgreduce.api.intervals import Intervals
from mgreduce.api.keys import Key, joined, unfolded
from mgreduce.api.labels import as_labels
from mgreduce.api.summary import statistic_names
from mgreduce.api.weights import weights_for
from mgreduce.backends.arrays import to_host
from mgreduce.operators.dtypes import can_be_missing, has_statistic
from mgreduce.operators.ranks import METHODS
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import DEFAULT_STATS, GROUP_STATS, POSITIONS
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Accessor, Dims, Labelled, method_for
from mgreduce.xarray.operands import Operand
from mgreduce.xarray.quantiles import Quantiles, checked_q, has_quantile
from mgreduce.xarray.reductions import Reductions
from mgreduce.xarray.statistics import Statistics

_OPTIONS = ("device", "strategy", "split_every")
_DESCRIBED = (*GROUP_STATS, *POSITIONS, "median")


class Groups(Accessor[Labelled]):
    def groupby(
        self, by: Operand | Sequence[Operand], *, groups: Any = None
    ) -> "GroupBy[Labelled]":
        """Groups by a DataArray, a name, or a part of a date such as "time.month"; or by a list.

        `groups` chooses the labels and their order, for each key of a list. A lazy `by` needs it.
        """
        return GroupBy(self._labelled, by, groups)

    def groupby_bins(
        self,
        group: Operand,
        bins: Any,
        right: bool = True,
        labels: Any = None,
        precision: int = 3,
        include_lowest: bool = False,
    ) -> "GroupBy[Labelled]":
        """Groups by the bins of `pandas.cut`, along a dimension whose name ends in `_bins`."""

        def cut(values: Any) -> tuple[Intervals, Any]:
            found = Intervals.of(bins, values, right, include_lowest)
            if isinstance(bins, pd.IntervalIndex):
                return found, bins
            how = {"precision": precision, "include_lowest": include_lowest}
            names = range(len(found.ends)) if labels is False else labels
            named = pd.cut(found.edges[:0], found.edges, found.right, names, **how)
            return found, named.categories

        return GroupBy(self._labelled, group, None, cut)


class GroupBy(Statistics[Labelled]):
    """What `.mg.groupby` returns. By default its methods reduce the dimensions of the labels."""

    def __init__(
        self,
        labelled: Labelled,
        by: Operand | Sequence[Operand],
        groups: Any,
        cut: Callable[[Any], tuple[Intervals, Any]] | None = None,
    ) -> None:
        """`cut` gives the bins for some labels, and their names."""
        given: list[Any] = [(by, groups)]
        if isinstance(by, list | tuple) and by and not cut:
            given = list(zip(by, per_key(groups, len(by), "groups"), strict=True))
        arrays = []
        for each, _ in given:
            labelled, array = operands.paired(labelled, each, "by", exact=True)
            if not array.ndim or not set(array.dims) <= set(labelled.dims):
                raise ValueError(
                    f"by must have some of the dimensions {tuple(labelled.dims)}, not {array.dims}"
                )
            arrays.append(array)
        dims = list(dict.fromkeys(name for array in arrays for name in array.dims))
        self._coords: dict[Hashable, xr.Variable] = {}
        keys = []
        for array, (_, own) in zip(arrays, given, strict=True):
            key, coordinate = _key(array, dims, own, cut)
            if (name := coordinate.dims[0]) in self._coords:
                raise ValueError(f"two keys are named {name!r}; rename one")
            self._coords[name] = coordinate
            keys.append(key)
            if isinstance(labelled, xr.Dataset) and array.name in labelled.data_vars and not cut:
                labelled = labelled.drop_vars([name])
            # Weights must agree with the labels' coordinates too.
            along = array.drop_vars([n for n, coord in array.coords.items() if not coord.ndim])
            labelled = labelled.assign_coords(operands.shared_coords(labelled, along))
        labels, self._groups = joined(keys)
        self._labelled, self._by = labelled, gaps.holding(dims, labels)
        self._may_be_empty = groups is not None or cut is not None or len(keys) > 1

    def median(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The middle value, or the exact mean of the middle two, rounded once."""
        return self._reduce("median", dim, keep_attrs, options, skipna=skipna)

    def _at(
        self,
        q: ArrayLike,
        dim: Dims = None,
        *,
        method: str = "linear",
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        _stat: str = "quantile",
        **options: Any,
    ) -> Labelled:
        q = checked_q(q)
        if _stat in {*self._labelled.dims, *self._coords} - set(self._by.dims):
            raise ValueError(f"there is a dimension {_stat!r} already; rename it first")
        found = self._reduce(_stat, dim, keep_attrs, options, skipna=skipna, q=q, method=method)
        return found.assign_coords({_stat: q})

    quantile = method_for(
        "quantile", _at, "The exact quantiles `q`, which become the coordinate `quantile`."
    )
    percentile = method_for("percentile", _at, "As `quantile`, with `q` from 0 to 100.")

    def _position(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        fill_value: Any = None,
        keep_attrs: bool | None = None,
        _stat: str = "argmin",
        **options: Any,
    ) -> Labelled:
        own = {"skipna": skipna, "fill_value": fill_value, "labelled": _stat not in POSITIONS}
        return self._reduce(_stat.replace("idx", "arg"), dim, keep_attrs, options, **own)

    argmin = method_for("argmin", _position, "The first index of the least value, for `isel`.")
    argmax = method_for("argmax", _position, "The first index of the greatest value, for `isel`.")
    idxmin = method_for("idxmin", _position, "The coordinate at `argmin`; NaN if there is none.")
    idxmax = method_for("idxmax", _position, "The coordinate at `argmax`; NaN if there is none.")

    def describe(
        self,
        dim: Dims = None,
        *,
        stats: Iterable[str] = DEFAULT_STATS,
        skipna: bool = True,
        ddof: float = 0,
        fill_value: Any = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Any:
        """A Dataset with a variable for each statistic; for a Dataset, a dict of them.

        `fill_value` is for positions that are lacking.
        """
        names = list(statistic_names(stats, _DESCRIBED))
        options = base.checked("groupby().describe", options, _OPTIONS)
        options |= {"skipna": skipna, "ddof": ddof, "fill_value": fill_value}
        found = self._all(names, dim, keep_attrs, None, options)
        if isinstance(self._labelled, xr.Dataset):
            return found
        return xr.Dataset({s: each.variable for s, each in found.items()}, found[names[0]].coords)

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
        return self._all([stat], dim, keep_attrs, weights, options)[stat]

    def _all(
        self,
        stats: list[str],
        dim: Dims,
        keep_attrs: bool | None,
        weights: Operand,
        options: dict[str, Any],
    ) -> dict[str, Labelled]:
        labelled, by, factors = self._labelled, self._by, None
        coords: xr.Coordinates = labelled.coords
        if weights is not None:
            labelled, weights = operands.paired(labelled, weights, "weights")
            weights = gaps.with_numpy_dtypes(weights)
            # The data may have changed its order.
            before = xr.DataArray(by, base.coords_without(coords, set(coords.dims) - set(by.dims)))
            by = xr.align(labelled, before, join="left", copy=False)[1].variable
            coords, factors = operands.shared_coords(labelled, weights), weights.variable
        dims, labelled = self._dims(dim, labelled, weights), gaps.with_numpy_dtypes(labelled)
        if len(dims) > 1 and (placed := [stat for stat in stats if stat in POSITIONS]):
            raise ValueError(f"{placed[0]} is along one dimension, not {dims}; stack them first")
        known: dict[int, dict[str, xr.Variable]] = {}  # by the id of the variable

        def suits(stat: str, dtype: Any) -> bool:
            if stat in QUANTILES:
                return has_quantile(stat, dtype)
            return has_statistic(dtype, stat) and (factors is None or base.is_number(dtype))

        def reduced(stat: str, given: xr.Variable) -> xr.Variable:
            variable = operands.broadcast(given, factors)
            if not base.axes_of(variable, by.dims):
                return self._same_for_all(stat, variable, factors, dims, options)
            if stat not in known.get(id(given), ()):
                own = [each for each in stats if each == stat or suits(each, variable.dtype)]
                known[id(given)] = self._by_groups(own, variable, by, factors, dims, **options)
            return known[id(given)][stat]

        coords = base.coords_without(coords, dims).assign(self._coords)
        return {
            stat: base.each_variable(
                labelled,
                functools.partial(reduced, stat),
                dims,
                functools.partial(suits, stat),
                keep_attrs,
                coords,
            )
            for stat in stats
        }

    def _dims(self, dim: Dims, labelled: Labelled, weights: xr.DataArray | None) -> list[Hashable]:
        dims = base.named_dims(self._by.dims if dim is None else dim, labelled, weights)
        if not set(self._by.dims) <= set(dims):
            raise ValueError(f"dim must include those of the groups, {self._by.dims}, not {dims}")
        for name in self._coords:
            if name not in dims and name in base.named_dims(None, labelled, weights):
                raise ValueError(f"there is a dimension {name!r} already; rename it, or by")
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
        whole, found, statistic = xr.DataArray(variable), variable, STATISTICS[stat]
        how = {k: v for k, v in options.items() if k != "ddof" or statistic.kind is Kind.SPREAD}
        how.pop("fill_value", None)
        if stat in QUANTILES and own:
            del how["strategy"]
            found = getattr(Quantiles(whole), stat)(dim=own, **how).variable
        elif stat not in (*QUANTILES, *POSITIONS):
            named = None if weights is None else xr.DataArray(weights)
            how |= {"skipna": True} if statistic.always_skips else {}
            found = Reductions(whole)._reduce(stat, own, False, {}, weights=named, **how).variable
        sizes = {name: len(coordinate) for name, coordinate in self._coords.items()}
        last = {stat: len(options["q"])} if np.ndim(options.get("q", 0)) else {}
        if len(sizes) > 1:
            return found.set_dims({**found.sizes, **sizes, **last}).transpose(..., *sizes, *last)
        return found.set_dims({**sizes, **found.sizes, **last}).transpose(..., *last)

    def _by_groups(
        self,
        stats: list[str],
        variable: xr.Variable,
        by: xr.Variable,
        weights: xr.Variable | None,
        dims: list[Hashable],
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
        fill_value: Any = None,
        labelled: bool = False,
        **options: Any,
    ) -> dict[str, xr.Variable]:
        """If `labelled`, positions become their coordinate, and `fill_value` is one of that."""
        variable = operands.broadcast(variable, by)
        axes: tuple[int, ...] = base.axes_of(variable, dims)
        dtypes = [each.dtype for each in (variable, weights) if each is not None]
        data, labels = gaps.for_skipna(variable.data, skipna), operands.beside(by, variable)
        if weights is not None:
            options["weights"] = weights_for(operands.beside(weights, variable), data, None)
        left: list[Hashable] = base.dims_left(variable, dims, keepdims=False)
        names = [*left[: axes[0]], *self._coords, *left[axes[0] :]]
        counts = tuple(map(len, self._coords.values()))

        def skipped(stat: str) -> bool:
            return not STATISTICS[stat].always_skips and base.skips(skipna, *dtypes, stat=stat)

        def fill(stat: str) -> Any:
            if stat in POSITIONS:  # They stay integers, for `isel`.
                return -1 if labelled else fill_value
            is_whole = STATISTICS[stat].side and not can_be_missing(variable.dtype)
            lacks_nan = is_whole or stat in QUANTILES
            return np.nan if self._may_be_empty and lacks_nan else None

        has_gaps: bool = skipped("sum") or np.ma.isMaskedArray(data)
        checks_count: bool = min_count is not None and has_gaps
        alike: dict[Any, list[str]] = {}
        for stat in dict.fromkeys([*stats, *["count"] * checks_count]):
            alike.setdefault(fill(stat), []).append("nan" * skipped(stat) + stat)
        found = {}
        for value, some in alike.items():
            own = statistics(data, labels, some, axes, self._groups, fill_value=value, **options)
            for name, values in own.items():
                stat, first = name.removeprefix("nan"), values.ndim - len(left) - 1
                values = unfolded(values, first + axes[0], counts)
                if labelled:
                    lacks = self._may_be_empty or skipped(stat) or np.ma.isMaskedArray(data)
                    values = self._coordinate_at(filled(values, -1), lacks, fill_value)
                elif STATISTICS[stat].kind is Kind.TOTAL and values.dtype.kind in "iu":
                    values = filled(values, 0)
                found[stat] = gaps.result([stat] * first + names, values)
                if value is np.nan and _may_round(stat, variable.dtype, options.get("method")):
                    how = {"dask": "parallelized", "output_dtypes": [float]}
                    found[stat] = xr.apply_ufunc(_unrounded, found[stat], **how)  # type: ignore[arg-type]
        if checks_count:
            found["sum"] = found["sum"].where(found["count"] >= arguments.least_count(min_count))
        order = self._order(variable, dims)
        return {stat: found[stat].transpose(*order, ...) for stat in stats}

    def _coordinate_at(self, positions: Any, may_lack: bool, fill_value: Any) -> Any:
        """On the host, where coordinates are. A position of -1 has none."""
        (dim,) = self._by.dims
        if dim not in self._labelled.coords:
            raise KeyError(f"the dimension {dim!r} has no coordinate; use argmin or argmax")
        table = xr.Variable([dim], self._labelled[dim].values)
        if may_lack:
            last = xr.Variable([dim], np.arange(len(table) + 1) == len(table))
            other = {} if fill_value is None else {"other": fill_value}
            table = table[np.arange(len(last)) % len(table)].where(~last, **other)
        look_up = functools.partial(_taken, table.values)
        if is_lazy(positions):
            return positions.map_blocks(look_up, meta=np.empty((0,) * positions.ndim, table.dtype))
        return look_up(positions)

    def _order(self, variable: xr.Variable, dims: list[Hashable]) -> list[Hashable]:
        """As in xarray: a Dataset has one key's groups first, and several last.

        A DataArray has them in place of the labels' dimension if that is one, and else last.
        """
        left: list[Hashable] = base.dims_left(variable, dims, keepdims=False)
        is_dataset = isinstance(self._labelled, xr.Dataset)
        if is_dataset and len(self._coords) == 1:
            return [*self._coords, *left]
        if is_dataset or self._by.ndim > 1:
            return [*left, *self._coords]
        at: int = len(set(left) & set(variable.dims[: variable.dims.index(self._by.dims[0])]))
        return [*left[:at], *self._coords, *left[at:]]


def _key(by: xr.DataArray, dims: list[Hashable], groups: Any, cut: Any) -> tuple[Key, xr.Variable]:
    """With labels that have all of these dimensions; and the coordinate of its groups."""
    name, own = "group" if by.name is None else by.name, gaps.holding(by.dims, as_labels(by))
    if groups is None and cut is None and own.chunks is not None:
        raise ValueError("by is lazy, so the result's shape is unknown; give groups=, or load it")
    with base.gpu_context(own):
        labels = own.data.transpose([by.dims.index(each) for each in dims if each in by.dims])
        labels = labels[tuple(slice(None) if each in by.dims else None for each in dims)]
        bins, named = cut(labels) if cut else (None, None)
        key = Key.of(labels, by, groups, bins)
    if cut:
        return key, xr.Variable([f"{name}_bins"], named, by.attrs)
    return key, xr.Variable([name], key.groups, by.attrs)


def _taken(table: np.ndarray, positions: Any) -> np.ndarray:
    return table[to_host(positions)]


def _may_round(stat: str, element: np.dtype, method: str | None) -> bool:
    """Whether it is one of the elements, which a float64 may not hold."""
    picks = STATISTICS[stat].kind is Kind.EXTREME or (method and not METHODS[method].interpolates)
    return bool(picks) and element.kind in "iu" and element.itemsize == 8


def _unrounded(picked: Any) -> Any:
    if (abs(picked) >= EVERY_INTEGER).any():
        raise OverflowError(
            "where groups may be empty, results are float64, which would round these integers; "
            "leave groups= out, or convert the data to floats"
        )
    return picked
