"""Each bin's weights are summed exactly, and a density is rounded once."""

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import histogram
from mgreduce.backends.cpu import histogram as cpu
from tests.histogram.support import exact_densities, exact_sums, on
from tests.oracle import assert_same
from tests.samples import DTYPES, FLAVOURS, sample

VALUES = sample("f4", 600)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=str)
def test_every_dtype_of_weights(backend, dtype):
    edges = np.histogram_bin_edges(VALUES, 40, (-3, 2))
    if dtype.kind == "m" and backend.name != "cpu":
        with pytest.raises(TypeError, match="CuPy has no timedelta64"):
            on(backend, VALUES, edges, weights=np.ones(VALUES.shape, dtype))
        backend.put = np.asanyarray  # from the host they do reach the kernel
    for seed, flavour in enumerate(FLAVOURS):
        weights = sample(dtype, VALUES.shape, flavour, seed)
        try:
            expected = exact_sums(VALUES, weights, edges)
        except OverflowError:
            with pytest.raises(OverflowError, match="does not fit"):
                on(backend, VALUES, edges, weights=weights)
        else:
            assert_same(on(backend, VALUES, edges, weights=weights)[0], expected, flavour)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([1e17, 3, -1e17, 5], 8.0),
        ([1e308, 1e308, -1e308, 5e-324], 1e308),
        ([1e308, -1e308, 5e-324, 0], 5e-324),
        (np.array([1, 2**-24, 2**-60, 0], "f4"), np.float32(1.0000001)),
        (np.array([1e-45, 1e-45, 1e-45, 0], "f4"), np.float32(4e-45)),
        ([-0.0] * 4, 0.0),
        ([2**63 - 1, 2**63 - 1, -(2**63), 1], 2**63 - 1),
        (np.array([2**63, 2**63 - 1, 0, 0], "u8"), np.uint64(2**64 - 1)),
    ],
)
def test_sums_that_floats_get_wrong(backend, weights, expected):
    assert_same(on(backend, np.zeros(4, "f4"), 1, weights=weights)[0], [expected])


def test_weights_broadcast_and_may_be_masked(backend):
    values = np.ma.masked_greater(sample("f4", (6, 5, 40)), 1.5).transpose(2, 0, 1)[::-1]
    full = sample("f8", values.shape, "wide", 1)
    for data in values, values.data:
        for weights in full, full[:, :1], full[0, 0, 0], np.ma.masked_less(full[0], 0):
            sums, edges = on(backend, data, weights=weights)
            assert_same(sums, exact_sums(data, np.asanyarray(weights), edges))


def test_scratch_memory_limits_change_nothing(backend, monkeypatch):
    weights = sample("f8", VALUES.shape, "wide")
    monkeypatch.setattr(cpu, "SCRATCH_BYTES", 1000)
    monkeypatch.setattr(histogram, "MOST_WEIGHTS", 250)
    for bins in 50, [-9, -8, *range(-7, 0), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.3, 9]:
        sums, edges = on(backend, VALUES, bins, weights=weights)
        assert_same(sums, exact_sums(VALUES, weights, edges))


@pytest.mark.parametrize("dtype", ["i8", "f4", "f8", "c16"])
@pytest.mark.parametrize("flavour", ["normal", "wide", "any bits", "tiny", "huge"])
def test_densities_are_rounded_once(dtype, flavour):
    weights = sample(dtype, VALUES.shape, flavour)
    for bins in 7, [-1e308, -1e-300, 0.1, 1e308], [-(2**63), 0, 1, 2**63 - 1]:
        found, edges = mg.histogram(VALUES, bins, weights=weights, density=True)
        assert_same(found, exact_densities(VALUES, weights, edges))


def test_the_density_of_counts(backend):
    found, edges = on(backend, VALUES, 30, (-1, 4), density=True)
    assert_same(found, exact_densities(VALUES, np.array(1), edges))


@pytest.mark.parametrize(
    ("bins", "weights"),
    [
        ([5, 6, 7], None),
        ([0, 1, 1, 2, 2], None),
        ([-np.inf, 1, 2, np.inf, np.inf], None),
        ([0, 1, 2, 3], [1.0, 0, -1]),
        ([0, 1, 2, 3], [1, np.inf, 1]),
        ([0, 1, 2, 3], [1, np.nan, 1]),
        ([0, 1, 2, 3], [np.inf, 1, -np.inf]),
    ],
)
def test_densities_that_are_not_finite_are_numpys(bins, weights):
    values = np.arange(3.0)
    with np.errstate(all="ignore"):
        sums = np.histogram(values, bins)[0] if weights is None else np.array(weights)
        expected = sums / np.diff(bins) / sums.sum()
        found = mg.histogram(values, bins, weights=weights, density=True)[0]
    assert_same(found, np.where(np.isnan(expected), np.nan, expected))


def test_warnings_are_numpys():
    with pytest.warns(RuntimeWarning, match="invalid value"):
        mg.histogram([], density=True)
    with pytest.warns(RuntimeWarning, match="overflow"):
        mg.histogram([1, 1], weights=1e308)
    with pytest.warns(RuntimeWarning, match="bool to uint8"):
        mg.histogram([True])
