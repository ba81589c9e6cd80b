"""Inputs that other tools get wrong, and public data with known answers."""

import statistics

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same

f2, f4, f8 = np.float16, np.float32, np.float64
DAYS = np.array(["2200-01-01", "2200-01-02", "2200-01-03"], "M8[ns]")

# The statistic, the input, its chunks, and the right answer.
CASES = {
    "cancellation": ("sum", np.array([1e17, 3, -1e17, 5]), 1, f8(8)),
    "cancellation in pairs": ("sum", np.array([1e17, 3, -1e17, 5]), 2, f8(8)),
    "double rounding": ("sum", f4([1, 2**-24, 2**-60]), 2, f4(1.0000001)),
    "overflow on the way": ("mean", np.full(4, 3e38, f4), 2, f4(3e38)),
    "float64 overflow on the way": ("sum", np.array([1.7e308, 1.7e308, -1.7e308]), 2, f8(1.7e308)),
    "half precision": ("mean", np.full(40_000, 3, f2), 30_000, f2(3)),
    "large offset": ("var", 1e15 + np.tile([0, 1, 2], 1000), 701, f8(0.6666666666666666)),
    "large integers": ("var", 2**60 + np.arange(4), 3, f8(1.25)),
    "squares underflow": ("std", np.array([1e-200, 3e-200]), 1, f8(1e-200)),
    "squares overflow": ("std", np.array([1e200, 3e200]), 1, f8(1e200)),
    "first in C order": ("argmax", np.array([[0, 0, 7, 0], [7, 0, 0, 0]]), 2, np.intp(2)),
    "all minus infinity": ("argmax", np.full(5, -np.inf), 2, np.intp(0)),
    "NaN then minus infinity": ("nanargmax", np.array([np.nan, -np.inf]), 1, np.intp(1)),
    "dates": ("mean", DAYS[::2], 1, DAYS[1]),
    "NaT after the last time": ("argmax", np.array([2**63 - 1, -(2**63)], "m8[s]"), 1, np.intp(1)),
    "subnormals": ("sum", np.full(3, 1e-45, f4), 2, f4(4e-45)),
    "subnormal extreme": ("max", f4([0, 1e-45, -1]), 2, f4(1e-45)),
    "negative zeros": ("sum", np.array([-0.0, -0.0]), 1, f8(0.0)),
    "least zero": ("min", np.array([0.0, -0.0, 0.0]), 2, f8(-0.0)),
    "greatest zero": ("max", np.array([-0.0, 0.0, -0.0]), 2, f8(0.0)),
    "one NaN": ("max", np.array([1, -np.nan]), 1, f8(np.nan)),
}


@pytest.mark.parametrize("case", CASES)
def test_case(backend, case):
    stat, array, chunks, right = CASES[case]
    assert_same(backend(getattr(mg, stat), array), right)
    lazy = da.from_array(backend.put(array), chunks=chunks, asarray=False)
    assert_same(to_host(getattr(mg, stat)(lazy, device=backend.device).compute()), right)


def test_large_offset_in_chunks_of_seven():
    array = da.from_array(1e15 + np.tile([0, 1, 2], 1000), chunks=7)
    assert mg.var(array).compute() == 0.6666666666666666


def test_argmax_of_a_selection():
    x = da.from_array(np.array([-1, -2, -3, -4, 5, 7]), chunks=2)
    assert mg.argmax(x[x > 0]).compute() == 1


def test_tall_columns(backend):
    rows = 20_000 if backend.name == "emulator" else 2_000_000
    array = np.tile(f4([[9000, 9000], [9002, 9002]]), (rows // 2, 1))
    found = backend(mg.describe, array, 0)
    assert_same(found["mean"], f4([9001, 9001]))
    assert_same(found["std"], f4([1, 1]))


@pytest.mark.parametrize(
    "name",
    ["Lew", "Lottery", "Mavro", "Michelso", "NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4", "PiDigits"],
)
def test_nist(backend, shared_data, name):
    values = np.loadtxt(shared_data / "strd" / f"{name}.dat", skiprows=60)
    found = backend(mg.describe, values, ddof=1)
    assert found["mean"] == statistics.mean(values.tolist())
    assert found["std"] == statistics.stdev(values.tolist())


@pytest.mark.parametrize(
    ("file", "variable", "count", "right"),
    [
        (
            "ostia_monthly.nc",
            "surface_temperature",
            308934,
            [9.292995e07, 300.80844, 1.9784585, 289.15234, 304.35043],
        ),
        (
            "A1B_north_america.nc",
            "air_temperature",
            435120,
            [1.2465215e08, 286.47763, 10.598672, 257.31882, 306.0733],
        ),
    ],
)
def test_climate(backend, shared_data, file, variable, count, right):
    import xarray

    with xarray.open_dataset(shared_data / "climate" / file, decode_times=False) as dataset:
        found = backend(mg.describe, dataset[variable].values)
    assert found.pop("count") == count
    assert_same(list(found.values()), f4(right))
