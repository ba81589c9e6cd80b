"""Data whose true sum is known, and chunks that wait until a test lets them go."""

import time
from fractions import Fraction

import dask
import dask.array as da
import distributed
import numpy as np
from dask.core import flatten
from dask.optimization import cull
from dask.task_spec import Alias

from mgreduce.execute import placement
from tests.cluster.processes import PATIENCE


def wild(shape, seed=0):
    """Magnitudes so far apart that a float sum changes with the order of its terms."""
    rng = np.random.default_rng(seed)
    return np.ldexp(rng.normal(size=shape), rng.integers(-40, 40, shape))


def true_sum(values):
    """Python rounds a fraction to the nearest float64."""
    return float(sum(map(Fraction, np.ravel(values).tolist()), Fraction()))


class Gate:
    """Holds up tasks in any process of this machine, through files in a folder."""

    def __init__(self, folder):
        self.folder = folder

    def hold(self, x):
        return x.map_blocks(self._pass, meta=x._meta)

    def reached(self):
        return (self.folder / "reached").exists()

    def open(self):
        (self.folder / "open").touch()

    def _pass(self, chunk):
        (self.folder / "reached").touch()
        deadline = time.monotonic() + PATIENCE
        while not (self.folder / "open").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        return chunk


VALUES = wild(6000)
SUM = true_sum(VALUES)


def lazy(chunks=40):
    """VALUES, under a new name each time so that no earlier result is reused."""
    return da.from_array(VALUES, chunks=VALUES.size // chunks, name=False)


def tiled(chunks):
    """An array made on the workers, in chunks of 480 kB, and its true sum."""
    x = da.arange(chunks, chunks=1).map_blocks(
        lambda _: np.tile(VALUES, 10), chunks=(10 * VALUES.size,), meta=VALUES[:0]
    )
    return x, float(chunks * 10 * sum(map(Fraction, VALUES.tolist())))


def spread(client, make=lazy):
    """A persisted array of which every worker holds a part. That nearly always takes one try."""
    while True:
        distributed.wait(x := make().persist())
        if set(holdings(client, x)) == set(client.nthreads()):
            return x


def holdings(client, x):
    """The keys of the chunks of `x` on each worker that has any."""
    held = {}
    for key, workers in client.who_has(x).items():
        for worker in workers:
            held.setdefault(worker, set()).add(key)
    return held


def tasks(result):
    """The keys of the tasks that computing a result would run."""
    graph = dict(result.__dask_graph__())
    needed = cull(graph, list(flatten(result.__dask_keys__())))[0]
    return [key for key, task in needed.items() if not isinstance(task, distributed.Future | Alias)]


def batches(result):
    """The batch tasks in the graph of a result."""
    return [
        task
        for key, task in dict(result.__dask_graph__()).items()
        if dask.utils.key_split(key) == placement.BATCH
    ]
