"""dask-cuda's local cluster, extended so that several workers may share a GPU."""

import itertools
import math
from typing import Any

from dask_cuda import LocalCUDACluster

from mgreduce.backends.cuda import probe
from mgreduce.clusters.private_http import PrivateHTTP
from mgreduce.clusters.workers import SPILL_AT


class GPUCluster(LocalCUDACluster, PrivateHTTP):
    """A worker for each GPU; further workers are dealt to the GPUs in turn."""

    def __init__(self, workers: int, gpus: int, **options: Any) -> None:
        self._extra_workers = itertools.count()
        if workers > gpus:
            share = SPILL_AT / math.ceil(workers / gpus)
            options["device_memory_limit"] = int(share * probe.device_memory())
        super().__init__(n_workers=workers, preload=["mgreduce.execute.spilling"], **options)

    def new_worker_spec(self) -> dict[Any, Any]:
        gpus = self.cuda_visible_devices
        if not set(gpus) <= set(self.worker_spec):
            return super().new_worker_spec()
        number = next(self._extra_workers)
        gpu = gpus[number % len(gpus)]
        return {f"{gpu}-{number + 1}": self.worker_spec[gpu]}
