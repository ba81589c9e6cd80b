"""Data on a GPU stays there, whole or in chunks, and gives the bits that it would on the host."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
import mgreduce.xarray
from mgreduce.backends.arrays import on_gpu, to_host
from tests.oracle import assert_same
from tests.samples import sample

LABELS = np.arange(7, dtype="f4") % 3

# `put` moves another argument to where the data is.
CALLS = {
    "cumsum": lambda a, put: [mg.cumsum(a, 0)],
    "quantile": lambda a, put: [mg.quantile(a, put(np.array([0.1, 0.7])), 0, keepdims=True)],
    "histogram": lambda a, put: mg.histogram(a, put(np.array([-1.0, 0, 2])), weights=a),
    "average": lambda a, put: mg.average(a, 0, LABELS.astype(">f4"), returned=True),
    "groupby": lambda a, put: mg.groupby(
        a, put(LABELS), "mean", axis=0, groups=np.array([5, 1], ">i4")
    ),
    "accessor": lambda a, put: [xr.DataArray(a).mg.histogram(2, weights=xr.DataArray(a)).data],
}


@pytest.mark.parametrize(
    ("name", "chunks"),
    [*((name, 3) for name in CALLS), *((name, None) for name in CALLS if name != "accessor")],
)
def test_each_family(cuda, name, chunks):
    def results(put):
        a = put(sample("f4", (7, 5)))
        a = da.from_array(a, chunks, asarray=False) if chunks else a
        return dask.compute(*CALLS[name](a, put), scheduler="sync")

    found = results(cuda.put)
    assert on_gpu(found[0])
    for ours, right in zip(found, results(np.asarray), strict=True):
        assert_same(to_host(ours), right)
