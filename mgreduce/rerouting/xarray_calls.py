"""xarray's reductions, weights and windows, as calls of the accessor."""

import functools
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.operators.comoments import BOTH, NEITHER
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.rerouting.translator import Translator
from mgreduce.xarray import base, dates, operands
from mgreduce.xarray.coarsen import Coarsen
from mgreduce.xarray.covariance import Covariances, of_pairs
from mgreduce.xarray.extreme_labels import ExtremeLabels
from mgreduce.xarray.group_results import origin_of
from mgreduce.xarray.products import sums_of_products
from mgreduce.xarray.quantiles import Quantiles, has_quantile
from mgreduce.xarray.reductions import Reductions
from mgreduce.xarray.rolling import Rolling
from mgreduce.xarray.scans import Scans
from mgreduce.xarray.values import suited_to
from mgreduce.xarray.weighted import Weighted


class _Methods(Reductions, Scans):
    def _reduce_variables(self, stat: str, function: Any, dim: base.Dims, **labels: Any) -> Any:
        """xarray's rules keep and drop them."""
        labelled, record = self._labelled, STATISTICS[stat]
        if isinstance(labelled, xr.Dataset):
            labels["numeric_only"] = record.is_arithmetic
            dims = set(base.named_dims(dim, labelled))
            if record.kind is Kind.TOTAL:
                labelled = _without_cftime(labelled, dims)
            if record.kind is Kind.SPREAD:  # `function` would take objects for labels to keep.
                labelled = _without_cftime(labelled)
                kept = [name for name, array in labelled.items() if dims.isdisjoint(array.dims)]
                _require(labelled[kept], base.is_number)
        return labelled.reduce(function, dim, **labels)


