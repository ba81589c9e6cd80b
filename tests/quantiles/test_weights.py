"""Weighted quantiles, against running sums of fractions."""

import itertools
import math
import warnings
from fractions import Fraction

import dask
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import weighted_quantiles
from mgreduce.backends import weighted_rows
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import weighted_quantiles as launches
from mgreduce.backends.cuda.layout import Variant
from tests.core.nvrtc import compile_source
from tests.lazy.support import Counted, lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same, missing
from tests.quantiles.cases import REAL, pick
from tests.samples import FLAVOURS, sample

CDF = {"method": "inverted_cdf"}
Q = [Fraction(each) for each in (0, "1/10", "1/3", 0.5, "9/10", 1, 5e-324, 1 - 2**-53, math.pi / 4)]


@pytest.fixture(params=["sorted", "by passes"])
def algorithm(request, monkeypatch):
    if request.param == "by passes":
        monkeypatch.setattr(weighted_quantiles, "SORTED_ELEMENTS", {False: 0, True: 0})


@pytest.fixture(autouse=True)
def _on_one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def of_row(row, weights, q, skipna):
    lacking = np.isnan(row)
    if lacking.all() or (lacking.any() and not skipna):
        return [missing(row.dtype)] * len(q)
    row, weights = row[~lacking & (weights > 0)], weights[~lacking & (weights > 0)]
    order = np.lexsort((~np.signbit(row), row) if row.dtype.kind == "f" else (row,))
    if (weights == weights[0]).all():
        return row[order][np.quantile(np.arange(len(row)), np.array(q, float), **CDF)]
    sums = list(itertools.accumulate(map(Fraction, weights[order].tolist())))
    return row[order][[sum(each < part * sums[-1] for each in sums) for part in q]]


def check(run, array, weights, axis=-1, q=Q, skipna=False):
    """Of a matrix."""
    wide = [a.astype("f4") if a.dtype.name == "bfloat16" else a for a in (array, weights)]
    rows, own = (np.moveaxis(each, axis, -1) for each in np.broadcast_arrays(*wide))
    right = np.array([of_row(*pair, q, skipna) for pair in zip(rows, own, strict=True)]).T
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        function = mg.nanquantile if skipna else mg.quantile
        found = run(function, array, np.array(q, float), axis, weights=weights, **CDF)
    assert_same(found, right.astype(right.dtype.newbyteorder("=")), f"{array!r} {weights!r}")


def weights_of(dtype, shape, flavour, seed):
    weights = sample(dtype, shape, flavour, seed)
    return np.where(weights < 0, ~weights, weights) if weights.dtype.kind == "i" else abs(weights)


def random_case(seed, dtypes, weight_dtypes):
    """No row is without weight, even if its NaN are left out."""
    random = np.random.default_rng(seed)
    shape = int(random.integers(1, 4)), pick(random, [1, 2, 10, 30, 70])
    array = sample(pick(random, dtypes), shape, pick(random, [*FLAVOURS, "special"]), seed)
    weights = weights_of(pick(random, weight_dtypes), shape, pick(random, FLAVOURS[:-1]), seed + 1)
    weights[((weights > 0) & ~np.isnan(array)).sum(axis=1) == 0] = 1
    if random.integers(2):
        return array.T.copy(), weights.T, 0, Q, bool(random.integers(2))
    return array, weights, 1, Q, bool(random.integers(2))


def test_random_calls(backend, algorithm):
    """Each pair of widths is a build for a GPU."""
    wide = [each for each in REAL if each.itemsize == 8]
    narrow = [
        each for each in REAL if each.itemsize == 4 or (each.itemsize < 4 and backend.name == "cpu")
    ]
    for seed in range(40 if backend.name == "cpu" else 6):
        check(
            backend, *random_case(seed, *((wide, ["f8", "i8", "u8"]), (narrow, narrow))[seed % 2])
        )


def test_a_tiny_weight_decides(backend, algorithm):
    values, huge = np.array([1.0, 2, 3, 4]), np.finfo("f8").max
    for weights, right in [
        ([huge, 5e-324, huge, 0], [1, 2, 3]),
        ([0, huge, huge, 5e-324], [2, 3, 4]),
        ([5e-324, huge, -0.0, huge], [1, 2, 4]),
        (np.array([2**64 - 1, 1, 2**64 - 2, 1], "u8"), [1, 2, 4]),
    ]:
        found = backend(mg.quantile, values, [0, 0.5, 1], weights=np.array(weights), **CDF)
        assert_same(found, np.float64(right))


def test_a_tenth_is_a_tenth_as_in_numpy(backend, algorithm):
    values, weights = np.arange(4.0), np.array([1, 2, 3, 4])
    for q in [0.1, 0.3, 0.6], np.float32([0.1, 0.3, 0.6]):
        assert_same(backend(mg.quantile, values, q, weights=weights, **CDF), values[:3])
    assert_same(backend(mg.percentile, values, 10, weights=weights, **CDF), values[0])


def test_equal_weights_give_the_unweighted_result(backend, algorithm):
    """100 * 0.07 rounds to more than 7."""
    array, q = sample("f8", (2, 100)), np.arange(0, 30, 7) / 100
    weights = np.array([[0.1], [3e300]])
    found = backend(mg.quantile, array, q, 1, weights=weights, **CDF)
    assert_same(found, mg.quantile(array, q, 1, **CDF))


