"""Edges and counts are NumPy's, bit for bit."""

import random

import numpy as np
import pytest

from mgreduce.api.histogram import histogram_of
from mgreduce.backends.bins import bins_of
from mgreduce.operators.edges import equal_edges, seen_as
from tests.histogram.support import assert_both, of_numpy, on
from tests.samples import DTYPES, FLAVOURS, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REALS = [dtype for dtype in DTYPES if dtype.kind not in "cmM"]


def beside(edges, dtype):
    """Elements on the edges, and next to them."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info, steps = np.iinfo(dtype), (0, 1, 2, 127, 128, 129, 255, 256, 257, 512, 513, 1024, 1025)
        near = {
            int(e) + s * step for e in edges[np.isfinite(edges)] for step in steps for s in (1, -1)
        }
        return np.array([x for x in sorted(near) if info.min <= x <= info.max], dtype)
    bits = edges.astype(dtype).view(f"u{dtype.itemsize}")
    return np.concatenate([bits - 1, bits, bits + 1]).view(dtype)


def some_number(pick, values):
    """As any of the types that a caller might give, since NumPy's rounding depends on it."""
    value = pick([*values[:20], 0, -0.0, 0.1, -1, 300, 2**53 + 1, 1e-45, -(2**63)])
    value = value.item() if isinstance(value, np.generic) else value
    if not -(2**63) <= value < 2**64:
        return pick([float, np.float64])(value)
    try:
        return pick([float, float, int, np.float32, np.float64, np.int64, values.dtype.type])(value)
    except (OverflowError, ValueError):
        return value


def generated(dtype, seed):
    pick = random.Random(seed).choice
    values = sample(dtype, pick([0, 1, 2, 100, 700]), pick(FLAVOURS), seed)
    plain, bins = values.astype(seen_as(dtype)), pick([1, 2, 3, 7, 10, 49, 256])
    form = pick(["data", "range", "range", "edges"])
    if form == "edges":
        edges = np.sort([some_number(pick, plain) for _ in range(min(bins, 10))])
        edges = np.sort(edges.astype(pick([edges.dtype, plain.dtype, "f4", "u8"])))
        arguments = (edges[edges == edges],)
    else:
        ends = sorted(some_number(pick, plain) for _ in range(2))
        arguments = (bins, None if form == "data" else tuple(ends))
    try:
        near = beside(np.histogram_bin_edges(plain, *arguments), dtype)
    except ValueError:
        return values, arguments
    if form == "data":
        near = near[(near >= plain.min()) & (near <= plain.max())] if values.size else values
    return np.concatenate([values, near]), arguments


def check_generated(backend, dtype, seed):
    """Returns whether there were counts to compare."""
    values, arguments = generated(dtype, seed)
    plain = values.astype(seen_as(dtype))
    try:
        edges = np.histogram_bin_edges(plain, *arguments)
    except ValueError as error:
        with pytest.raises(ValueError, match=str(error)[:12]):
            on(backend, values, *arguments)
        return False
    if np.isnan(edges).any():
        return False
    found, note = on(backend, values, *arguments), f"seed {seed}: {arguments}"
    try:
        expected = of_numpy(values, *arguments)
    except (IndexError, OverflowError, ValueError):  # NumPy's own arithmetic failed.
        return False
    if len(arguments) == 2 and edges[1] - edges[0] < np.finfo(edges.dtype).tiny:
        # The width is so coarsely rounded that NumPy's counts can contradict its edges.
        expected = of_numpy(plain.astype(edges.dtype), edges)
    assert_both(found, expected, note)
    return True


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_generated_cases(backend, dtype):
    cases = 120 if backend.name != "emulator" else 20
    assert sum(check_generated(backend, dtype, seed) for seed in range(cases)) > cases // 3


@pytest.mark.parametrize(
    ("values", "arguments"),
    [
        (np.arange(-5, 6, dtype="f4") * np.float32(1e-45), (5,)),
        (np.arange(-5, 6, dtype="f4") * np.float32(1e-45), ([-3e-45, 0, 1e-45, 5e-45],)),
        (np.array([-0.0, 0.0]), ([-1, -0.0, 0.0, 1],)),
        (np.array([-0.0, 0.0]), (2, (-1, -0.0))),
        (np.array([-np.inf, -np.nan, np.nan, 1, np.inf]), ([-np.inf, 0, np.inf, np.inf],)),
        (np.array([-np.inf, -np.nan, np.nan, 1, np.inf]), (4, (0, 1))),
        (np.full(9, 3.0), ()),
        (np.array([2.5, 3, 3.5, 3.6]), (2, (3, 3))),
        (np.array(7.0), (3,)),
        (np.empty((2, 0), "f4"), ()),
        (np.arange(3.0), ([1],)),
        (np.arange(3.0), ([],)),
        (np.arange(3.0), ([5, 6, 7],)),
        (2**62 + np.arange(-600, 600), ([2**62 - 1, 2**62, 2**62 + 1],)),
        (2**62 + np.arange(-600, 600), ([0.0, 2.0**62, 2.0**63],)),
        (np.array([-(2**63), 2**63 - 1]), (4,)),
        (np.array([0, 2**64 - 1], "u8"), ([-1, 2.0**64, 2.0**65],)),
    ],
)
def test_awkward_cases(backend, values, arguments):
    assert_both(on(backend, values, *arguments), of_numpy(values, *arguments))


@pytest.mark.parametrize("unit", ["M", "D", "h", "ms"])
def test_times_in_given_bins(backend, unit):
    times = np.datetime64("1969-12-01T00") + np.arange(-900, 1900)
    times[::7] = "NaT"
    edges = np.array(["1969-11-01", "1969-12-09T03:00:00.5", "1970-02-01T05:30"], "M8[ms]")
    edges = edges.astype(f"M8[{unit}]")
    assert_both(on(backend, times, edges), of_numpy(times, edges))


@pytest.mark.parametrize(
    "name", ["auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt"]
)
def test_named_bins(backend, name):
    values = sample("f4", (20, 30)).T
    for limits in None, (-1, 0.3):
        assert_both(on(backend, values, name, limits), of_numpy(values, name, limits))


@pytest.mark.parametrize("bins", [7, "auto"])
def test_masked_and_skipped_elements_are_left_out(backend, bins):
    values = sample("f8", 500)
    values[::9] = np.nan
    expected = of_numpy(values[~np.isnan(values)], bins)
    assert_both(on(backend, np.ma.masked_invalid(values), bins), expected)
    skipping = {"skipna": True, "device": backend.device}
    assert_both(histogram_of(values, bins, None, **skipping), expected)
    nothing = of_numpy(values[:0], bins)
    assert_both(histogram_of(values[:1], bins, None, **skipping), nothing)
    assert_both(on(backend, np.ma.masked_all(3), bins), nothing)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i8"])
@pytest.mark.parametrize("bins", [1, 10, 256, 1000])
def test_equal_bins_need_no_search(dtype, bins):
    element = np.dtype(dtype)
    assert bins_of(element, equal_edges(element, bins, -4.1, 3.3)).line
