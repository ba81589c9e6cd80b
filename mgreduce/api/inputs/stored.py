"""Arrays that stay in their store, as Zarr's and HDF5's do, and are read a chunk at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.api.inputs.kinds import has

CHUNK_SIZE = "16MiB"  # Each thread holds one, and its reader a copy or two.


def is_stored(value: Any) -> bool:
    is_chunked = has(value, "chunks", "shape", "dtype", "__getitem__")
    return is_chunked and not has(value, "__dask_graph__") and not has(value, "__array_function__")


def in_chunks(stored: Any) -> Any:
    """A Dask array with a name of its own, since the store may have changed since the last call."""
    if not stored.shape or 0 in stored.shape or stored.dtype.kind in "OT":
        return np.asarray(stored[...])
    import dask.array as da

    meta = np.empty((0,) * len(stored.shape), stored.dtype)
    return da.from_array(stored, CHUNK_SIZE, name=False, fancy=False, meta=meta)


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
    return np.asarray(value[...]) if is_stored(value) else value
