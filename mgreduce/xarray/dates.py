"""Variables of cftime's dates as durations, and back."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import xarray as xr

from mgreduce.api.inputs import dates
from mgreduce.xarray.base import Labelled


def as_durations(labelled: Labelled) -> tuple[Labelled, dict[Hashable, Any]]:
    """And the origin of each variable that held dates."""
    arrays = labelled.values() if isinstance(labelled, xr.Dataset) else [labelled]
    objects = (array for array in arrays if array.dtype.kind == "O")
    origins = {array.name: origin for array in objects if (origin := dates.origin_of(array.data))}
    return _converted(labelled, dates.as_durations, origins), origins


def as_dates(labelled: Labelled, origins: Mapping[Hashable, Any]) -> Labelled:
    return _converted(labelled, dates.as_dates, origins)


def _converted(
    labelled: Labelled, convert: Callable[[Any, Any], Any], origins: Mapping[Hashable, Any]
) -> Labelled:
    if not origins:
        return labelled
    if isinstance(labelled, xr.Dataset):
        arrays = {name: _converted(labelled[name], convert, origins) for name in origins}
        return labelled.assign({name: array.variable for name, array in arrays.items()})
    return labelled.copy(deep=False, data=convert(labelled.data, origins[labelled.name]))
