"""Bad arguments get NumPy's kind of error, and all kinds of input are taken."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import mgreduce as mg
from mgreduce.api.bins import MOST_BINS
from mgreduce.backends.cuda.probe import gpu_available
from tests.histogram.support import assert_both, of_numpy

TIMES = np.arange(3).astype("M8[s]")


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bins": 0}, ValueError, "positive"),
        ({"bins": 2.0}, TypeError, "an integer, a string, or an array"),
        ({"bins": None}, TypeError, "an integer, a string, or an array"),
        ({"bins": MOST_BINS + 1}, ValueError, "at most 16777216 bins"),
        ({"bins": np.broadcast_to(1, MOST_BINS + 2)}, ValueError, "at most 16777216 bins"),
        ({"bins": [[1, 2]]}, ValueError, "1d"),
        ({"bins": [2, 1]}, ValueError, "monotonically"),
        ({"bins": [1, np.nan]}, ValueError, "NaN"),
        ({"bins": [1j, 2j]}, TypeError, "real numbers"),
        ({"bins": TIMES}, TypeError, "real numbers"),
        ({"bins": "auto", "weights": 1}, TypeError, "weighted"),
        ({"range": (2, 1)}, ValueError, "max must be larger than min"),
        ({"range": (0, np.inf)}, ValueError, "not finite"),
        ({"range": (0, np.nan)}, ValueError, "not finite"),
        ({"range": (0, 1, 2)}, ValueError, "a pair"),
        ({"range": 3}, TypeError, "a pair"),
        ({"range": (None, 1)}, TypeError, "two real numbers"),
        ({"range": (1, 1 + 1e-15)}, ValueError, "Too many bins"),
        ({"weights": [1, 2]}, ValueError, "do not broadcast"),
        ({"weights": np.ones((2, 3))}, ValueError, "do not broadcast"),
        ({"weights": TIMES}, TypeError, "cannot be added"),
        ({"weights": "abc"}, TypeError, "weights must be numbers"),
        ({"device": "tpu"}, ValueError, "unknown device"),
    ],
)
def test_bad_arguments(convert, options, error, message):
    with pytest.raises(error, match=message):
        mg.histogram(convert(np.arange(3.0)), **options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("values", "bins", "error", "message"),
    [
        ([1, np.nan], 3, ValueError, "give a range"),
        ([1, -np.inf], 3, ValueError, "give a range"),
        ([-1e308, 1e308], 1, ValueError, "overflows"),
        ([1j], 3, TypeError, "no order"),
        (TIMES, 3, TypeError, "array of times"),
        (TIMES, [1, 2], TypeError, "edges of datetime64"),
        ([1], "best", ValueError, "not a valid estimator"),
        (da.ones(3), "auto", TypeError, "in memory"),
        (da.ones(3), da.ones((), int), TypeError, "compute it first"),
    ],
)
def test_bad_data(values, bins, error, message):
    with pytest.raises(error, match=message):
        mg.histogram(values, bins)


@pytest.mark.skipif(gpu_available(), reason="needs a machine without a GPU")
def test_cuda_is_never_a_silent_fall_back():
    with pytest.raises(RuntimeError, match="not available"):
        mg.histogram([], 3, (0, 1), device="cuda")


def test_lists_scalars_and_lazy_arguments():
    values = [[1, 2], [2, 5]]
    assert_both(mg.histogram(values, np.int8(3), np.array([0, 4])), of_numpy(values, 3, (0, 4)))
    assert_both(mg.histogram(values, range(4)), of_numpy(values, range(4)))
    assert_both(mg.histogram(values, da.arange(4)), of_numpy(values, range(4)))
    assert_both(mg.histogram(values, 2, (0, 10**20)), of_numpy(values, 2, (0, 1e20)))
    assert_both(mg.histogram(values, 2, (da.ones(()), 4)), of_numpy(values, 2, (1.0, 4)))
    assert_both(mg.histogram(values, weights=da.ones(2, dtype=int)), of_numpy(values))
    assert_both(mg.histogram(2.5), of_numpy(2.5))


def test_the_edges_are_not_the_callers_array():
    given = np.arange(3.0)
    assert not np.shares_memory(mg.histogram([1], given)[1], given)


def test_edges_may_be_times_of_pandas():
    days = np.arange(4).astype("M8[D]")
    edges = [pd.Timestamp(0), pd.Timestamp("1970-01-02"), pd.Timestamp("1970-02-01")]
    assert mg.histogram(days, edges)[0].tolist() == [1, 3]
    with pytest.raises(TypeError, match="edges of object"):
        mg.histogram([1.0], edges)
