"""On a Dask worker, two variables take as few tasks as one."""

import dask
import dask.array as da
import distributed
import numpy as np

import mgreduce as mg
from tests.cluster.samples import batches, tasks
from tests.covariance.support import expected
from tests.oracle import assert_same
from tests.samples import sample


def test_one_batch_takes_all_of_a_workers_chunks():
    a, b = sample("f8", (60, 4)), sample("f8", (60, 4), seed=1)
    with mg.cluster(1, device="cpu"):
        x, y = dask.persist(*(da.from_array(each, (3, 4)) for each in (a, b)))
        distributed.wait([x, y])
        for name, given, plain in (
            ("covariance", (x, y), (a, b)),
            ("correlation", (b[:, :1], x), (b[:, :1], a)),
            ("trend", (x, None), (a, None)),
            ("trend", (x, np.arange(60.0)), (a, None)),
        ):
            found = getattr(mg, name)(*given, 0)
            found = found if name == "trend" else [found]
            assert len(batches(found[0])) == 1
            assert len(tasks(found[0])) <= 2
            for pair in zip(dask.compute(*found), expected(name, *plain, 0), strict=True):
                assert_same(*pair)
