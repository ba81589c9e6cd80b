"""The greatest or least few values along a dimension."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.api.topk import best
from mgreduce.xarray import base, gaps
from mgreduce.xarray.base import Accessor, Labelled, method_for


class Top(Accessor[Labelled]):
    def _best(
        self,
        k: int,
        dim: Hashable = None,
        *,
        skipna: bool | None = None,
        keep_attrs: bool | None = None,
        _stat: str = "topk",
        **options: Any,
    ) -> Labelled:
        options = base.checked(_stat, options, ("device", "split_every"))
        labelled, dim = self._labelled, base.one_dim(dim, self._labelled, _stat)

        def chosen(variable: xr.Variable) -> xr.Variable:
            if dim not in variable.dims:
                return variable
            data, axis = gaps.for_skipna(variable.data, skipna), variable.get_axis_num(dim)
            skipped = skipna is None or bool(skipna)
            found = best(data, k, axis, positions=_stat == "argtopk", skipna=skipped, **options)
            if _stat == "argtopk" and np.ma.isMaskedArray(found):  # a column with gaps
                last = np.flatnonzero(np.ma.getmaskarray(data))[: np.ma.count_masked(found)]
                found = np.concatenate([found.compressed(), last])
            return gaps.result(variable.dims, found)

        coords = base.coords_without(labelled.coords, [dim])
        return base.each_variable(labelled, chosen, [dim], base.is_ordered, keep_attrs, coords)

    topk = method_for("topk", _best, "The `k` greatest values along `dim`, or the `-k` least.")
    argtopk = method_for("argtopk", _best, "The indices of `topk`'s values, for `isel`.")
