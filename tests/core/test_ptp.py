"""`ptp` is the true difference of the extremes, rounded once."""

from fractions import Fraction

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.api.ptp import peak_to_peak
from mgreduce.backends.arrays import to_host
from tests.lazy.support import Counted, lazily, no_computing
from tests.oracle import assert_same, rounded
from tests.samples import sample


def exact_ptp(rows, dtype):
    return np.array([rounded(Fraction(max(r)) - Fraction(min(r)), dtype) for r in rows.tolist()])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("flavour", ["normal", "wide", "tiny", "huge", "few"])
def test_floats(backend, flavour):
    rows = sample("f4", (50, 3), flavour)
    for _ in range(2):  # The second call is a remembered one.
        assert_same(backend(mg.ptp, rows, 1), exact_ptp(rows, "f4"))
        assert_same(backend(mg.ptp, rows), exact_ptp(rows.reshape(1, -1), "f4")[0])


@pytest.mark.filterwarnings("ignore:invalid")
def test_special_values(backend):
    inf, nan = np.inf, np.nan
    rows = [[nan, 1, 4], [inf, inf, inf], [-inf, 0, 1], [-0.0, -0.0, -0.0], [nan, nan, nan]]
    rows = np.array(rows, "f4")
    assert_same(backend(mg.ptp, rows, 1), np.array([nan, nan, inf, 0, nan], "f4"))
    found = backend(peak_to_peak, rows, 1, skipna=True)
    assert_same(found, np.array([3, nan, inf, 0, nan], "f4"))


def test_out_is_rounded_to_once():
    values, out = np.array([[1 + 2**-24, -(2**-80)]]), np.empty((1, 1), "f4")
    assert mg.ptp(values, 1, out, True) is out
    assert out.item() == 1 + 2**-23


def test_signed_integers_never_wrap(backend):
    ends = np.array([-(2**63), 0, 2**63 - 1])
    assert_same(backend(mg.ptp, ends[1:]), ends[2])
    with pytest.raises(OverflowError, match="does not fit int64; give an `out`"):
        backend(mg.ptp, ends)
    out = backend.put(np.empty((), "u8"))
    assert_same(backend(mg.ptp, ends, out=out), np.uint64(2**64 - 1))


def test_times_give_timedeltas():
    days = np.array([["2000-01-01", "2000-03-01"], ["NaT", "2000-01-01"]], "M8[D]")
    assert_same(mg.ptp(days, 1), np.array([60, "NaT"], "m8[D]"))
    assert_same(peak_to_peak(days, 1, skipna=True), np.array([60, 0], "m8[D]"))
    with pytest.raises(OverflowError, match="coarser unit"):
        mg.ptp(np.array(["1700", "2200"], "M8[ns]"))


def test_masked_elements_are_left_out():
    rows = np.ma.array([[1, 9, 4], [5, 6, 7]], "f4", mask=[[0, 1, 0], [1, 1, 1]])
    assert mg.ptp(rows, 1).tolist() == mg.ptp(lazily(rows, 2), 1).compute().tolist() == [3, None]
    assert mg.ptp(rows[1]) is np.ma.masked


def test_chunks_are_read_once(backend):
    source = Counted(sample("f4", (6, 20), "tiny"))
    with no_computing():
        lazy = mg.ptp(source.chunked((4, 7)), 1, keepdims=True, device=backend.device)
    assert_same(to_host(lazy.compute()), exact_ptp(source.values, "f4")[:, None])
    assert source.reads == 6


@pytest.mark.parametrize("chunks", [2, 4])
def test_chunks_that_turn_out_to_be_empty(chunks):
    values = lazily(np.arange(4, dtype="f4"), chunks)
    with pytest.raises(ValueError, match="zero-size array has no ptp"):
        mg.ptp(values[values > 9]).compute()


@pytest.mark.parametrize(
    ("values", "options", "error", "message"),
    [
        (np.empty((0, 2)), {"axis": 0}, ValueError, "zero-size array has no ptp"),
        ([1j], {}, TypeError, "no order"),
        ([1.0], {"out": np.empty((), int)}, TypeError, "cannot hold a ptp"),
        ([1.0], {"out": np.empty(2)}, ValueError, "out has shape"),
        ([1.0], {"axis": 1}, np.exceptions.AxisError, "out of bounds"),
    ],
)
def test_bad_arguments(values, options, error, message):
    with pytest.raises(error, match=message):
        mg.ptp(values, **options)
