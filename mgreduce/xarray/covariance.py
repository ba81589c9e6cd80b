"""Covariances, correlations and lines of least squares."""

from collections.abc import Callable, Hashable
from typing import Any

import xarray as xr

from mgreduce.api.covariance import fitted_line, of_two
from mgreduce.backends.arrays import concatenated
from mgreduce.operators.comoments import BOTH, NEITHER
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Accessor, Dims, Labelled
from mgreduce.xarray.operands import Operand
from mgreduce.xarray.products import reduce_numbers

_OPTIONS = ("device", "split_every")
DEGREE, _TERM = "degree", "slope and intercept"


class Covariances(Accessor[Labelled]):
    def cov(
        self,
        other: Operand,
        dim: Dims = None,
        *,
        ddof: float = 1,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The exact covariance, rounded once, as `xr.cov` defines it."""
        options = base.checked("cov", options, _OPTIONS) | {"ddof": ddof}
        return self._with(other, NEITHER, dim, skipna, keep_attrs, options)

    def corr(
        self,
        other: Operand,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """Pearson's r, rounded once, as `xr.corr` defines it."""
        options = base.checked("corr", options, _OPTIONS)
        return self._with(other, BOTH, dim, skipna, keep_attrs, options)

    def trend(
        self,
        dim: Hashable,
        *,
        x: Operand = None,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> tuple[Labelled, Labelled]:
        """The exact slope and intercept against `x`, by default the coordinate of `dim`."""
        options = base.checked("trend", options, _OPTIONS)
        line = _line(self._labelled, dim, x, skipna, keep_attrs, options)
        return line.isel({_TERM: 0}), line.isel({_TERM: 1})

    def polyfit(
        self, dim: Hashable, deg: int, *, skipna: bool | None = None, **options: Any
    ) -> xr.Dataset:
        """`trend` as xarray's `polyfit` gives it, for `xr.polyval`. `dim` may be a coordinate."""
        options = base.checked("polyfit", options, ("dtype", *_OPTIONS))
        if deg != 1:
            raise ValueError(f"only a line is fitted exactly, so deg must be 1, not {deg!r}")
        labelled = self._labelled
        x = labelled[dim] if dim in labelled.coords else None
        line = _line(labelled, dim if x is None else x.dims, x, skipna, False, options)
        if DEGREE in line.dims:
            raise ValueError(f"there is a dimension {DEGREE!r} already; rename it first")
        extra = [name for name in line.coords if name not in line.dims]  # which xarray drops too
        line = line.drop_vars(extra).rename({_TERM: DEGREE}).assign_coords({DEGREE: [1, 0]})
        if isinstance(line, xr.DataArray):
            return line.to_dataset(name="polyfit_coefficients")
        fitted = line.rename({name: f"{name}_polyfit_coefficients" for name in line})
        return fitted.assign_attrs(labelled.attrs)

    def _with(
        self,
        other: Operand,
        squared: int,
        dim: Dims,
        skipna: bool | None,
        keep_attrs: bool | None,
        options: dict[str, Any],
    ) -> Labelled:
        labelled, other = operands.paired(self._labelled, other, "other")
        if not base.is_number(other.dtype):
            raise TypeError(f"other must hold numbers, not {other.dtype}; for times, use trend")
        return of_pairs(labelled, other, squared, dim, skipna, keep_attrs, **options)


def of_pairs(
    labelled: Labelled,
    other: xr.DataArray,
    squared: int,
    dim: Dims,
    skipna: bool | None,
    keep_attrs: bool | None,
    **options: Any,
) -> Labelled:
    """The covariance or the correlation of two that are aligned."""
    options = dict.fromkeys(_OPTIONS) | options | {"skipna": skipna is None or skipna}

    def of_both(a: Any, b: Any, axes: tuple[int, ...], **_: Any) -> Any:
        return of_two(squared, a, b, axes, **options)[0]

    return reduce_numbers(labelled, of_both, dim, keep_attrs, other, skipna=skipna, keepdims=False)


def _line(
    labelled: Labelled,
    dim: Dims,
    x: Operand,
    skipna: bool | None,
    keep_attrs: bool | None,
    options: dict[str, Any],
) -> Labelled:
    """Each variable that has the dimension, with its slope and intercept along `_TERM`."""
    name: Hashable = base.one_dim(dim, labelled, "a trend")
    if x is None and name in labelled.coords:
        x = labelled[name]
    along = None
    coords: xr.Coordinates = labelled.coords
    if x is not None:
        labelled, x = operands.paired(labelled, x, "x")
        if name not in x.dims:
            raise ValueError(f"x must vary along {name!r}, but its dimensions are {x.dims}")
        along, coords = gaps.with_numpy_dtypes(x).variable, operands.shared_coords(labelled, x)
    if isinstance(labelled, xr.Dataset):
        labelled = labelled.drop_vars(
            [each for each in labelled if name not in labelled[each].dims]
        )

    def fitted(variable: xr.Variable) -> xr.Variable:
        variable = operands.broadcast(variable, along)
        y = gaps.for_skipna(variable.data, skipna)
        x = None if along is None else gaps.for_skipna(operands.beside(along, variable), skipna)
        how: dict[str, Any] = {"skipna": skipna is None or skipna} | options
        terms = fitted_line(y, x, variable.get_axis_num(name), **how)
        both = concatenated([each[None] for each in terms], 0)
        return gaps.result([_TERM, *base.dims_left(variable, [name], False)], both)

    coords = base.coords_without(coords, [name])
    return base.each_variable(labelled, fitted, [name], base.is_number, keep_attrs, coords)


def matrix(
    array: xr.DataArray, dim: Hashable, function: Callable[..., Any], **options: Any
) -> xr.DataArray:
    """What `cov` or `corrcoef` gives over `dim`, along the other dimension and its twin."""
    dim = base.one_dim(dim, array, "a matrix")
    if array.ndim != 2:
        raise ValueError(
            f"a matrix needs {dim!r} and one dimension of variables, not {array.dims}; "
            "stack the others into one"
        )
    (rows,) = (name for name in array.dims if name != dim)
    data = gaps.with_numpy_dtypes(array).transpose(rows, dim).data
    values = function(data, **options)
    coords = base.coords_without(array.coords, [dim]).to_dataset()
    along = {*coords.dims, *(name for name, coord in coords.coords.items() if coord.ndim)}
    mirrored = coords.rename({name: f"{name}_other" for name in along})
    found = gaps.result((rows, f"{rows}_other"), values.reshape(len(data), len(data)))
    return xr.DataArray(found, coords.merge(mirrored, compat="override").coords, name=array.name)
