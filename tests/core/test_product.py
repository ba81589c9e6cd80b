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
