"""Histograms, with the edges of their bins as coordinates."""

from typing import Any

import xarray as xr

from mgreduce.api.histogram import histogram_of
from mgreduce.api.inputs.loans import reading_loans
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import Accessor, Labelled
from mgreduce.xarray.operands import Operand


class Histograms(Accessor[Labelled]):
    @reading_loans()
    def histogram(
        self,
        bins: Any = 10,
        range: Any = None,
        *,
        weights: Operand = None,
        density: bool = False,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        device: str | None = None,
    ) -> Labelled:
        """The counts of all values, in bins as `np.histogram` takes them.

        For a variable `x` the dimension is `x_bin`, and the coordinates `x_lower` and `x_upper`
        are the edges. They get the variable's attributes, since they have its units.
        """
        labelled, keep = gaps.with_numpy_dtypes(self._labelled), base.keeps_attrs(keep_attrs)
        if weights is not None:
            labelled, weights = operands.paired(labelled, weights, "weights")
            weights = gaps.with_numpy_dtypes(weights)

        def counted(array: xr.DataArray) -> xr.DataArray:
            variable, factors, skipped = array.variable, None, skipna is None or bool(skipna)
            if weights is not None:
                variable = operands.broadcast(variable, weights.variable)
                factors = operands.beside(weights.variable, variable)
            how: dict[str, Any] = {"density": density, "device": device, "skipna": skipped}
            counts, edges = histogram_of(
                gaps.for_skipna(variable.data, skipna), bins, range, weights=factors, **how
            )
            prefix = "" if array.name is None else f"{array.name}_"
            dim, attrs = f"{prefix}bin", array.attrs if keep else None
            ends = {"lower": edges[:-1], "upper": edges[1:]}
            coords = {prefix + end: xr.Variable(dim, values, attrs) for end, values in ends.items()}
            return xr.DataArray(xr.Variable(dim, counts), coords, name=array.name)

        coords = base.coords_without(labelled.coords, labelled.dims)
        if isinstance(labelled, xr.DataArray):
            return counted(labelled).assign_coords(coords)
        variables = {
            name: counted(array)
            for name, array in labelled.data_vars.items()
            if base.is_number(array.dtype) and array.dtype.kind not in "bc"
        }
        return xr.Dataset(variables, coords, labelled.attrs if keep else None)
