"""A second array, such as weights or labels, matched with the data by name and coordinate."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.inputs import as_array, is_masked
from mgreduce.xarray import gaps
from mgreduce.xarray.base import Labelled, gpu_context

Operand = xr.DataArray | Hashable


def paired(
    labelled: Labelled, given: Operand, role: str, *, exact: bool = False
) -> tuple[Labelled, xr.DataArray]:
    """Both, at the labels of the data. With `exact`, their indexes must be equal."""
    labelled = without_empty_chunks(labelled)
    if isinstance(given, str):
        return labelled, _named(labelled, given, role)
    if not isinstance(given, xr.DataArray):
        raise TypeError(
            f"{role} must be a DataArray, or the name of a coordinate or variable, "
            f"not {type(given).__name__}"
        )
    given = without_empty_chunks(given)
    # Alignment would overwrite a coordinate that has an index on the other side only.
    _check_equal(labelled, given, set(labelled.xindexes) ^ set(given.xindexes), role)
    exact = exact or xr.get_options()["arithmetic_join"] == "exact"
    try:
        with gpu_context(given.variable):  # Only its order may change.
            ours, other = xr.align(labelled, given, join="exact" if exact else "inner", copy=False)
    except ValueError as error:
        raise ValueError(f"{role} and the data do not align: {error}") from None
    for name, size in labelled.sizes.items():
        if lost := size - ours.sizes[name]:
            raise ValueError(
                f"{lost} of the data's {size} labels along {name!r} are not in {role}; "
                f"select the data that you want, or give {role} those labels with reindex"
            )
    # It looks only at indexes, and would pair a grid of 2-D latitudes with its mirror image.
    _check_equal(ours, other, set(other.coords) - set(other.xindexes), role)
    return ours, other


def at_shared_labels(array: xr.DataArray, other: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """By xarray's rule for products, which leaves out the labels that either lacks."""
    exact = xr.get_options()["arithmetic_join"] == "exact"
    array, other = without_empty_chunks(array), without_empty_chunks(other)
    with gpu_context(array.variable):
        return xr.align(array, other, join="exact" if exact else "inner", copy=False)


def _named(labelled: xr.DataArray | xr.Dataset, name: str, role: str) -> xr.DataArray:
    try:
        return labelled[name]
    except KeyError:
        known = tuple(labelled.variables if isinstance(labelled, xr.Dataset) else labelled.coords)
        raise KeyError(f"there is no {name!r} to take as {role}; choose from {known}") from None


def without_empty_chunks(labelled: Labelled) -> Labelled:
    """A copy with no empty chunks, on which Dask fails to reorder, reshape or combine."""
    labelled = labelled.copy(deep=False)
    if isinstance(labelled, xr.Dataset):
        variables = [*labelled.variables.values()]
    else:
        variables = [labelled.variable, *labelled.coords.variables.values()]
    for variable in variables:
        chunks = enumerate(variable.chunks or ())
        if filled := {at: tuple(filter(None, sizes)) or (0,) for at, sizes in chunks if 0 in sizes}:
            from mgreduce.execute.align import rechunked

            variable.data = rechunked(variable.data, filled)
    return labelled


def _check_equal(
    labelled: xr.DataArray | xr.Dataset, other: xr.DataArray, names: set[Hashable], role: str
) -> None:
    for name, ours in labelled.coords.variables.items():
        theirs = other.coords.variables.get(name)
        if name not in names or theirs is None or not set(ours.dims) & set(theirs.dims):
            continue
        if not ours.to_base_variable().broadcast_equals(theirs.to_base_variable()):
            raise ValueError(
                f"{role} and the data differ in the coordinate {name!r}; "
                f"to pair them by position anyway, drop it from one with drop_vars({name!r})"
            )


def shared_coords(labelled: xr.DataArray | xr.Dataset, other: xr.DataArray) -> xr.Coordinates:
    """Those of both, as in arithmetic. A name that a Dataset has for a variable stays its own."""
    taken = list(labelled.data_vars) if isinstance(labelled, xr.Dataset) else []
    return labelled.coords.merge(other.drop_vars(taken, errors="ignore").coords).coords


def broadcast(variable: xr.Variable, other: xr.Variable | None) -> xr.Variable:
    """A view that ends with the other's dimensions that it lacked. It is lazy if either is."""
    if other is None:
        return variable
    if other.chunks is not None and variable.chunks is None:
        variable = _chunked_like(variable, other)
    new = [name for name in other.dims if name not in variable.dims]
    if not new:
        return variable
    data = as_array(variable.data)[(..., *[None] * len(new))]
    dims, shape = (*variable.dims, *new), (*variable.shape, *(other.sizes[name] for name in new))
    ma: Any = np.ma
    spread = functools.partial(np.broadcast_to, shape=shape)
    if variable.chunks is not None:
        import dask.array as da

        added = (other.chunksizes.get(name, (other.sizes[name],)) for name in new)
        chunks = (*variable.chunks, *added)
        ma, spread = da.ma, functools.partial(da.broadcast_to, shape=shape, chunks=chunks)
    if not is_masked(data):
        return xr.Variable(dims, spread(data))
    values, mask = spread(ma.getdata(data)), spread(ma.getmaskarray(data))
    return gaps.holding(dims, ma.masked_array(values, mask))


def _chunked_like(variable: xr.Variable, other: xr.Variable) -> xr.Variable:
    from mgreduce.execute.mapped import from_mapped, map_behind

    chunks = {name: other.chunksizes.get(name, -1) for name in variable.dims}
    # Asking for `data` would load a file that xarray has opened.
    if map_behind(getattr(variable, "_data", None)) is not None:
        return xr.Variable(variable.dims, from_mapped(variable.data, tuple(chunks.values())))
    with gpu_context(variable):  # Dask copies it
        return variable.to_base_variable().chunk(chunks)


def beside(other: xr.Variable, variable: xr.Variable) -> Any:
    """The other's data, with the variable's axes; those that it lacks have length 1."""
    ordered = other.transpose(*variable.dims, missing_dims="ignore")
    index = (slice(None) if name in other.dims else None for name in variable.dims)
    return as_array(ordered.data)[(*index, ...)]
