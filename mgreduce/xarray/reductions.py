"""Reductions over whole dimensions.

xarray's own `reduce` settles dimensions, coordinates and attributes, as it does for its methods.
"""

import functools
from collections.abc import Sequence
from typing import Any

import xarray as xr

from mgreduce.api.inputs.loans import reading_loans
from mgreduce.api.ptp import peak_to_peak
from mgreduce.operators.statistics import STATISTICS
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.base import OPTIONS, Dims, Labelled, method_for
from mgreduce.xarray.operands import Operand
from mgreduce.xarray.products import reduce_numbers, weighted
from mgreduce.xarray.statistics import Statistics
from mgreduce.xarray.values import statistic, suited_to


class Reductions(Statistics[Labelled]):
    def _of_nonzero(
        self,
        dim: Dims = None,
        *,
        keep_attrs: bool | None = None,
        _stat: str = "any",
        **options: Any,
    ) -> Labelled:
        return self._reduce(_stat, dim, keep_attrs, options, skipna=False)

    count_nonzero = method_for("count_nonzero", _of_nonzero, "How many values are nonzero. NaN is.")
    any = method_for("any", _of_nonzero, "Whether any value is nonzero.")
    all = method_for("all", _of_nonzero, "Whether every value is nonzero.")

    def ptp(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        **options: Any,
    ) -> Labelled:
        """The greatest value less the least, rounded once."""
        options, dims = base.checked("ptp", options, OPTIONS), base.named_dims(dim, self._labelled)

        def spanned(variable: xr.Variable) -> xr.Variable:
            data, axes = gaps.for_skipna(variable.data, skipna), base.axes_of(variable, dims)
            values = peak_to_peak(data, axes, skipna=base.skips(skipna, data.dtype), **options)
            return gaps.result(base.dims_left(variable, dims, options["keepdims"]), values)

        coords = base.coords_without(self._labelled.coords, dims)
        return base.each_variable(
            self._labelled, spanned, dims, base.is_ordered, keep_attrs, coords
        )

    @reading_loans()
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
        allowed = ("dtype", *OPTIONS) if STATISTICS[stat].is_arithmetic else OPTIONS
        options = base.checked(stat, options, allowed) | own
        if weights is not None:
            labelled, weights = operands.paired(self._labelled, weights, "weights")
            return reduce_numbers(
                labelled, weighted, dim, keep_attrs, weights, stat=stat, **options
            )
        labels = {"keep_attrs": keep_attrs, "keepdims": options.pop("keepdims")}
        function = functools.partial(statistic, stat, **options)
        return self._reduce_variables(stat, function, base.listed(dim), **labels)

    def _reduce_variables(self, stat: str, function: Any, dim: Any, **labels: Any) -> Labelled:
        labelled = suited_to(stat, self._labelled, base.named_dims(dim, self._labelled))
        return labelled.reduce(function, dim, **labels)

    def _position(
        self,
        dim: Dims = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        _stat: str = "argmin",
        **options: Any,
    ) -> Any:
        if dim is not ... and (isinstance(dim, str) or not isinstance(dim, Sequence)):
            return self._reduce(_stat, dim, keep_attrs, options, skipna=skipna)
        array = self._labelled
        if isinstance(array, xr.Dataset):
            raise ValueError(
                f"the {_stat} over several dimensions is a dict, which a Dataset cannot hold; "
                "name one dimension, or choose a variable"
            )
        dims = base.named_dims(dim, array)
        # The order of `dim` decides between equal values.
        ordered = type(self)(array.transpose(..., *dims))
        flat = ordered._reduce(_stat, dims, keep_attrs, options, skipna=skipna)
        indices, rest = {}, flat.data
        for name in reversed(dims):
            indices[name] = flat.copy(deep=False, data=rest % array.sizes[name])
            rest = rest // array.sizes[name]
        return {name: indices[name] for name in dims}

    argmin = method_for(
        "argmin",
        _position,
        "The first index of the least value; for a list of dimensions, a dict for `isel`.",
    )
    argmax = method_for(
        "argmax",
        _position,
        "The first index of the greatest value; for a list of dimensions, a dict for `isel`.",
    )
