"""Statistics of exact products: those with weights, dot products and norms."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from mgreduce.api.inputs.lossless import filled
from mgreduce.api.weighted import sum_of_products, vector_norm, weighted_stats
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import OPTIONS, Accessor, Dims, Labelled
from mgreduce.xarray.operands import Operand


class Products(Accessor[Labelled]):
    def dot(
        self, other: Operand, dim: Dims = None, *, keep_attrs: bool | None = None, **options: Any
    ) -> Labelled:
        """The exact sum of products, rounded once; by default over the shared dimensions."""
        options = base.checked("dot", options, ("dtype", *OPTIONS))
        labelled, other = operands.paired(self._labelled, other, "other")
        return sums_of_products(labelled, other, dim, keep_attrs, **options)

    def norm(
        self,
        dim: Dims = None,
        *,
        ord: float = 2,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The exact norm of order 1, 2 or inf, with the values along `dim` as one vector."""
        options = base.checked("norm", options, OPTIONS) | {"order": ord, "skipna": skipna}
        return reduce_numbers(self._labelled, _norm, dim, keep_attrs, **options)


def sums_of_products(
    labelled: Labelled, other: xr.DataArray, dim: Dims, keep_attrs: bool | None, **options: Any
) -> Labelled:
    """Of two that are aligned."""
    if dim is None:
        dim = [name for name in labelled.dims if name in other.dims]
    options = OPTIONS | {"dtype": None} | options
    return reduce_numbers(labelled, _dot, dim, keep_attrs, other, **options)


def reduce_numbers(
    labelled: Labelled,
    function: Callable[..., Any],
    dim: Dims,
    keep_attrs: bool | None,
    other: xr.DataArray | None = None,
    **options: Any,
) -> Labelled:
    """By `function(data, axes, **options)`, or `function(data, other, axes, **options)`."""
    dims = base.named_dims(dim, labelled, other)
    factors = None if other is None else gaps.with_numpy_dtypes(other).variable

    def reduced(variable: xr.Variable) -> xr.Variable:
        variable = operands.broadcast(variable, factors)
        arrays = [variable.data] + ([] if factors is None else [operands.beside(factors, variable)])
        data = [gaps.for_skipna(each, options.get("skipna")) for each in arrays]
        values = function(*data, base.axes_of(variable, dims), **options)
        return gaps.result(base.dims_left(variable, dims, options["keepdims"]), values)

    shared = labelled.coords if other is None else operands.shared_coords(labelled, other)
    coords = base.coords_without(shared, dims)
    return base.each_variable(labelled, reduced, dims, base.is_number, keep_attrs, coords)


def weighted(
    data: Any, weights: Any, axes: tuple[int, ...], stat: str, skipna: bool | None, **how: Any
) -> Any:
    skipna = base.skips(skipna, data.dtype, weights.dtype)
    (values,) = weighted_stats([stat], data, weights, axes, skipna=skipna, **how)
    return filled(values, 0) if STATISTICS[stat].kind is Kind.TOTAL else values


def _dot(data: Any, other: Any, axes: tuple[int, ...], **how: Any) -> Any:
    return filled(sum_of_products(data, other, axes, **how), 0)


def _norm(data: Any, axes: tuple[int, ...], order: float, skipna: bool | None, **how: Any) -> Any:
    skipped = base.is_number(data.dtype) and base.skips(skipna, data.dtype)
    return vector_norm(data, order, axes, skipped, **how)
