"""The coordinates at which the extremes lie."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.inputs import is_lazy, is_masked
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime
from mgreduce.xarray import base, gaps
from mgreduce.xarray.base import Accessor, Labelled, method_for
from mgreduce.xarray.values import statistic


class ExtremeLabels(Accessor[Labelled]):
    def _label(
        self,
        dim: Hashable = None,
        *,
        skipna: bool | None = None,
        fill_value: Any = ...,
        keep_attrs: bool | None = None,
        _stat: str = "idxmin",
        **options: Any,
    ) -> Labelled:
        options = base.checked(_stat, options, ("device", "strategy", "split_every"))
        labelled, stat = self._labelled, _stat.replace("idx", "arg")
        name = base.one_dim(dim, labelled, _stat)
        if name not in labelled.coords:
            raise KeyError(f"{name!r} has no coordinate for {_stat} to give; use {stat}")
        labels = labelled[name].to_numpy()

        def found(variable: xr.Variable) -> xr.Variable:
            if name not in variable.dims:
                return variable
            axis: int = variable.dims.index(name)
            data, table = variable.data, labels
            data = gaps.for_skipna(data, False) if is_masked(data) else data
            if skipna or (skipna is None and data.dtype.kind in "fcO"):
                # A line of only NaN has no position, so it gets values that are then ignored.
                occurs = statistic("count", data, axis, skipna=True, **options) > 0
                kept = occurs[(*[slice(None)] * axis, None)]
                data = np.where(kept, data, np.zeros((), data.dtype)[()])
                places = statistic(stat, data, axis, skipna=True, **options)
                places, table = np.where(occurs, places, -1), _followed_by(fill_value, labels)
            else:
                places = statistic(stat, data, axis, skipna=False, **options)
            return xr.Variable(base.dims_left(variable, [name], False), _taken(places, table))

        coords = base.coords_without(labelled.coords, [name])
        result = base.each_variable(labelled, found, [name], lambda _: True, keep_attrs, coords)
        return result.rename(name) if isinstance(result, xr.DataArray) else result

    idxmin = method_for("idxmin", _label, "The coordinate at `argmin`, or NaN if all values are.")
    idxmax = method_for("idxmax", _label, "The coordinate at `argmax`, or NaN if all values are.")


def _followed_by(fill_value: Any, labels: np.ndarray) -> np.ndarray:
    """In the dtype that xarray chooses for both. The default is that dtype's missing value."""
    longer = xr.DataArray(np.concatenate([labels, labels[:1]]))
    given = () if fill_value is ... else (fill_value,)
    return longer.where(np.arange(longer.size) < len(labels), *given).to_numpy()


def _taken(places: Any, labels: np.ndarray) -> Any:
    """Where the places are, unless that is a GPU and the labels are not numbers."""
    if is_lazy(places):
        meta = _taken(places._meta.reshape(-1)[:0], labels)
        return places.map_blocks(_taken, labels, meta=meta, dtype=labels.dtype)
    found = labels[np.ravel(to_host(places))].reshape(np.shape(places))
    return runtime.placed(found, like=places) if base.is_number(labels.dtype) else found
