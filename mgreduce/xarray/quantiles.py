"""Quantiles, along a dimension of their own."""

import functools
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from mgreduce.api.quantiles import find_quantiles
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS
from mgreduce.xarray import base, dates, gaps, operands
from mgreduce.xarray.base import Accessor, Dims, Labelled, method_for
from mgreduce.xarray.operands import Operand

_OPTIONS = ("keepdims", "device", "split_every")


class Quantiles(Accessor[Labelled]):
    def _at(
        self,
        q: ArrayLike,
        dim: Dims = None,
        *,
        method: str = "linear",
        weights: Operand = None,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        _stat: str = "quantile",
        **options: Any,
    ) -> Labelled:
        options = base.checked(_stat, options, _OPTIONS) | {"method": method}
        labelled, q = self._labelled, checked_q(q)
        if weights is not None:
            labelled, weights = operands.paired(labelled, weights, "weights")
            if extra := [name for name in weights.dims if name not in labelled.dims]:
                raise ValueError(f"weights have the dimension {extra[0]!r}, which the data lacks")
            options["weights"] = gaps.weights_for_skipna(weights, skipna).variable
        gone = [] if options["keepdims"] else base.named_dims(dim, labelled)
        if _stat in labelled.dims and _stat not in gone:
            raise ValueError(f"there is a dimension {_stat!r} already; rename it first")
        # As xarray's quantile does.
        scalars = [name for name, coord in labelled.coords.items() if not coord.ndim]
        labelled, origins = dates.as_durations(labelled.drop_vars(scalars))
        found = _find(labelled, _stat, q, dim, skipna, keep_attrs, options)
        return dates.as_dates(found, origins).assign_coords({_stat: q})

    quantile = method_for(
        "quantile",
        _at,
        "The exact quantiles `q`, from 0 to 1, which become the coordinate `quantile`.",
    )
    percentile = method_for(
        "percentile", _at, "As `quantile`, with `q` from 0 to 100 and the coordinate `percentile`."
    )


def checked_q(given: ArrayLike) -> np.ndarray:
    q = np.array(given, np.float64)
    if q.ndim > 1:
        raise ValueError(f"q must be a number or a sequence of them, not of shape {q.shape}")
    return q


def has_quantile(stat: str, dtype: Any) -> bool:
    ordered = "iufmMV" + "b" * STATISTICS[stat].is_average  # bfloat16 is of kind V
    return has_statistic(dtype, "min") and dtype.kind in ordered


def _find(
    labelled: Labelled,
    stat: str,
    q: Any,
    dim: Dims,
    skipna: bool | None,
    keep_attrs: bool | None,
    options: dict[str, Any],
) -> Labelled:
    dims = base.named_dims(dim, labelled)

    def found(variable: xr.Variable) -> xr.Variable:
        axes = base.axes_of(variable, dims)
        if variable.ndim and not axes and isinstance(labelled, xr.Dataset):
            return variable
        how = dict(options)
        if (weights := how.get("weights")) is not None:
            variable = operands.broadcast(variable, weights)
            axes, how["weights"] = base.axes_of(variable, dims), operands.beside(weights, variable)
        data = gaps.for_skipna(variable.data, skipna)
        skipped = base.skips(skipna, data.dtype)
        values = find_quantiles(stat, data, q, axes, skipna=skipped, quiet=True, **how)
        left = base.dims_left(variable, dims, options["keepdims"])
        return gaps.result([stat] * np.ndim(q) + left, values)

    suits = functools.partial(has_quantile, stat)
    coords = base.coords_without(labelled.coords, dims)
    return base.each_variable(labelled, found, dims, suits, keep_attrs, coords)
