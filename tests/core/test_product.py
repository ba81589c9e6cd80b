"""Products: exact for integers, and within one ulp for floats."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.options import STRATEGIES
from tests.oracle import assert_same, exact, rounded
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in reduce")


def assert_within_an_ulp(found, right):
    assert found.dtype == right.dtype
    assert np.all((np.nextafter(right, -np.inf) <= found) & (found <= np.nextafter(right, np.inf)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_floats(backend, dtype, axis):
    near_one = (1 + sample(dtype, (30, 40)) / 8).astype(dtype)
    for array in (near_one, sample(dtype, (3, 4), "wide"), sample(dtype, (2, 2), "any bits")):
        assert_within_an_ulp(backend(mg.prod, array, axis), exact("prod", array, axis))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [16, 33, 1024, 2500])
@pytest.mark.parametrize("odd", [1, -3, 2.0**-49, 2.0**100, 1e-44, -0.0, np.inf, np.nan])
def test_ordinary_factors_around_an_odd_one(backend, dtype, size, odd):
    """Runs of ordinary factors take a shorter way, and must join those that do not."""
    array = ((1 + sample(dtype, (2, size)) / 8) * (-1) ** np.arange(size)).astype(dtype)
    array[0, size // 2] = odd
    keep = np.arange(size) % 7 != 3
    for stat, where in ("prod", True), ("nanprod", True), ("prod", keep):
        right = exact(stat, array if where is True else array[:, keep], 1)
        found = backend(getattr(mg, stat), array, 1, where=where)
        special = ~np.isfinite(right) | (right == 0)
        assert_same(found[special], right[special])
        assert_within_an_ulp(found[~special], right[~special])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [47, 48, 49, 65])
def test_long_runs_of_large_then_small_factors(backend, dtype, exponent):
    large = np.nextafter(np.array(2.0**exponent, dtype), 0)
    array = np.repeat(np.array([large, 2.0**-exponent], dtype), 1100)
    for each in (array, array[::-1]):
        assert_within_an_ulp(backend(mg.prod, each), exact("prod", each))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_overflow_on_the_way(backend, strategy):
    array = np.repeat([2.0**1023, 5e-324, 2.0**51, 1], 3000)
    array[-1] = 3
    assert_same(backend(mg.prod, array, strategy=strategy), np.float64(3))
    assert mg.prod(da.from_array(array, chunks=1700)).compute() == 3


@pytest.mark.parametrize(
    "values",
    [
        [],
        [-0.0, 2],
        [-0.0, -2],
        [0.0, np.inf],
        [-np.inf, 1e-300, 1e-300],
        [np.nan, 0.0],
        [-1e300, 1e300],
        [-1e-300, 1e-300],
        [1e300, 1e300, 0.0],
        [5e-324, 1.5],
        [5e-324, 0.5],
    ],
    ids=str,
)
def test_special_floats(backend, values):
    array = np.array(values, float)
    assert_same(backend(mg.prod, array), exact("prod", array))
    assert_same(backend(mg.nanprod, np.tile(array, (2, 1)), 1), [exact("nanprod", array)] * 2)


@pytest.mark.parametrize(
    ("values", "dtype", "right"),
    [
        ([3] * 39, "i8", 3**39),
        ([3] * 40, "i8", None),
        ([3] * 40, "u8", 3**40),
        ([2**62, -2], "i8", -(2**63)),
        ([2**62, 2], "i8", None),
        ([2**63 - 1, -1], "i8", 1 - 2**63),
        ([2**32 + 1, 2**32 - 1], "u8", 2**64 - 1),
        ([2**32, 2**32], "u8", None),
        ([2**62] * 50 + [-1, 0], "i8", 0),
    ],
)
def test_integers_are_exact_or_refused(backend, values, dtype, right):
    array = np.array(values, dtype)
    if right is None:
        with pytest.raises(OverflowError, match="prod does not fit"):
            backend(mg.prod, array)
    else:
        assert_same(backend(mg.prod, array), np.array(right, dtype))
    assert_within_an_ulp(backend(mg.prod, array, dtype=float), exact("prod", array, dtype=float))


@pytest.mark.parametrize("axis", [None, 1])
def test_complex(backend, axis):
    array = sample("c16", (1, 300))
    real, imaginary = Fraction(1), Fraction(0)
    for factor in array[0].tolist():
        x, y = Fraction(factor.real), Fraction(factor.imag)
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
    found = np.ravel(backend(mg.prod, array if axis is None else array.repeat(2, 0), axis))[0]
    assert_within_an_ulp(found.real, rounded(real, float))
    assert_within_an_ulp(found.imag, rounded(imaginary, float))
