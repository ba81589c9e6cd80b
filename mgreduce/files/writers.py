"""Results as netCDF, Zarr, .npy and CSV files.

Libraries encode into memory, and Python does the writing. On a full disk HDF5 would crash and NumPy
would hide the cause, and after Ctrl-C Zarr's threads would go on making files.
"""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mgreduce import __version__
from mgreduce.files import authorship
from mgreduce.files.results import Grid, Result, unused
from mgreduce.operators.statistics import STATISTICS
from mgreduce.replace import uninterrupted

_COORDINATE_ATTRS = ("units", "calendar", "standard_name", "long_name", "axis", "positive")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9.]+(e[-+]?[0-9]+)?")


def write_csv(results: Sequence[Result], path: Path) -> None:
    grid = Grid(results)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, grid.header))
        writer.writerows([*map(_inert, labels), *numbers] for labels, numbers in grid.rows())


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def write_npy(results: Sequence[Result], path: Path) -> None:
    """One statistic is a plain array; several, and groups' labels, are fields of one."""
    arrays = _group_fields(results)
    for result in results:
        for stat, values in result.stats.items():
            name = unused(f"{result.variable.name}_{stat}", arrays)
            arrays[name] = _unmasked(name, values)
    first, *others = arrays.values()
    if any(other.shape != first.shape for other in others):
        raise ValueError("the results differ in shape; choose one --var, or write .nc or .zarr")
    if others:
        first = np.empty(first.shape, [(name, array.dtype) for name, array in arrays.items()])
        for name, array in arrays.items():
            first[name] = array
    np.save(content := io.BytesIO(), first, allow_pickle=False)
    with path.open("wb") as file:
        file.writelines(authorship.marked_npy(content.getbuffer()))


def _group_fields(results: Sequence[Result]) -> dict[str, np.ndarray]:
    first, fields = results[0], {}
    for by in first.by:
        labels, axis = first.coordinates[by].values, first.dims.index(by)
        if any(
            other.dims != first.dims or not np.array_equal(other.coordinates[by].values, labels)
            for other in results
        ):
            raise ValueError("the results differ in their groups; choose one --var, or write .nc")
        labels = labels.astype(str) if labels.dtype.kind == "O" else labels
        along = labels.reshape(-1, *(1,) * (len(first.dims) - axis - 1))
        fields[by] = np.broadcast_to(along, first.shape)
    return fields


def _unmasked(name: str, values: np.ndarray) -> np.ndarray:
    if not np.ma.is_masked(values) or values.dtype.kind not in "biu":
        return _filled(values)
    if any(
        abs(int(end)) > 2**53 for end in (values.min(), values.max()) if end is not np.ma.masked
    ):
        raise ValueError(f".npy cannot mark the missing integers of {name}; write .nc or .zarr")
    warnings.warn(f"{name} is saved as float64, with NaN where it has no value", stacklevel=1)
    return _filled(values.astype(np.float64))


def _filled(values: np.ndarray) -> np.ndarray:
    if not np.ma.is_masked(values):
        return np.ma.getdata(values)
    return np.ma.filled(values, values.dtype.type("nat" if values.dtype.kind in "mM" else "nan"))


def write_netcdf(results: Sequence[Result], path: Path) -> None:
    dataset = _to_xarray(results)
    for name, array in list(dataset.variables.items()):
        if array.dtype == np.float16:  # netCDF has no such type, and widening is exact.
            dataset[name] = array.astype(np.float32)
    # HDF5 calls back into Python to write, and does not survive an exception there.
    content = memoryview(uninterrupted(dataset.to_netcdf, engine="h5netcdf"))
    with path.open("wb") as file:
        file.writelines([content, authorship.netcdf_seal(content)])


def write_zarr(results: Sequence[Result], path: Path) -> None:
    from zarr.storage import MemoryStore

    buffers: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # xarray's own default.
        uninterrupted(_to_xarray(results).to_zarr, MemoryStore(buffers), zarr_format=3)
    files = {key: buffers.pop(key).to_bytes() for key in list(buffers)}
    for key, content in authorship.sealed_store(files).items():
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(content)


def _to_xarray(results: Sequence[Result]) -> Any:
    import xarray as xr

    dataset = xr.Dataset(attrs={"source": f"mgreduce {__version__}"})
    for result in results:
        part = _one_variable(result, {*dataset.variables, *dataset.dims})
        # Groups of one file may give the same name to different grids.
        if _clashes(dataset, part):
            prefix = _legal(result.variable.name)
            part = part.rename({name: f"{prefix}_{name}" for name in {*part.dims, *part.coords}})
        dataset.update(part)
    return dataset


def _clashes(dataset: Any, part: Any) -> bool:
    if any(dataset.sizes.get(dim, size) != size for dim, size in part.sizes.items()):
        return True
    shared = [name for name in part.coords if name in dataset.variables]
    return not all(dataset.variables[name].equals(part.variables[name]) for name in shared)


def _one_variable(result: Result, taken: set[Any]) -> Any:
    import xarray as xr

    coordinates = {}
    for name, coordinate in result.coordinates.items():
        attrs = {key: coordinate.attrs[key] for key in _COORDINATE_ATTRS if key in coordinate.attrs}
        coordinates[_legal(name)] = _entry(coordinate.dims, coordinate.values, attrs)
    arrays = {}
    for stat, values in result.stats.items():
        name = unused(_legal(f"{result.variable.name}_{stat}"), {*taken, *coordinates})
        arrays[name] = _entry(result.dims, values, _attrs(result, stat))
    return xr.Dataset(arrays, coordinates)


def _attrs(result: Result, stat: str) -> dict[str, Any]:
    source = result.variable.attrs
    attrs = {"long_name": f"{stat} of {source.get('long_name', result.variable.name)}"}
    if result.weights:
        attrs["weights"] = result.weights.name
    if result.variable.dtype.kind not in "mM" and (units := result.units_of(stat)):
        attrs["units"] = units
        if " since " in units and "calendar" in source:
            attrs["calendar"] = source["calendar"]
    if stat in STATISTICS and (cf_name := STATISTICS[stat].cf_name) and result.reduced:
        method = "".join(f"{dim}: " for dim in result.reduced) + cf_name
        attrs["cell_methods"] = f"{source.get('cell_methods', '')} {method}".strip()
    return attrs


def _entry(dims: Sequence[str], values: np.ndarray, attrs: dict[str, Any]) -> tuple[Any, ...]:
    if np.ma.is_masked(values) and values.dtype.kind in "biu":
        values = values.astype(np.int8) if values.dtype.kind == "b" else values
        values, fill = _with_fill(values)
        attrs = {**attrs, "_FillValue": fill}
    values = _filled(values)
    return tuple(map(_legal, dims)), values.astype(values.dtype.newbyteorder("=")), attrs


def _with_fill(values: np.ndarray) -> tuple[np.ndarray, Any]:
    """Mark masked integers with the largest value of their type that none of the others has."""
    used = set(np.unique(np.ma.compressed(values)).tolist())
    limits = np.iinfo(values.dtype)
    fill = next((n for n in range(limits.max, limits.min - 1, -1) if n not in used), None)
    if fill is None:
        return _with_fill(values.astype(np.int64))
    return np.ma.filled(values, fill), values.dtype.type(fill)


def _legal(name: str) -> str:
    """netCDF's names start with a letter, digit or underscore, and have no slash."""
    return re.sub(r"^\W|[/\\\x00-\x1f\x7f]", "_", name)
