"""Arithmetic between labelled data and a value for each of its groups, as in an anomaly."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.backends.arrays import is_lazy, on_gpu
from mgreduce.backends.group_operands import Operation
from mgreduce.execute.group_operands import with_table

# A chunk takes its entries from one that has every group, unless that would be larger than this.
MOST_JOINED_BYTES = 1 << 30


def combined(
    function: Callable[[Any, Any], Any],
    labelled: Any,
    other: Any,
    name: Hashable,
    codes: xr.DataArray,
    reflexive: bool = False,
) -> Any:
    """As `function(labelled, other.isel({name: codes}))`, without that large operand.

    Sums, differences, real products and quotients, and comparisons have NumPy's bits on a GPU too.
    """
    operation = Operation(function, reflexive)

    def apply(ours: Any, theirs: Any) -> Any:
        return function(*operation.ordered(ours, theirs))

    clashes = any(other.sizes.get(dim, n) != n for dim, n in codes.sizes.items() if dim != name)
    if clashes or not all(map(_is_plain, (labelled, other))):
        return apply(labelled, other.isel({name: codes}))
    labelled, other = _aligned(labelled, other, reflexive, [name, *codes.dims])
    # xarray itself settles the coordinates, and then the names and attributes.
    picked = other.coords.to_dataset().isel({name: codes}, missing_dims="ignore")
    coords = apply(labelled.coords.to_dataset(), picked).coords
    named = apply(_hollow(labelled), _hollow(other))

    def variable(key: Hashable, attrs: Any) -> xr.Variable:
        ours, theirs = (
            (each[key] if isinstance(each, xr.Dataset) else each).variable
            for each in (labelled, other)
        )
        return xr.Variable(*_values(operation, ours, theirs, name, codes.variable), attrs)

    if isinstance(named, xr.DataArray):
        found = variable(None, named.attrs)
        return xr.DataArray(found, coords, name=named.name, attrs=named.attrs)
    return xr.Dataset({k: variable(k, v.attrs) for k, v in named.items()}, coords, named.attrs)


def _aligned(labelled: Any, other: Any, reflexive: bool, skipped: list[Hashable]) -> Any:
    """As by an operator: in the order of a lone Dataset's labels, or else of the left operand's."""
    is_mixed = isinstance(labelled, xr.Dataset) != isinstance(other, xr.Dataset)
    step = -1 if (isinstance(other, xr.Dataset) if is_mixed else reflexive) else 1
    join = xr.get_options()["arithmetic_join"]
    return xr.align(*[labelled, other][::step], join=join, copy=False, exclude=skipped)[::step]


def _is_plain(labelled: Any) -> bool:
    """Whether it has only numbers, in arrays of NumPy, CuPy or Dask."""
    arrays = labelled.values() if isinstance(labelled, xr.Dataset) else [labelled]
    metas = (a.data._meta if is_lazy(a.data) else a.data for a in arrays)
    return all((type(a) is np.ndarray or on_gpu(a)) and a.dtype.kind in "biufc" for a in metas)


def _hollow(labelled: Any) -> Any:
    """With its names, attributes and dtypes, and no dimension."""
    if isinstance(labelled, xr.Dataset):
        return xr.Dataset({k: _hollow(v) for k, v in labelled.items()}, attrs=labelled.attrs)
    return xr.DataArray(np.ones((), labelled.dtype), name=labelled.name, attrs=labelled.attrs)


def _values(
    operation: Operation, ours: xr.Variable, table: xr.Variable, name: Hashable, codes: xr.Variable
) -> tuple[list[Hashable], Any]:
    """The result's dimensions and data."""
    if name in table.dims and len(table.chunksizes.get(name, ())) > 1:
        largest = [table.sizes[d] if d == name else max(n) for d, n in table.chunksizes.items()]
        if np.prod(largest, dtype=float) * table.dtype.itemsize > MOST_JOINED_BYTES:
            return _values(operation, ours, table.isel({name: codes}), object(), codes)
    theirs = [dim for each in table.dims for dim in (codes.dims if each == name else [each])]
    first, second = operation.ordered(ours.dims, theirs)
    dims = list(dict.fromkeys([*first, *second]))
    if name not in table.dims:
        codes = xr.Variable((), 0)
    beside = functools.partial(_beside, dims=dims)
    rows = _beside(table.data, table.dims, [name, *(None if d == name else d for d in dims)])
    return dims, with_table(
        operation, beside(ours.data, ours.dims), rows, beside(codes.values, codes.dims)
    )


def _beside(data: Any, own: tuple[Hashable, ...], dims: list[Hashable]) -> Any:
    """A view with an axis for each of `dims`."""
    if (order := [own.index(dim) for dim in dims if dim in own]) != sorted(order):
        data = data.transpose(order)
    if len(own) == len(dims):
        return data
    return data[tuple(slice(None) if dim in own else None for dim in dims)]
