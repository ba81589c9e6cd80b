"""More data than a worker may hold: it is spilled or streamed, and the bits are the same."""

import distributed
import pytest

import mgreduce as mg
from mgreduce.clusters.local import LOOPBACK
from tests.cluster.processes import DASK, ON_LOOPBACK, running
from tests.cluster.samples import batches, tiled
from tests.oracle import assert_same

LIMIT = 10_000_000

# The limit applies to the data alone, since the interpreter itself is far above it.
ONLY_COUNT_DATA = {
    "DASK_DISTRIBUTED__WORKER__MEMORY__SPILL": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
}


class Peak(distributed.WorkerPlugin):
    name = "peak"

    def setup(self, worker):
        self.worker, self.bytes = worker, 0

    def transition(self, key, start, finish, **kwargs):
        self.bytes = max(self.bytes, self.worker.state.nbytes)


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        options = (*ON_LOOPBACK, "--no-nanny", "--nthreads", "2", "--memory-limit", LIMIT)
        with running(*DASK, "worker", cluster.scheduler_address, *options, **ONLY_COUNT_DATA):
            client.wait_for_workers(1)
            yield client


def test_a_lazy_array_streams_through(client):
    client.register_plugin(Peak())
    x, expected = tiled(200)
    assert x.nbytes > 9 * LIMIT
    assert_same(mg.sum(x).compute(optimize_graph=False), expected)  # Chunks are stored.
    (peak,) = client.run(lambda dask_worker: dask_worker.plugins["peak"].bytes).values()
    assert 0 < peak < LIMIT / 2


def test_spilled_chunks_come_back_in_batches_that_fit(client):
    x, expected = tiled(80)
    distributed.wait(x := x.persist())
    (spilled,) = client.run(lambda dask_worker: len(dask_worker.data.slow)).values()
    assert spilled > 40
    total = mg.sum(x)
    assert {len(task.dependencies) for task in batches(total)} == {2}
    assert_same(total.compute(), expected)
