"""What `--weights` names: a variable, or the cosine of latitude."""

import dataclasses
import functools
import posixpath
import re

import numpy as np

from mgreduce.files import companions, selection
from mgreduce.files.conventions import referenced
from mgreduce.files.errors import FileError, MisfitError
from mgreduce.files.model import Dataset, Variable

COSLAT = "coslat"

_SOURCE = "_Source"  # An attribute of our own.
_NORTH = re.compile(r"degrees?_?(north|N)")


def weights_for(dataset: Dataset, variable: Variable, name: str) -> Variable:
    is_built_in = name == COSLAT and not selection.find(dataset, name)
    if is_built_in and not any(_latitude(f, variable) for f in dataset.files or (dataset,)):
        raise MisfitError("no latitude, by units of degrees_north or by the name lat or latitude")
    find = _cosine_of_latitude if is_built_in else companions.by_name(name)
    parts = companions.in_each_file(dataset, variable, find, name)
    for part in parts:
        found, is_text = part.variable, part.variable.skip == "text"
        if found.problem and not is_text:
            raise FileError(str(found.problem))
        if found.dtype.kind not in "biuf":
            kind = "text" if is_text else found.dtype
            raise FileError(f"{part.dataset.name}: {name!r} is {kind}; weights are real numbers")
    return companions.as_one(dataset, variable, parts)


def source_name(weights: Variable) -> str:
    """Of the variable that they are read from."""
    return weights.attrs.get(_SOURCE, weights.name)


def _cosine_of_latitude(file: Dataset, variable: Variable) -> Variable | None:
    if (latitude := _latitude(file, variable)) is None:
        return None
    if latitude.problem:
        return latitude
    is_radians = latitude.units.lower().startswith("rad")
    cosine = functools.partial(_cosine, f"{file.name}: {latitude.name!r}", is_radians)
    found, attrs = latitude.mapped(cosine, np.zeros(())), {_SOURCE: latitude.name}
    return dataclasses.replace(found, name=f"cos({latitude.name})", attrs=attrs)


def _latitude(file: Dataset, variable: Variable) -> Variable | None:
    """On a rotated grid, it is the grid's own latitude that gives a cell's area."""
    dims, listed = set(variable.dims), referenced(variable, "coordinates", file.variables)
    fitting = [v for v in file.variables.values() if _is_latitude(v) and set(v.dims) <= dims]
    near = [v for v in fitting if v is next(file.near(variable, _leaf(v)), None)]
    own = [v for v in near if v.dims == (_leaf(v),)]
    found = own or [v for v in fitting if v.name in listed] or near
    if len(found) > 1:
        raise MisfitError(f"several latitudes: {selection.listed(v.name for v in found)}")
    return found[0] if found else None


def _is_latitude(variable: Variable) -> bool:
    return (
        str(variable.attrs.get("standard_name")) in ("latitude", "grid_latitude")
        or bool(_NORTH.fullmatch(variable.units))
        or _leaf(variable).lower() in ("lat", "latitude")
    )


def _leaf(variable: Variable) -> str:
    return posixpath.basename(variable.name)


def _cosine(where: str, is_radians: bool, chunk: np.ndarray) -> np.ndarray:
    values = np.ma.filled(chunk.astype(np.float64), np.nan)
    angles = values if is_radians else np.deg2rad(values)
    if (beyond := np.abs(angles) > np.float32(np.pi / 2)).any():
        raise FileError(
            f"{where} holds {values[beyond][0]}, which is beyond the poles; "
            "if that marks a gap, pass it as --missing"
        )
    return np.asarray(np.maximum(np.cos(angles), 0))
