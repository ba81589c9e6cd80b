"""Arithmetic between data and a value for each of its groups, such as a climatology."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.core.groupby import GroupBy

from mgreduce.api.inputs import is_lazy
from mgreduce.backends.arrays import to_host
from mgreduce.xarray.group_operands import combined
from mgreduce.xarray.grouping import Grouping

_REFLECTED = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
_ONE_WAY = ["lt", "le", "gt", "ge", "eq", "ne", "lshift", "rshift"]
# The methods that xarray's groups have: their operations, and whether the groups are on the right.
OPERATORS = {
    f"__{'r' * reflexive}{name}__": (getattr(operator, f"__{name}__"), reflexive)
    for names, reflexive in [(_REFLECTED + _ONE_WAY, False), (_REFLECTED, True)]
    for name in names
}


class Arithmetic(GroupBy):
    """xarray leaves `climatology - groups` to the groups only if they are of its own class."""

    _labelled: Any
    _grouping: Grouping
    __array_ufunc__ = __iter__ = __getitem__ = None  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the groups of .mg have no {name!r}: they have statistics and arithmetic; "
            "for map, first, iteration and the like, use xarray's own groupby or resample"
        )

    def __len__(self) -> int:
        return self._grouping.count

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {size}" for name, size in self._grouping.sizes.items())
        return f"<mgreduce groups ({sizes})>"


def _operator(name: str) -> Callable[..., Any]:
    def method(self: Arithmetic, other: Any) -> Any:
        return with_groups(name, self._labelled, self._grouping, other)

    return method


for _name in OPERATORS:
    setattr(Arithmetic, _name, _operator(_name))
for _name in vars(GroupBy):
    if not _name.startswith("_"):  # They need xarray's own state, so they go to `__getattr__`.
        setattr(Arithmetic, _name, property())


def with_groups(method: str, labelled: Any, grouping: Grouping, other: Any) -> Any:
    """The operator of that name, between each position and `other` at that position's group."""
    if not isinstance(other, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"arithmetic with groups takes a DataArray or a Dataset, not {type(other).__name__}"
        )
    if lacking := [name for name in grouping.sizes if name not in other.dims]:
        raise ValueError(
            f"arithmetic with groups needs their dimension {lacking[0]!r} in the other operand, "
            f"which has {tuple(other.dims)}"
        )
    if is_lazy(grouping.labels.data):
        raise ValueError("arithmetic with groups needs their labels in memory; load by first")
    if set(grouping.dims) - set(labelled.dims):
        raise ValueError("arithmetic needs one group for each position, and these groups overlap")
    is_in_file = not all(variable._in_memory for variable in _variables(other))
    if is_in_file and _is_chunked(labelled) and not _is_chunked(other):
        other = other.chunk("auto")
    other, name = _one_for_each_group(other, grouping, labelled)
    if by_position := set(grouping.dims) & set(other.dims) - {name}:
        others = {*labelled.dims, *other.dims} - by_position
        xr.align(labelled, other, join="exact", copy=False, exclude=others)
    codes = xr.DataArray(to_host(grouping.codes).astype(np.intp), dims=grouping.dims)
    if not (kept := codes < grouping.count).data.all():
        # As in xarray, positions outside the groups go if their whole row does, or else are NaN.
        rows = {dim: kept.any(set(kept.dims) - {dim}).values for dim in kept.dims}
        labelled, kept = labelled.isel(rows), kept.isel(rows)
        if not kept.data.all():
            labelled = _with_variables(labelled, lambda each: only_where(each, kept.variable))
        other = other.isel({dim: rows[dim] for dim in by_position})
        codes = codes.isel(rows).where(kept, 0)
    operation, reflexive = OPERATORS[method]
    found = combined(operation, labelled, other, name, codes, reflexive)
    # As in xarray, a variable that lacked the labels' dimensions starts with them.
    for key in found.data_vars if isinstance(labelled, xr.Dataset) else ():
        if new := [dim for dim in codes.dims if dim not in labelled[key].dims]:
            found[key] = found.variables[key].transpose(*new, ..., missing_dims="ignore")
    return found


def only_where(variable: xr.Variable, kept: xr.Variable) -> xr.Variable:
    """As `variable.where(kept)`, which fails for data on a GPU if `kept` is on the host."""
    if variable.dtype.kind not in "biuf":
        return variable.where(kept)
    dtype = variable.dtype if variable.dtype.kind == "f" else np.float32
    factors = xr.DataArray(np.array([np.nan, 1], dtype), dims="__kept__")
    codes = xr.DataArray(kept.astype(np.intp))
    found = combined(operator.mul, xr.DataArray(variable), factors, "__kept__", codes)
    return xr.Variable(found.dims, found.data, variable.attrs)


def _with_variables(labelled: Any, function: Callable[[xr.Variable], xr.Variable]) -> Any:
    if isinstance(labelled, xr.Dataset):
        return labelled.assign({name: function(a.variable) for name, a in labelled.items()})
    return xr.DataArray(function(labelled.variable), labelled.coords, name=labelled.name)


def _is_chunked(labelled: Any) -> bool:
    return any(variable.chunks is not None for variable in _variables(labelled))


def _variables(labelled: Any) -> list[xr.Variable]:
    arrays = labelled.values() if isinstance(labelled, xr.Dataset) else [labelled]
    return [array.variable for array in arrays]


def _one_for_each_group(other: Any, grouping: Grouping, labelled: Any) -> tuple[Any, Any]:
    """In the order of the codes, along one dimension; and that dimension."""
    taken = {*labelled.coords, *grouping.dims}
    if isinstance(labelled, xr.Dataset) and isinstance(other, xr.DataArray):
        taken |= set(labelled.data_vars)
    for key in grouping.keys:
        size, index = grouping.sizes[key.name], key.coords.indexes.get(key.name)
        if index is None or key.name not in other.indexes:
            if other.sizes[key.name] != size:
                raise ValueError(
                    f"there are {size} groups along {key.name!r}, and the other operand has "
                    f"{other.sizes[key.name]}, with no labels to match them by"
                )
        elif not index.equals(other.indexes[key.name]):
            other, _ = xr.align(other, key.coords.to_dataset(), join="right", copy=False)
        if key.name in taken:  # The data's own labels stay, such as its days.
            other = other.drop_vars(list(key.coords), errors="ignore")
        elif key.name not in other.coords:
            other = other.assign_coords(key.coords)
    name, *others = grouping.sizes
    if not others:
        return other, name
    return other.stack(__groups__=[name, *others], create_index=False), "__groups__"
