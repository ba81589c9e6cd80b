import pytest
from distributed import LocalCluster


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def scheduler():
    """Workers in this process, which has compiled what they need, behind real sockets."""
    how = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "memory_limit": 0,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **how) as cluster:
        yield cluster.scheduler_address
