"""Every statistic of every dtype equals exact fractions, on every back end."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mgreduce.arithmetic import lanes, lanes_jit
from mgreduce.options import STRATEGIES
from tests.core.checks import check
from tests.samples import DTYPES, FLAVOURS, sample

MAIN = ["f4", "f8", "i8"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_whole_arrays(backend, dtype):
    for seed, flavour in enumerate(FLAVOURS):
        check(backend, sample(dtype, 700, flavour, seed), skipna=seed % 2 == 1, ddof=seed % 3)
    for seed in range(4):
        check(backend, sample(dtype, 90, "special", seed), skipna=seed % 2 == 1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_along_each_axis(backend, dtype):
    for seed, flavour in enumerate([*FLAVOURS, "special"]):
        array = sample(dtype, (12, 48), flavour, seed)
        for axis in (0, 1):
            check(backend, array, axis, skipna=seed % 2 == 1)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("axis", [None, 0])
def test_integer_sums_that_only_fit_a_float(backend, dtype, axis):
    for flavour in ("any bits", "huge"):
        check(backend, sample(dtype, (300, 3), flavour), axis, dtype="f8")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 511, 513, 2047, 2049, 4095, 4096, 4097, 8193])
def test_tails_and_unaligned_starts(backend, dtype, size):
    array = sample(dtype, size + 1, "normal", size)
    check(backend, array[:-1])
    check(backend, array[1:])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "c16"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategies(cuda, dtype, strategy):
    for flavour in ("wide", "few", "special"):
        check(
            cuda,
            sample(dtype, 21_000, flavour),
            strategy=strategy,
            dtype="f8" if dtype == "i8" else None,
        )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_spread_near_the_limits_of_the_short_paths(backend, dtype):
    """Full significands at both ends, so that a level too few loses a bit of the sums."""
    full = np.nextafter(np.array(2, dtype), np.array(0, dtype))
    for spread in [*range(17, 30), *range(39, 54), *range(136, 142), *range(165, 171)]:
        large, small = np.ldexp(full, spread // 2), np.ldexp(full, spread // 2 - spread)
        check(backend, np.array([large, -large] * 15 + [small] * 2, dtype), dtype="f8")
        check(backend, np.array([[large, -large] * 7 + [small] * 2] * 2, dtype), 1, dtype="f8")


@pytest.mark.parametrize("dtype", MAIN)
@given(data=st.data())
def test_any_values(backend, dtype, data):
    array = data.draw(
        hnp.arrays(dtype, hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6))
    )
    axis = data.draw(st.none() | hnp.valid_tuple_axes(array.ndim))
    where = data.draw(st.just(True) | hnp.arrays(bool, array.shape))
    strategy, skipna = data.draw(st.sampled_from(STRATEGIES)), data.draw(st.booleans())
    check(backend, array, axis, where=where, strategy=strategy, skipna=skipna)


@pytest.mark.parametrize("result", ["f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", MAIN)
def test_dtype_sets_only_the_rounding(backend, dtype, result):
    for flavour in ("normal", "offset", "few", "tiny", "huge"):
        check(backend, sample(dtype, (40, 4), flavour), 1, dtype=result)


@pytest.mark.parametrize("result", ["i1", "u1", "i8", "u8"])
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_integer_results_round_to_even_and_never_wrap(backend, dtype, result):
    for flavour in ("few", "huge", "any bits"):
        for row in sample(dtype, (6, 2), flavour):
            for stat in ("sum", "mean", "var", "std"):
                check(backend, row, stats=(stat,), dtype=result)


@pytest.mark.parametrize("ddof", [-1, 0.5, 1.9999999999999998, 2, 3, 1e-300, -1e300])
def test_any_ddof(backend, ddof):
    array = np.array([[1.0, 2.0], [5.0, 5.0], [np.nan, 1e-300], [1e300, 1e-300]])
    for skipna in (False, True):
        check(backend, array, 1, stats=("var", "std"), ddof=ddof, skipna=skipna)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ties_and_their_neighbours(backend, dtype):
    info = np.finfo(dtype)
    rows = [
        [start, sign * info.eps / 2, nudge * info.smallest_subnormal, 0]
        for start in (1, 1 + info.eps, 2, 2 - info.eps)
        for sign in (1, -1, 0.5, -0.5)
        for nudge in (-1, 0, 1)
    ]
    half_ulp = (info.max - np.nextafter(info.max, info.dtype.type(0))) / 2
    rows += [[info.max, half_ulp, nudge * info.smallest_subnormal, 0] for nudge in (-1, 0)]
    rows += [[count * info.smallest_subnormal, 0, 0, 0] for count in range(-7, 8)]
    array = np.array(rows, dtype)
    check(backend, array, 1)
    for row in array[::3]:
        check(backend, row)


@pytest.mark.parametrize("by_hand", [False, True])
def test_lanes_read_every_float16(monkeypatch, by_hand):
    """Also as on a CPU that has no instruction for it."""
    if by_hand:
        monkeypatch.setattr(lanes_jit, "_converts_halves", lambda: False)
    halves, found = np.arange(2**16, dtype="u2").view("f2"), np.empty(2**16)
    form = lanes.form_of(halves.dtype)

    @numba.njit
    def widen(address, doubles):
        for k in range(0, len(doubles), lanes.LANES):
            lanes.write(doubles, k, 0, (lanes.load(address + 2 * k, 2, lanes.LANES - 1, form),))

    widen(halves.ctypes.data, found)
    numbers = ~np.isnan(halves)
    assert found[numbers].tobytes() == halves[numbers].astype("f8").tobytes()
    assert np.isnan(found[~numbers]).all()
