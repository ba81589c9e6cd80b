"""Set a worker up to spill and move GPU data. Dask can preload this module.

Dask restores a CuPy array through Numba or RMM, outside CuPy's pool. By then that pool holds most
of the card, and it keeps the memory of the chunks that were spilled to make room.
"""

import contextlib
import sys
import weakref
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed import Client, WorkerPlugin
from distributed.protocol import cuda_deserialize, cuda_serialize, dask_deserialize, dask_serialize

from mgreduce.aggregations.contract import Aggregation, State
from mgreduce.backends.cuda import probe
from mgreduce.clusters.workers import GRACE_SECONDS, SPILL_AT

_prepared: weakref.WeakSet[Client] = weakref.WeakSet()


def prepare(client: Client) -> None:
    """Set up this process and the cluster's workers, also those that join later."""

    # A local class is pickled by value, so a worker without mgreduce can still join the cluster.
    class Spilling(WorkerPlugin):
        name, idempotent = "mgreduce-spilling", True

        def setup(self, worker: Any) -> None:
            from mgreduce.execute.spilling import dask_setup

            dask_setup(worker)

    if client not in _prepared:
        _restore_through_cupy()
        with contextlib.suppress(OSError):  # A frozen or lost worker does not stop the others.
            client.sync(client.register_plugin, Spilling(), callback_timeout=GRACE_SECONDS)
        _prepared.add(client)


def dask_setup(worker: Any) -> None:
    """It may run again, and after chunks have been spilled."""
    _restore_through_cupy()
    sizeof.register(Aggregation, lambda each: sys.getsizeof(each) + sizeof(_carried(each)))
    if "dask_cuda" not in sys.modules or not probe.gpu_available():
        return
    from dask_cuda.is_device_object import is_device_object

    is_device_object.register(State, _is_on_gpu)
    is_device_object.register(Aggregation, lambda each: is_device_object(_carried(each)))
    _share_rmm_pool(worker)
    # dask-cuda takes its share of the whole card, which a MIG slice would never reach.
    buffer, memory = getattr(worker.data, "device_buffer", None), probe.device_memory()
    if "MIG" in str(probe.device_name()) and getattr(buffer, "n", 0) > memory:
        worker.data.device_buffer.n = int(SPILL_AT * memory)


def _carried(aggregation: Aggregation) -> list[State]:
    return [value for value in vars(aggregation).values() if isinstance(value, State)]


def _is_on_gpu(state: State) -> bool:
    from mgreduce.backends.cuda.table import PackedTable

    return not isinstance(state.store, PackedTable) and state.store.device is not None


def _share_rmm_pool(worker: Any) -> None:
    """CuPy would have only what RMM's pool leaves of the card. A pool in use is left alone."""
    import cupy

    # A preload runs before the worker's plugins are set up.
    plugins = *worker.plugins.values(), *getattr(worker, "_pending_plugins", ())
    if any(getattr(plugin, "initial_pool_size", None) for plugin in plugins):
        pool = cupy.get_default_memory_pool()
        if cupy.cuda.get_allocator() == pool.malloc and not pool.used_bytes():
            from rmm.allocators.cupy import rmm_cupy_allocator

            pool.free_all_blocks()
            cupy.cuda.set_allocator(rmm_cupy_allocator)


def _restore_through_cupy() -> None:
    """Dask registers its own way when it first meets a CuPy array, and ours must come after."""
    if "distributed.protocol.cupy" in sys.modules:
        _register()
        return
    for registry in (cuda_serialize, cuda_deserialize, dask_serialize, dask_deserialize):
        for package in ("cupy", "cupyx"):
            registry.register_lazy(package, _register)


def _register() -> None:
    import cupy
    from distributed.protocol.cupy import cuda_deserialize_cupy_ndarray

    @cuda_deserialize.register(cupy.ndarray)
    def from_gpu(header: dict[str, Any], frames: list[Any]) -> Any:
        if header["typestr"] == "<V2":  # All that Dask keeps of bfloat16. Plain bytes are "|V2".
            from ml_dtypes import bfloat16

            header = {**header, "typestr": np.dtype(bfloat16)}
        return cuda_deserialize_cupy_ndarray(header, frames)

    @dask_deserialize.register(cupy.ndarray)
    def from_host(header: dict[str, Any], frames: list[Any]) -> Any:
        host = np.frombuffer(frames[0], np.uint8)
        memory = cupy.empty(host.shape, np.uint8)
        memory.set(host)  # `cupy.asarray` would first copy it to pinned memory, and keep that
        cupy.cuda.get_current_stream().synchronize()
        return from_gpu(header, [memory])
