"""Weights and groups on workers in other processes, and under Dask's query planning."""

import dask.array as da
import numpy as np

import mgreduce as mg
from tests.lazy.test_graphs import in_another_process
from tests.oracle import assert_same
from tests.samples import sample


def calls(a):
    w, by = np.abs(sample("f8", (12, 1))), np.arange(12) % 5
    return [
        (mg.average, (a, 0, w), {}),
        (mg.dot, (a[:, 0], a[:, 1]), {}),
        (mg.norm, (a, 1, 0), {}),
        (mg.groupby, (a, by, "std"), {"axis": 0, "weights": w}),
        (mg.groupby, (a, by, "max"), {"axis": 0, "groups": [4, 0, 9]}),
    ]


def compare(run, persist=False):
    values = sample("f8", (12, 6), "wide")
    lazy = da.from_array(values, (5, 4))
    pairs = zip(calls(lazy.persist() if persist else lazy), calls(values), strict=True)
    for (function, arguments, options), (_, plain, _) in pairs:
        found, right = run(function, *arguments, **options), function(*plain, **options)
        if function is mg.groupby:
            assert_same(found[1], right[1])
            found, right = found[0], right[0]
        assert_same(found, right, function.__name__)


def test_submit():
    with mg.cluster(2, device="cpu"):
        compare(lambda *arguments, **options: mg.submit(*arguments, **options).result(), True)


def test_query_planning():
    script = """
import dask
from tests.weighted.test_clusters import compare
compare(lambda function, *arguments, **options: dask.compute(function(*arguments, **options))[0])
"""
    in_another_process(script, DASK_ARRAY__QUERY_PLANNING="True")
