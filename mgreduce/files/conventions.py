"""The netCDF and CF conventions: which variables are data, and which only describe it."""

import dataclasses
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mgreduce.files.model import Options, Variable
from mgreduce.files.valid_range import RANGE_ATTRS

# An attribute that names other variables, and what that makes them.
_ROLES = {
    "coordinates": "coordinate",
    "bounds": "cell bounds",
    "climatology": "cell bounds",
    "grid_mapping": "grid mapping",
}

# What netCDF leaves in cells that were masked or never written.
_DEFAULT_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i4": -2147483647,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
# Instruments record these too, so they only stand in for a valid range that is not declared.
_SMALL_DEFAULT_FILLS = {"i2": -32767, "u2": 65535, "u4": 4294967295}


def attrs_in_force(
    attrs: dict[str, Any], name: str, dims: tuple[str, ...], options: Options
) -> dict[str, Any]:
    """Without the valid range if it is turned off, or is a coordinate's, which CF gives no gaps."""
    if options.valid_range and dims != (_leaf(name),):
        return attrs
    return {key: value for key, value in attrs.items() if key not in RANGE_ATTRS}


def with_default_fill(attrs: dict[str, Any], dtype: np.dtype, options: Options) -> dict[str, Any]:
    """With the `_FillValue` that netCDF implies where none is declared. Bytes have none."""
    has_range = "valid_range" in attrs or {"valid_min", "valid_max"} <= attrs.keys()
    small = _SMALL_DEFAULT_FILLS if options.valid_range and not has_range else {}
    fill = (_DEFAULT_FILLS | small).get(dtype.str[1:])
    return attrs if fill is None else {"_FillValue": fill, **attrs}


def note_fill(variable: Variable, fill: Any, missing: Iterable[str]) -> Variable:
    """In plain HDF5 and Zarr, a fill value is data (`zarr.ones`), so say when it may not be."""
    if missing or variable.dtype.kind not in "iuf" or not abs(float(fill or 0)) > 1:
        return variable
    note = f"its fill value {fill} counts as data; to leave it out, pass --missing={fill}"
    return dataclasses.replace(variable, notes=(*variable.notes, note))


def assign_roles(variables: Iterable[Variable], attrs: Mapping[str, Any]) -> dict[str, Variable]:
    """Mark the variables that are not data. `attrs` are the file's own."""
    named = {variable.name: variable for variable in variables}
    roles = {name: "coordinate" for name, v in named.items() if v.dims == (_leaf(name),)}
    for owner in (Variable("", attrs=dict(attrs)), *named.values()):
        for attribute, role in _ROLES.items():
            for name in referenced(owner, attribute, named):
                roles.setdefault(name, role)
    for name, role in roles.items():
        is_coordinate = role == "coordinate"
        named[name] = dataclasses.replace(named[name], skip=role, is_coordinate=is_coordinate)
    return named


def referenced(owner: Variable, attribute: str, named: Mapping[str, Variable]) -> list[str]:
    """The variables that an attribute names, each in the owner's group or else in the root."""
    group = posixpath.dirname(owner.name)
    found = []
    for word in str(owner.attrs.get(attribute, "")).replace(":", " ").split():
        paths = [posixpath.normpath(posixpath.join(start, word)) for start in (f"/{group}", "/")]
        found += [path[1:] for path in paths if path[1:] in named][:1]
    return [name for name in found if name != owner.name]


def cell_measures(named: Mapping[str, Variable]) -> set[str]:
    return {name for each in named.values() for name in referenced(each, "cell_measures", named)}


def _leaf(name: str) -> str:
    return posixpath.basename(name)
