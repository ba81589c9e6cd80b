"""Histograms, with the edges of their bins as coordinates."""

from collections.abc import Callable, Hashable
from typing import Any

import xarray as xr

from mgreduce.api.counts import bincount, histogram2d_of
from mgreduce.api.histogram import histogram_of
from mgreduce.api.inputs.loans import reading_loans
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Accessor, Dims, Labelled
from mgreduce.xarray.operands import Operand


class Histograms(Accessor[Labelled]):
    def histogram(
        self,
        bins: Any = 10,
        range: Any = None,
        *,
        dim: Dims = None,
        weights: Operand = None,
        density: bool = False,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """The counts of the values along `dim`, in bins as `np.histogram` takes them.

        For a variable `x` the last dimension is `x_bin`, and the coordinates `x_lower` and
        `x_upper` are the edges. They get the variable's attributes, since they have its units.
        """
        labelled, weights = _with(self._labelled, weights, "weights")
        dims, keep = base.named_dims(dim, labelled, weights), base.keeps_attrs(keep_attrs)
        skipped = skipna is None or bool(skipna)
        how: dict[str, Any] = {"density": density, "device": device, "skipna": skipped}

        def counted(array: xr.DataArray) -> xr.DataArray:
            variable, (factors,) = _beside(array.variable, weights)
            data = gaps.for_skipna(variable.data, skipna)
            left: list[Hashable] = base.dims_left(variable, dims, False)
            axis = base.axes_of(variable, dims) if left else None
            counts, edges = histogram_of(data, bins, range, axis=axis, weights=factors, **how)
            own, coords = _bins(array, edges, keep)
            return xr.DataArray(xr.Variable((*left, own), counts), coords, name=array.name)

        shared = labelled.coords if weights is None else operands.shared_coords(labelled, weights)
        return _each_array(labelled, counted, _is_real, base.coords_without(shared, dims), keep)

    def histogram2d(
        self,
        other: Operand,
        bins: Any = 10,
        range: Any = None,
        *,
        weights: Operand = None,
        density: bool = False,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """The counts of all pairs of values, in bins as `np.histogram2d` takes them.

        Each of the two has a dimension and edges, named as by `histogram`.
        """
        labelled, second = operands.paired(self._labelled, other, "other")
        labelled, weights = _with(labelled, weights, "weights")
        second = gaps.with_numpy_dtypes(second)
        keep, skipped = base.keeps_attrs(keep_attrs), skipna is None or bool(skipna)

        def counted(array: xr.DataArray) -> xr.DataArray:
            variable, (_, factors) = _beside(array.variable, second, weights)
            partner = operands.broadcast(second.variable, variable).transpose(*variable.dims)
            x, y = (gaps.for_skipna(each.data, skipna) for each in (variable, partner))
            counts, x_edges, y_edges = histogram2d_of(
                x, y, bins, range, weights=factors, density=density, device=device, skipna=skipped
            )
            named = second.rename("other") if second.name == array.name else second
            if isinstance(labelled, xr.Dataset):  # Each pair may have edges of its own.
                named = named.rename(f"{array.name}_{named.name or 'other'}")
            (rows, ours), (columns, theirs) = (
                _bins(array, x_edges, keep),
                _bins(named, y_edges, keep),
            )
            return xr.DataArray(
                xr.Variable((rows, columns), counts), ours | theirs, name=array.name
            )

        coords = base.coords_without(labelled.coords, labelled.dims)
        return _each_array(labelled, counted, _is_real, coords, keep)

    def bincount(
        self,
        *,
        weights: Operand = None,
        minlength: int = 0,
        skipna: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """How often each whole number from 0 occurs. Lazy data needs a `minlength` above all."""
        labelled, weights = _with(self._labelled, weights, "weights")

        def counted(array: xr.DataArray) -> xr.DataArray:
            variable = operands.broadcast(
                array.variable, None if weights is None else weights.variable
            )
            if variable.chunks is not None and not minlength:
                raise ValueError("xarray must know a lazy result's length; give minlength")
            factors = None
            if weights is not None:
                spread = operands.broadcast(
                    gaps.weights_for_skipna(weights, skipna).variable, variable
                )
                factors = spread.transpose(*variable.dims).data.ravel()
            counts = bincount(variable.data.ravel(), factors, minlength, device=device)
            return xr.DataArray(xr.Variable(f"{_prefix(array)}bin", counts), name=array.name)

        coords = base.coords_without(labelled.coords, labelled.dims)
        return _each_array(labelled, counted, lambda dtype: dtype.kind in "biu", coords, False)


def _with(labelled: Labelled, given: Operand, role: str) -> tuple[Labelled, xr.DataArray | None]:
    labelled = gaps.with_numpy_dtypes(labelled)
    if given is None:
        return labelled, None
    labelled, other = operands.paired(labelled, given, role)
    return labelled, gaps.with_numpy_dtypes(other)


def _beside(variable: xr.Variable, *others: xr.DataArray | None) -> tuple[xr.Variable, list[Any]]:
    """The variable with all of the others' dimensions, and their data with its axes."""
    given = [each if each is None else each.variable for each in others]
    for other in given:
        variable = operands.broadcast(variable, other)
    return variable, [each if each is None else operands.beside(each, variable) for each in given]


def _is_real(dtype: Any) -> bool:
    return base.is_number(dtype) and dtype.kind not in "bc"


def _prefix(array: xr.DataArray) -> str:
    return "" if array.name is None else f"{array.name}_"


def _bins(array: xr.DataArray, edges: Any, keep: bool) -> tuple[Hashable, dict[str, xr.Variable]]:
    """Their dimension and its coordinates."""
    prefix, attrs = _prefix(array), array.attrs if keep else None
    dim, ends = f"{prefix}bin", {"lower": edges[:-1], "upper": edges[1:]}
    return dim, {prefix + end: xr.Variable(dim, values, attrs) for end, values in ends.items()}


@reading_loans()
def _each_array(
    labelled: Labelled,
    counted: Callable[[xr.DataArray], xr.DataArray],
    suits: Callable[[Any], bool],
    coords: xr.Coordinates,
    keep: bool,
) -> Labelled:
    """Unlike `base.each_variable`, each result brings coordinates of its own."""

    def on_its_device(array: xr.DataArray) -> xr.DataArray:
        with base.gpu_context(array.variable):
            return counted(array)

    if isinstance(labelled, xr.DataArray):
        return on_its_device(labelled).assign_coords(coords)
    variables = {name: on_its_device(each) for name, each in labelled.items() if suits(each.dtype)}
    return xr.Dataset(variables, coords, labelled.attrs if keep else None)
