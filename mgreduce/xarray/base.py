"""What every method needs: its dimensions, its options, and xarray's labels for its result."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from types import EllipsisType
from typing import Any, Generic, TypeVar

import xarray as xr

from mgreduce.api.inputs.entry import Function
from mgreduce.api.inputs.loans import reading_loans
from mgreduce.api.signatures import renamed
from mgreduce.backends.cuda import runtime
from mgreduce.operators.dtypes import has_statistic, kind_of
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.xarray import gaps

Dims = Hashable | Iterable[Hashable] | EllipsisType | None
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

# The options of a reduction, with their defaults.
OPTIONS = {"keepdims": False, "device": None, "strategy": None, "split_every": None}


class Accessor(Generic[Labelled]):
    def __init__(self, labelled: Labelled) -> None:
        self._labelled: Labelled = labelled


def method_for(stat: str, shared: Function, doc: str) -> Function:
    """The public method of that name: a copy of `shared`, whose `_stat` is set and hidden."""
    method, signature = renamed(shared, stat, doc), inspect.signature(shared)
    method.__kwdefaults__ = method.__kwdefaults__ | {"_stat": stat}
    shown = [each for each in signature.parameters.values() if each.name != "_stat"]
    method.__signature__ = signature.replace(parameters=shown)
    return method


def listed(dim: Dims) -> list[Hashable] | None:
    if dim is None or dim is ...:
        return None
    return list(dim) if isinstance(dim, Iterable) and not isinstance(dim, str) else [dim]


def named_dims(dim: Dims, labelled: Labelled, other: xr.DataArray | None = None) -> list[Hashable]:
    """Those that `dim` names, or else all that the two have."""
    known = list(dict.fromkeys((*labelled.dims, *(() if other is None else other.dims))))
    names = listed(dim)
    if names is None:
        return known
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no dimension {unknown[0]!r}; choose from {tuple(known)}")
    if len(set(names)) < len(names):
        raise ValueError(f"{names} names a dimension twice")
    return names


def one_dim(dim: Dims, labelled: Labelled, subject: str) -> Hashable:
    names = named_dims(dim, labelled)
    if len(names) != 1:
        raise ValueError(f"{subject} takes one dimension; choose from {tuple(labelled.dims)}")
    return names[0]


def checked(method: str, options: Mapping[str, Any], allowed: Collection[str]) -> dict[str, Any]:
    """The allowed options, with defaults for those that are not given."""
    if unknown := [name for name in options if name not in allowed]:
        raise TypeError(
            f".mg.{method} has no argument {unknown[0]!r}; its options are {', '.join(allowed)}"
        )
    return {name: options.get(name, OPTIONS.get(name)) for name in allowed}


def skips(skipna: bool | None, *dtypes: Any, stat: str = "sum") -> bool:
    """Whether to skip missing values. By default xarray skips NaN, but NaT only in a mean."""
    if skipna is not None:
        return bool(skipna)
    record = STATISTICS[stat]
    kinds = "fcm" if record.kind is Kind.MEAN and not record.needs_order else "fc"
    return any(kind_of(dtype) in kinds for dtype in dtypes)


def is_number(dtype: Any) -> bool:
    return has_statistic(dtype, "var")


def is_ordered(dtype: Any) -> bool:
    return has_statistic(dtype, "max") and dtype.kind != "c"


def has_in_summary(dtype: Any, stat: str) -> bool:
    return is_ordered(dtype) if STATISTICS[stat].needs_order else has_statistic(dtype, stat)


def keeps_attrs(keep_attrs: bool | None) -> bool:
    """By default, as xarray's reductions do, which depends on its options and its version."""
    if keep_attrs is None:
        return bool(xr.Variable((), 0, {"kept": True}).reduce(lambda data: data).attrs)
    return bool(keep_attrs)


def parts_keep_attrs(keep_attrs: bool | None) -> bool:
    """Groups and windows keep them by default in every version of xarray."""
    return bool(xr.get_options()["keep_attrs"] if keep_attrs is None else keep_attrs)


def without_unsuited(
    labelled: Labelled, suits: Callable[[Any], bool], dims: Collection[Hashable]
) -> Labelled:
    """A Dataset without the variables that have one of `dims`, and a dtype that does not suit."""
    if isinstance(labelled, xr.DataArray):
        return labelled
    variables = ((name, labelled.variables[name]) for name in labelled.data_vars)
    names = [name for name, each in variables if axes_of(each, dims) and not suits(each.dtype)]
    return labelled.drop_vars(names) if names else labelled


def coords_without(coords: xr.Coordinates, dims: Iterable[Hashable]) -> xr.Coordinates:
    return coords.to_dataset().drop_dims(dims, errors="ignore").coords


def axes_of(variable: xr.Variable, dims: Collection[Hashable]) -> tuple[int, ...]:
    return tuple(axis for axis, name in enumerate(variable.dims) if name in dims)


def dims_left(variable: xr.Variable, dims: Collection[Hashable], keepdims: bool) -> list[Hashable]:
    return [name for name in variable.dims if keepdims or name not in dims]


def gpu_context(variable: xr.Variable) -> Any:
    """For xarray's own work on it. Asking for `data` would load a file that xarray has opened."""
    return runtime.device_of(variable._data)


@reading_loans()
def each_variable(
    labelled: Labelled,
    function: Callable[[xr.Variable], xr.Variable],
    dims: Collection[Hashable],
    suits: Callable[[Any], bool],
    keep_attrs: bool | None,
    coords: xr.Coordinates,
) -> Labelled:
    """The function of each variable, with its name and attributes, and these coordinates.

    In a Dataset, a variable whose dtype does not suit is dropped if it has one of `dims`, and is
    otherwise kept as it is. For a DataArray, the function is left to raise.
    """
    labelled = without_unsuited(gaps.with_numpy_dtypes(labelled), suits, dims)
    keep = keeps_attrs(keep_attrs)

    def result(variable: xr.Variable, apply: bool = True) -> xr.Variable:
        with gpu_context(variable):
            found = function(variable) if apply else variable
        found = found.copy(deep=False)
        found.attrs = variable.attrs if keep else {}
        return found

    if isinstance(labelled, xr.DataArray):
        return xr.DataArray(result(labelled.variable), coords, name=labelled.name)
    variables = {
        name: result(array.variable, suits(array.dtype)) for name, array in labelled.items()
    }
    return xr.Dataset(variables, coords, labelled.attrs if keep else None)