def _also_of_variables(translator: Translator) -> Translator:
    def translate(name: str, labelled: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(labelled, xr.Variable):
            return translator(name, labelled, *args, **kwargs)
        found = translator(name, xr.DataArray(labelled.to_base_variable()), *args, **kwargs)
        if isinstance(found, dict):
            return {dim: each.variable for dim, each in found.items()}
        return found.variable

    return translate


@_also_of_variables
def reduction(name: str, labelled: Any, dim: Any = None, axis: Any = None, **options: Any) -> Any:
    # NumPy's functions call these methods with `axis`, `dtype` and `out`.
    options = {key: value for key, value in options.items() if value is not None}
    if axis is not None:
        if dim is not None or isinstance(labelled, xr.Dataset):
            raise ValueError("an axis is ambiguous here")
        dim = [labelled.dims[each] for each in axis] if np.ndim(axis) else labelled.dims[axis]
    if name == "cumsum" and isinstance(labelled, xr.Dataset):
        # Which variables and coordinates stay depends on xarray's version, so it scans no values.
        dims = base.named_dims(dim, labelled)
        frame = labelled.isel(dict.fromkeys(dims, slice(0))).cumsum(dims)
        return _only(_Methods(labelled).cumsum(dims, **options), frame.variables)
    return getattr(_Methods(labelled), name)(dim, **options)


def position(
    name: str,
    labelled: Any,
    dim: Any = None,
    axis: Any = None,
    keep_attrs: bool | None = None,
    skipna: bool | None = None,
    **options: Any,
) -> Any:
    if np.ndim(axis):
        raise TypeError(f"{name} takes one axis")
    found = reduction(name, labelled, dim, axis, keep_attrs=keep_attrs, skipna=skipna, **options)
    if dim is None and axis is None:  # for xarray's warning that this is to change
        getattr(xr.Dataset() if isinstance(labelled, xr.Dataset) else xr.Variable((), 0), name)()
    return found


def of_tree(name: str, tree: xr.DataTree, dim: Any = None, **options: Any) -> xr.DataTree:
    nodes = dict(tree.subtree_with_keys)
    known = {each for node in nodes.values() for each in node.dims}
    dims = known if (listed := base.listed(dim)) is None else set(listed)
    if unknown := dims - known:
        raise ValueError(f"there is no dimension {unknown.pop()!r}")
    found = {}
    for path, node in nodes.items():
        own = [each for each in node.to_dataset(inherit=False).dims if each in dims]
        found[path] = reduction(name, node.to_dataset(), own, **options)
    return type(tree).from_dict(found, name=tree.name)


def extreme_label(name: str, labelled: Any, dim: Any = None, **options: Any) -> Any:
    if isinstance(labelled, xr.Dataset):
        return labelled.map(functools.partial(extreme_label, name, dim=dim, **options))
    return getattr(ExtremeLabels(labelled), name)(dim, **options)


@_also_of_variables
def quantile(
    name: str,
    labelled: Any,
    q: Any,
    dim: Any = None,
    method: str = "linear",
    keep_attrs: bool | None = None,
    skipna: bool | None = None,
    *,
    numeric_only: bool = False,
) -> Any:
    dims = base.named_dims(dim, labelled)
    if numeric_only:
        reached = (key for key, each in labelled.items() if {*each.dims} & {*dims} or not each.ndim)
        labelled = labelled.drop_vars(
            [k for k in reached if labelled[k].dtype.kind not in "biufcm"]
        )
    _require(dates.as_durations(labelled)[0], functools.partial(has_quantile, name), dims)
    how: dict[str, Any] = {"method": method, "skipna": skipna, "keep_attrs": keep_attrs}
    found = Quantiles(labelled).quantile(q, dims, **how)
    return _only(found, [*labelled.variables, name]) if isinstance(found, xr.Dataset) else found


def of_weighted(name: str, weighted: Any, *args: Any, **kwargs: Any) -> Any:
    has_products = name != "sum_of_weights"
    _require(_without_cftime(weighted.obj) if has_products else weighted.obj, base.is_number)
    if weighted.weights.dtype == bool and has_products:
        _require(weighted.obj, lambda dtype: dtype.kind != "b")  # xarray would add them by `or`.
    return getattr(Weighted(weighted), name)(*args, **kwargs)


def of_rolling(name: str, rolling: Any, *args: Any, **options: Any) -> Any:
    needed = _without_cftime(rolling.obj) if STATISTICS[name].is_arithmetic else rolling.obj
    _require(needed, base.is_number, rolling.dim)
    if not (STATISTICS[name].kind is Kind.SPREAD or STATISTICS[name].needs_order):
        options.pop("skipna", None)  # xarray heeds it only in spreads and medians.
    if ignored := {key: options.pop(key) for key in ("dim", "keepdims") if key in options}:
        first = rolling.dim[0]  # for xarray's warning that they have no effect
        xr.DataArray([0.0], dims=[first]).rolling({first: 1}).sum(**ignored)
    # By default, each variable of a Dataset needs all of the windows that it has.
    each = rolling.rollings.values() if isinstance(rolling.obj, xr.Dataset) else [rolling]
    least, *others = {one.min_periods for one in each} or {None}
    windows, center = (
        dict(zip(rolling.dim, given, strict=True))
        for given in (rolling.window, map(bool, rolling.center))
    )
    ours = Rolling(rolling.obj, windows, None if others else least, center)
    return getattr(ours, name)(*args, **options)


def of_coarsened(name: str, blocks: Any, *args: Any, **kwargs: Any) -> Any:
    labelled = blocks.obj
    if isinstance(labelled, xr.Dataset):
        left_out = labelled.drop_vars(list(suited_to(name, labelled, blocks.windows)))
        _require(_without_cftime(left_out), lambda dtype: False)
    ours = Coarsen(labelled, blocks.windows, blocks.boundary, blocks.side, blocks.coord_func)
    return getattr(ours, name)(*args, **kwargs)


def covariance(
    name: str, da_a: Any, da_b: Any, dim: Any = None, ddof: float = 1, weights: Any = None
) -> xr.DataArray:
    if weights is not None:
        raise NotImplementedError("mgreduce has no exact form of it with weights")
    like = _on_samples(getattr(xr, name), da_a, da_b)
    squared, ddof = (NEITHER, ddof) if name == "cov" else (BOTH, 0)
    dtype = like.dtype if like.dtype.kind == "f" else None
    pair = operands.at_shared_labels(da_a, da_b)
    return _named(of_pairs(*pair, squared, dim, None, False, ddof=ddof, dtype=dtype), like)


def correlation(name: str, da_a: Any, da_b: Any, dim: Any = None, weights: Any = None) -> Any:
    return covariance(name, da_a, da_b, dim, weights=weights)


def dot(name: str, *arrays: Any, dim: Any = None, optimize: Any = None) -> Any:
    if not all(isinstance(each, xr.DataArray | xr.Variable) for each in arrays):
        raise TypeError("it takes DataArrays and Variables")
    if len(arrays) > 2:
        raise NotImplementedError("mgreduce has exact products of only two arrays")
    a, b = (*map(xr.DataArray, arrays), xr.DataArray(True))[:2]
    like = _on_samples(xr.dot, *arrays)
    found = _named(sums_of_products(*operands.at_shared_labels(a, b), dim, False), like)
    return found if isinstance(like, xr.DataArray) else found.variable


def dot_method(name: str, array: xr.DataArray, other: Any, dim: Any = None) -> Any:
    if name == "__rmatmul__":
        return dot(name, other, array)
    if not isinstance(other, xr.DataArray):
        raise TypeError("it takes a DataArray")
    return dot(name, array, other, dim=dim)


def polyfit(
    name: str,
    labelled: Any,
    dim: Hashable,
    deg: int,
    skipna: bool | None = None,
    rcond: float | None = None,
    w: Any = None,
    full: bool = False,
    cov: Any = False,
) -> xr.Dataset:
    if deg != 1 or rcond is not None or w is not None or full or cov:
        raise NotImplementedError("only a line is fitted exactly, without rcond, w, full or cov")
    needed = _without_cftime(labelled)
    if isinstance(needed, xr.Dataset):  # Here NumPy's dates fail as late.
        needed = needed.drop_vars([key for key, each in needed.items() if each.dtype.kind == "M"])
    _require(needed, base.is_number, labelled[dim].dims)
    return Covariances(labelled).polyfit(dim, 1, skipna=skipna, dtype=np.float64)


def _require(
    labelled: Any, suits: Callable[[Any], bool], dims: Collection[Hashable] | None = None
) -> None:
    """Decline where the accessor would leave out a variable, of those that have one of `dims`."""
    for array in labelled.values() if isinstance(labelled, xr.Dataset) else [labelled]:
        if not suits(array.dtype) and (dims is None or base.axes_of(array.variable, dims)):
            subject = "data" if array.name is None else repr(array.name)
            raise TypeError(
                f"mgreduce has no exact form of it for {subject} of dtype {array.dtype}"
            )


def _without_cftime(labelled: Any, dims: Collection[Hashable] | None = None) -> Any:
    """A Dataset without such dates along `dims`, as a model's time bounds are.

    xarray cannot add them. But lazy ones fail only if they are computed, so scripts leave them in.
    """
    if not isinstance(labelled, xr.Dataset):
        return labelled
    variables = {name: array.variable for name, array in labelled.items()}
    reached = (name for name, each in variables.items() if dims is None or base.axes_of(each, dims))
    return labelled.drop_vars([name for name in reached if origin_of(variables[name]) is not None])


def _only(dataset: xr.Dataset, names: Collection[Hashable]) -> xr.Dataset:
    """Those of the variables that it has, in this order, which decides that of its dimensions."""
    ordered = dataset[[name for name in dict.fromkeys(names) if name in dataset.variables]]
    return ordered.drop_vars([name for name in ordered.variables if name not in names])


def _on_samples(function: Callable[..., Any], *arrays: Any) -> Any:
    """xarray's own result for two elements of each, which shows its name, attributes and dtype."""
    samples: list[Any] = []
    for array in arrays:
        _require(xr.DataArray(array), base.is_number)
        sample = xr.Variable("x", np.arange(2).astype(array.dtype), array.attrs)
        is_variable = isinstance(array, xr.Variable)
        samples.append(sample if is_variable else xr.DataArray(sample, name=array.name))
    return function(*samples)


def _named(found: xr.DataArray, like: Any) -> xr.DataArray:
    found.name, found.attrs = getattr(like, "name", None), like.attrs
    return found
