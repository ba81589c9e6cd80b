"""The methods of groups."""

import functools
from collections.abc import Iterable
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from mgreduce.api.groups import QUANTILES
from mgreduce.api.inputs import is_lazy
from mgreduce.api.summary import statistic_names
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS
from mgreduce.options import DEFAULT_STATS, GROUP_STATS, POSITIONS
from mgreduce.xarray import base
from mgreduce.xarray.base import Dims, Labelled, method_for
from mgreduce.xarray.group_arithmetic import Arithmetic
from mgreduce.xarray.group_results import GroupResults
from mgreduce.xarray.group_values import running_sums
from mgreduce.xarray.operands import Operand
from mgreduce.xarray.quantiles import checked_q
from mgreduce.xarray.scans import Scans
from mgreduce.xarray.statistics import Statistics

_OPTIONS = ("device", "strategy", "split_every")
_DESCRIBED = (*GROUP_STATS, *POSITIONS, "median")


class GroupBy(GroupResults[Labelled], Statistics[Labelled], Arithmetic):
    """What `.mg.groupby` returns. By default its methods reduce the dimensions of the labels."""

    def _truth(
        self,
        dim: Dims = None,
        *,
        keep_attrs: bool | None = None,
        _stat: str = "any",
        **options: Any,
    ) -> Labelled:
        return self._reduce(_stat, dim, keep_attrs, options)

    any = method_for("any", _truth, "Whether any value is nonzero.")
    all = method_for("all", _truth, "Whether every value is nonzero.")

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
        if _stat in {*self._labelled.dims, *self._grouping.sizes} - set(self._grouping.dims):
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
        own = {"skipna": skipna, "fill_value": fill_value}
        if _stat not in POSITIONS:
            along = self._reduced_dims(dim, self._labelled, None)[0]
            if along not in self._labelled.coords:
                raise KeyError(f"the dimension {along!r} has no coordinate; use argmin or argmax")
            own["coordinate"] = self._labelled[along].variable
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

    def cumsum(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        dtype: DTypeLike | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """Each exact sum so far within its group, rounded once, in the data's own place."""
        labelled, grouping = self._labelled, self._grouping
        dims = self._reduced_dims(dim, labelled, None)
        keep = base.parts_keep_attrs(keep_attrs)
        if not set(dims) & set(grouping.dims):
            scan = Scans(labelled).cumsum
            return scan(dims, skipna=skipna, dtype=dtype, keep_attrs=keep, device=device)
        if len(dims) != 1 or tuple(dims) != grouping.dims:
            raise ValueError(
                "a cumsum by groups takes one dimension, which must be the labels' only one"
            )
        if is_lazy(grouping.labels.data):
            raise ValueError("a cumsum by groups needs their labels in memory; load by first")

        def scanned(variable: xr.Variable) -> xr.Variable:
            if dims[0] not in variable.dims:
                return variable
            return running_sums(variable, grouping, skipna, dtype=dtype, device=device)

        has_sum = functools.partial(has_statistic, stat="sum")
        return base.each_variable(labelled, scanned, dims, has_sum, keep, labelled.coords)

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
        takes_dtype = STATISTICS[stat].is_arithmetic and stat not in QUANTILES
        options = base.checked(f"groupby().{stat}", options, ("dtype",) * takes_dtype + _OPTIONS)
        return self._all([stat], dim, keep_attrs, weights, options | own)[stat]
