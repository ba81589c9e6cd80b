"""The reductions of xarray's groups, as calls of ours."""

import importlib.util
from typing import Any

import xarray as xr
from xarray.core.utils import contains_only_chunked_or_numpy

from mgreduce.api.inputs import is_lazy
from mgreduce.rerouting.group_rules import WithFlox, WithoutFlox, grouping_of, takes_q
from mgreduce.xarray import operands
from mgreduce.xarray.group_arithmetic import with_groups
from mgreduce.xarray.group_results import spread

_HINTS = {"method", "engine", "reindex"}  # flox's, on how to compute
_NEW_TO_FLOX = {"cumsum", "median"}  # Older versions of xarray compute these by themselves.
_KEYWORDS = {"q", "dim", "skipna", "keep_attrs", "min_count", "ddof", "dtype", "fill_value"}


def reduction(name: str, groups: Any, *args: Any, **options: Any) -> Any:
    if options.get("interpolation") is None:
        options.pop("interpolation", None)
    if unknown := set(options) - _KEYWORDS - _HINTS:
        raise TypeError(f"mgreduce's groups take no {min(unknown)!r}")
    if not takes_q(name):
        options = {key: value for key, value in options.items() if key not in _HINTS}
    labelled = operands.without_empty_chunks(groups._original_obj)
    is_floxs = name not in _NEW_TO_FLOX or hasattr(groups, "_flox_scan")
    if is_floxs and options.get("method", "linear") == "linear" and _uses_flox(groups):
        return WithFlox(labelled, groups).call(name, *args, **options)
    if is_lazy(groups.encoded.codes.data):
        raise ValueError("xarray takes lazy labels only with flox")
    return WithoutFlox(labelled, groups).call(name, *args, **options)


def _uses_flox(groups: Any) -> bool:
    if not xr.get_options()["use_flox"] or importlib.util.find_spec("flox") is None:
        return False
    return contains_only_chunked_or_numpy(groups._obj)


def arithmetic(name: str, groups: Any, other: Any) -> Any:
    """The values are xarray's own, without an operand of the data's size or its graph."""
    labelled, codes = groups._original_obj, groups.encoded.codes
    is_plain = len(groups.groupers) == 1 and codes.ndim == 1 and not is_lazy(codes.data)
    if not (is_plain and isinstance(other, xr.DataArray | xr.Dataset)):
        return NotImplemented
    (grouper,) = groups.groupers
    if grouper.name not in other.indexes or (codes.data < 0).any():
        return NotImplemented
    if isinstance(other, xr.DataArray) and grouper.name in getattr(labelled, "data_vars", ()):
        return NotImplemented
    scalars = {n: c.variable for n, c in other.coords.items() if not c.ndim}
    along = {grouper.name: other.sizes[grouper.name]}
    other = other.assign_coords({n: spread(scalar, along) for n, scalar in scalars.items()})
    try:
        return with_groups(name, labelled, grouping_of(groups), other)
    except (TypeError, ValueError):  # xarray's own is as exact, so there is nothing to report.
        return NotImplemented
