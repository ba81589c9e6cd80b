"""Start a reduction on a cluster without waiting for it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import dask
from dask.base import unpack_collections
from distributed import Client, Future, get_client, worker_client

from mgreduce.backends.arrays import on_host
from mgreduce.clusters.watchdog import watch
from mgreduce.clusters.workers import require_workers


def submit(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
    """Start `function(*args, **kwargs)` on the current cluster, and return its future at once.

    `function` is any mgreduce function. The future's result is what the call would give, computed,
    with NumPy values in place of CuPy's, so the client needs no GPU. It works with `result`,
    `cancel`, `distributed.as_completed` and `distributed.progress`.

    Dask arrays are reduced across the workers; any other input is sent to one worker.
    """
    if not callable(function):
        raise TypeError("the first argument must be a function, as in mg.submit(mg.sum, a)")
    client = _current_client()
    require_workers(client)
    if unpack_collections(args, kwargs, _bound_arguments(function))[0]:
        return submit_collection(client, function(*args, **kwargs))
    kwargs = _with_client_settings(function, kwargs)
    return _submit_to_host(client, function, *args, **kwargs)


def submit_collection(client: Client, collection: Any) -> Future:
    """One future for the host values of any nested dicts, lists and tuples of Dask objects."""
    parts, repack = unpack_collections(collection)
    # Computed as one graph, so that a source which the parts share is read once.
    return _submit_to_host(client, lambda values: repack(values)[0], client.compute(parts))


def _submit_to_host(client: Client, function: Callable, /, *args: Any, **kwargs: Any) -> Future:
    future = client.submit(result_on_host, function, args, kwargs, pure=False)
    watch(future)
    return future


def result_on_host(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    if not unpack_collections(result)[0]:
        return on_host(result)
    with worker_client() as client:  # The function made Dask arrays of its own.
        return submit_collection(client, result).result()


def _bound_arguments(function: Callable[..., Any]) -> list[Any]:
    """What a `functools.partial`, or a method such as an accessor's, brings with it."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_bound_arguments(function.func)]
    if inspect.ismethod(function):
        return [function.__self__, getattr(function.__self__, "__dict__", None)]
    return []


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "mg.submit needs a cluster; call it inside `with mg.cluster():`, "
            "or after `distributed.Client(address)`"
        ) from None


def _with_client_settings(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The call runs on a worker, whose configuration is not this process's."""
    accepted = inspect.signature(function).parameters
    settings = {
        name: value
        for name in ("device", "strategy")
        if name in accepted and kwargs.get(name) is None
        if (value := dask.config.get(f"mgreduce.{name}", None))
    }
    return {**kwargs, **settings}
