"""The median among `describe`'s statistics."""

from fractions import Fraction

import dask
import numpy as np
import pytest

import mgreduce as mg
from tests.lazy.support import Counted, no_computing
from tests.oracle import assert_same, exact, rounded
from tests.samples import sample

ROWS = sample("f8", (5, 12), "wide")
KEEP = np.random.default_rng(0).random(ROWS.shape) < 0.7


def medians(keep, dtype="f8"):
    rows = [sorted(map(Fraction, row[kept])) for row, kept in zip(ROWS, keep, strict=True)]
    return np.array([rounded((r[len(r) // 2] + r[~(len(r) // 2)]) / 2, dtype) for r in rows])


def test_it_keeps_its_place_and_takes_where(backend):
    for _ in range(2):  # The second call must not pass for a remembered one.
        found = backend(mg.describe, ROWS, 1, stats=("median", "count"), where=backend.put(KEEP))
        assert list(found) == ["median", "count"]
        assert_same(found["median"], medians(KEEP))
        assert_same(found["count"], KEEP.sum(axis=1))
    assert "median" not in mg.describe(ROWS)


def test_skipna_out_and_keepdims():
    gaps, out = np.where(KEEP, ROWS, np.nan), np.empty((5, 1), "f4")
    with np.errstate(all="ignore"):
        found = mg.describe(gaps, 1, stats="median", out={"median": out}, keepdims=True)
    assert found["median"] is out
    assert_same(out[:, 0], medians(KEEP, "f4"))
    assert np.isnan(mg.describe(gaps, stats="median", skipna=False)["median"])


def test_it_adds_only_its_own_passes():
    source = Counted(ROWS)
    mg.median(source.chunked(4), 1).compute()
    alone, source.reads = source.reads, 0
    with no_computing():
        lazy = mg.describe(source.chunked(4), 1, stats=("sum", "median"), where=KEEP)
    (found,) = dask.compute(lazy)
    assert_same(found["median"], medians(KEEP))
    assert_same(found["sum"], exact("sum", ROWS, 1, where=KEEP))
    assert source.reads == alone


def test_what_cannot_have_one_says_so():
    with pytest.raises(ValueError, match="a median needs all the elements"):
        mg.Accumulator(["mean", "median"])
    with pytest.raises(TypeError, match="needs real numbers"):
        mg.describe([1j], stats="median")
    with pytest.raises(TypeError, match="use a float dtype"):
        mg.describe([1], stats="median", dtype=int)
    with pytest.raises(ValueError, match="initial names 'median'"):
        mg.describe([1], stats="median", initial={"median": 0})
