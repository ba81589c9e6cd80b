import dask
import distributed
import pytest

from mgreduce.execute import batch_task, batches, device_choice, placement

CORES = 4


@pytest.fixture(scope="package")
def _worker_in_this_process():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(processes=False, set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def gpu_worker(_worker_in_this_process, cuda, monkeypatch):
    """A worker with one thread that passes for dask-cuda's, and takes small files for large."""
    for module in (batch_task, placement):
        monkeypatch.setattr(module, "is_gpu_worker", lambda worker: worker is not None)
    monkeypatch.setattr(placement.os, "sched_getaffinity", lambda _: range(CORES))
    monkeypatch.setattr(placement, "CPU_COUNT", CORES)
    monkeypatch.setattr(device_choice, "LEAST_BYTES", 0)
    monkeypatch.setattr(batches, "READ_BYTES", 1 << 20)
    client = _worker_in_this_process
    with client.as_current(), dask.config.set(scheduler=client):
        yield client
