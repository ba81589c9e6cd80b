"""The netCDF and CF conventions: which variables are data, and which only describe it."""

import dataclasses
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mgreduce.files.doubts import POSSIBLE_FILL
from mgreduce.files.model import Variable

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
_POSSIBLE_FILLS = {"i2": -32767, "u2": 65535, "u4": 4294967295}  # Instruments record these too.


def plain_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes with text as `str`, and single values not wrapped in arrays."""
    return {key: _plain(value) for key, value in attrs.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


def with_default_fill(attrs: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    if "_FillValue" in attrs or "_Unsigned" in attrs:
        return attrs
    if fill := _DEFAULT_FILLS.get(dtype.str[1:]):
        return {**attrs, "_FillValue": fill}
    return {**attrs, POSSIBLE_FILL: _POSSIBLE_FILLS.get(dtype.str[1:])}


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


def _leaf(name: str) -> str:
    return posixpath.basename(name)
