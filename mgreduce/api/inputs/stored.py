"""Arrays that stay in their store, as Zarr's, HDF5's and netCDF's do, and are read in chunks."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.api.inputs.kinds import has, is_a

CHUNK_SIZE = "16MiB"  # Each thread holds one, and its reader a copy or two.
_NETCDF_LOCK = threading.Lock()  # Its C library takes one thread at a time.


def is_stored(value: Any) -> bool:
    is_chunked = has(value, "chunks", "shape", "dtype", "__getitem__") or _is_netcdf(value)
    return is_chunked and not has(value, "__dask_graph__") and not has(value, "__array_function__")


def _is_netcdf(value: Any) -> bool:
    return is_a(value, "netCDF4", "Variable")


def can_wait(value: Any) -> bool:
    """Whether a lazy result may hold it. An open file may be closed first, and does not pickle."""
    return has(value, "store")


def in_chunks(stored: Any) -> Any:
    """A Dask array with a name of its own, since the store may have changed since the last call."""
    if not stored.shape or 0 in stored.shape:
        return loaded(stored)
    # netCDF4 unpacks and masks what it reads, so only values show their type.
    first = stored[(slice(1),) * len(stored.shape)] if _is_netcdf(stored) else stored
    if first.dtype.kind in "OTU":
        return loaded(stored)
    import dask.array as da

    meta = np.empty((0,) * len(stored.shape), first.dtype)
    read = functools.partial(da.from_array, stored, CHUNK_SIZE, name=False, fancy=False, meta=meta)
    if not _is_netcdf(stored):
        return read()
    values = read(lock=_NETCDF_LOCK, asarray=False)
    return values.map_blocks(np.ma.asarray, dtype=meta.dtype, meta=np.ma.asarray(meta))


def computed(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """The function's result in memory. It is computed here, where the store is open."""
    import dask
    import dask.array as da

    def stand_in(target: Any) -> Any:
        if isinstance(target, dict):
            return {stat: stand_in(each) for stat, each in target.items()}
        if not isinstance(target, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(target).__name__}")
        return da.empty(target.shape, dtype=target.dtype)

    out = arguments.get("out")
    lazy = function(**arguments if out is None else arguments | {"out": stand_in(out)})
    (result,) = dask.compute(lazy, scheduler="threads")
    if isinstance(out, dict):
        return result | {stat: _filled(target, result[stat]) for stat, target in out.items()}
    return result if out is None else _filled(out, result)


def _filled(out: np.ndarray, values: Any) -> np.ndarray:
    out[...] = values
    return out


def loaded(value: Any) -> Any:
    return np.asanyarray(value[...]) if is_stored(value) else value