def test_shapes_are_numpys(backend, algorithm, monkeypatch):
    monkeypatch.setattr(weighted_quantiles, "BOX_ELEMENTS", {False: 20, True: 20})
    monkeypatch.setattr(weighted_rows, "MOST_DIGITS", 5)
    array, q = sample("f8", (3, 4, 5)), [[0.26], [0.77]]
    for axis, shape in (None, (3, 4, 5)), (1, (4,)), ((2, 0), (5, 3)), (-1, (3, 4, 5)):
        weights = np.random.default_rng(0).integers(1, 9, shape)
        how = {"weights": weights, "keepdims": axis == 1, **CDF}
        assert_same(backend(mg.quantile, array, q, axis, **how), np.quantile(array, q, axis, **how))


def test_masks_leave_elements_out(backend, algorithm):
    array = np.ma.masked_invalid([[1, np.nan, 3, 4], [np.nan] * 4])
    weights = np.ma.masked_equal([1.0, -9, 2, 99], 99)
    found = backend(mg.quantile, array, [0.3, 1], 1, weights=weights, **CDF)
    assert found.tolist() == [[1, None], [3, None]]


def test_no_elements(backend, algorithm):
    gaps = np.array([[np.nan, np.nan], [np.nan, 2]])
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        found = backend(mg.nanquantile, gaps, 0.5, 1, weights=gaps, **CDF)
    assert_same(found, [np.nan, 2])
    assert backend(mg.quantile, np.ones((0, 2)), 0.5, 1, weights=[1, 2], **CDF).shape == (0,)
    with pytest.raises(IndexError):
        backend(mg.quantile, np.ones(0), 0.5, weights=np.ones(0), **CDF)


@pytest.mark.parametrize("function", [mg.quantile, mg.nanquantile])
def test_bad_weights(backend, algorithm, function):
    values = np.array([1, 2, np.nan])
    for weights in [1, -1, 1], [1, 1, -5e-324], [1, -np.inf, 1]:
        with pytest.raises(ValueError, match="non-negative"):
            backend(function, values, 0.5, weights=np.array(weights), **CDF)
    for weights in [0, 0, 0], [1, np.nan, 1], [1, -np.nan, 1], [np.inf, 1, 1]:
        with pytest.raises(ValueError, match="NaN, inf or were all zero"):
            backend(function, values, 0.5, weights=np.array(weights), **CDF)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"weights": np.ones((2, 3)), "method": "linear"}, ValueError, "Only method"),
        ({"weights": np.ones(3)}, TypeError, "give the axis"),
        ({"weights": np.ones(3), "axis": 0}, ValueError, "along axis 0"),
        ({"weights": np.ones((3, 3)), "axis": 0}, ValueError, "do not broadcast"),
        ({"weights": np.ones((2, 3), complex)}, TypeError, "real numbers"),
    ],
)
def test_bad_arguments(options, error, words):
    with no_computing(), pytest.raises(error, match=words):
        mg.quantile(lazily(np.ones((2, 3)), 1), 0.5, **CDF | options)


@pytest.mark.parametrize("unknown", [(), (1,)])
def test_any_chunks(backend, unknown):
    def run(function, array, q, axis, weights, **options):
        chunks = ((1, 2), (9, 0, 1, 30))
        array, weights = (
            with_unknown_sizes(lazily(backend.put(each), chunks), unknown)
            for each in (array, weights)
        )
        with no_computing():
            lazy = function(array, q, axis, weights=weights, split_every=2, **options)
        return to_host(lazy.compute())

    array, weights = sample("f4", (3, 40), "special", 3), weights_of("f4", (3, 40), "wide", 0)
    check(run, array, weights, q=Q[1:4], skipna=True)


def test_one_output_is_not_gathered_and_must_not_change():
    values, weights = sample("f4", 300), weights_of("f4", 300, "wide", 1)
    source = Counted(values)
    found = mg.quantile(source.chunked(100), 0.5, weights=weights, **CDF).compute()
    assert_same(found, of_row(values, weights, [Fraction(1, 2)], False)[0])
    assert source.reads == 3 * 3  # the survey, and two digits

    class Growing(Counted):
        def __getitem__(self, box):
            return super().__getitem__(box) * np.float32(self.reads**9)

    lazy = mg.quantile(lazily(values, 100), 0.5, weights=Growing(weights).chunked(100), **CDF)
    with pytest.raises(RuntimeError, match="changed between"):
        lazy.compute()


def test_nvrtc_compiles_the_kernel():
    source = launches.kernel_source(np.dtype("i2"), Variant(True, False, np.dtype("i8")))
    assert compile_source(source, "compute_75", optimize=False)[1] == ""


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_large_arrays_on_a_gpu(dtype):
    import cupy

    values, weights = sample(dtype, 1 << 22), weights_of(dtype, 1 << 22, "wide", 1)
    for array, shape in (values, (-1,)), (values.round(), (-1, 2)), (values, (256, -1)):
        arrays = array.reshape(shape), weights.reshape(shape)
        a, w = map(cupy.asarray, arrays)
        found = mg.quantile(a, [0.1, 0.5], 0, weights=w, **CDF).get()
        assert_same(
            found, mg.quantile(arrays[0], [0.1, 0.5], 0, weights=arrays[1], device="cpu", **CDF)
        )
