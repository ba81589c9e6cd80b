"""average, dot and norm."""

import math
import warnings

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.api.weighted import vector_norm
from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same
from tests.samples import FLAVOURS, sample
from tests.weighted import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_average(backend, a, w, axis=None, function=mg.average):
    axes = tuple(range(a.ndim)) if axis is None else tuple(np.atleast_1d(axis))
    dtype = np.average(np.ones(1, a.dtype), weights=np.ones(1, w.dtype)).dtype
    found = backend(function, a, axis, backend.put(w), True)
    for stat, value in zip(("mean", "weight"), found, strict=True):
        right = oracle.weighted(stat, a, w, axes, dtype, function is mg.nanaverage)
        assert_same(to_host(value), right, f"{stat} of {a.dtype} by {w.dtype} over {axis}")


def test_small_integers_do_not_wrap(backend):
    a, w = np.array([200, 250], np.uint8), np.array([100, 125], np.uint8)
    assert backend(mg.average, a, None, w) == 227.77777777777777


@pytest.mark.parametrize("dtypes", ["f4 f4", "f8 f8", "i8 f4", "c8 u8"])
def test_every_flavour(backend, dtypes):
    of_values, of_weights = dtypes.split()
    for seed, flavour in enumerate(FLAVOURS):
        a = sample(of_values, (3, 70), flavour, seed)
        w = sample(of_weights, (3, 70), FLAVOURS[seed * 4 % 9] if seed % 2 else flavour, seed + 50)
        check_average(backend, a, w, None, mg.nanaverage if seed % 3 == 2 else mg.average)
        check_average(backend, a, w, seed % 2, mg.nanaverage if seed % 3 else mg.average)


def test_weights_in_any_layout(backend):
    a = sample("f8", (4, 6, 520))
    full = sample("f8", a.shape, seed=1)
    for w in (full, np.asfortranarray(full), full[::-1, :, ::-1], full[0, :, :1], full[:, :1]):
        check_average(backend, a, w, (1, 2))
    check_average(backend, a[:, ::-1, ::-1], full, 2)
    check_average(backend, a, full.astype(">f8"))


def test_host_data_streams_with_its_weights(cuda, monkeypatch):
    monkeypatch.setattr("mgreduce.backends.cuda.streaming.SLAB_BYTES", 4000)
    a, w = sample("f8", (50, 21)), sample("f8", (50, 1), seed=1)
    for axis, axes in ((None, (0, 1)), (0, (0,))):
        found = mg.average(a, axis, w, device="cuda")
        assert_same(found, oracle.weighted("mean", a, w, axes, "f8"))


def test_weights_along_the_axes_come_before_broadcasting():
    a, w = sample("f8", (3, 3, 2)), sample("f8", (2, 3), seed=1)
    assert_same(mg.average(a, (2, 0), w), oracle.weighted("mean", a, w.T[:, None], (0, 2), "f8"))
    square = a[..., 0]
    assert_same(mg.average(square, 0, w[0]), mg.average(square, 0, w[0][:, None]))
    assert mg.average(a, 1, w[0], keepdims=True).shape == (3, 1, 2)


def test_a_total_weight_of_zero_gives_nan(backend):
    assert_same(backend(mg.average, np.array([1.0, 2]), None, np.array([1.0, -1])), np.nan)


def test_products_beyond_the_float_range(backend):
    for size in (1e300, 1e-300, 5e-324):
        a = np.array([size, 3 * size])
        assert_same(backend(mg.average, a, None, np.array([size, size])), 2 * size)
    a, b = np.array([1e300, -1e300, 5e-324]), np.array([1e300, 1e300, 2.0**1000])
    assert backend(mg.dot, a, backend.put(b)) == 2.0**-74


def test_without_weights_it_is_the_mean():
    a = np.array([[1, np.nan], [2, 5]], "f4")
    mean, count = mg.nanaverage(a, 0, returned=True)
    assert_same(mean, np.array([1.5, 5], "f4"))
    assert_same(count, np.array([2, 1], "f4"))
    assert mg.average([1, 2]) == 1.5


def test_masks_of_values_and_of_weights():
    a = np.ma.array([[1.0, 2, 4], [1, 1, 1]], mask=[[0, 1, 0], [1, 1, 0]])
    w = np.ma.array([3.0, 1, 9], mask=[0, 0, 1])
    assert mg.average(a, 1, w).tolist() == [1, None]
    assert mg.average(da.from_array(a, 2), 1, w).compute().tolist() == [1, None]


def test_an_empty_average_warns():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="empty"):
            mg.nanaverage([np.nan], weights=[1])


@pytest.mark.parametrize("dtypes", ["f4 f4", "f8 f8", "c16 c16", "i8 i8"])
def test_dot(backend, dtypes):
    first, second = dtypes.split()
    for seed, flavour in enumerate(FLAVOURS):
        size = 4200 if flavour == "normal" else 150
        a, b = sample(first, size, flavour, seed), sample(second, size, flavour, seed + 50)
        try:
            right = oracle.weighted("sum", a, b, (0,), first)
        except OverflowError:
            with pytest.raises(OverflowError, match="dtype=float"):
                backend(mg.dot, a, backend.put(b))
            found = backend(mg.dot, a, backend.put(b), dtype=float)
            assert_same(found, oracle.weighted("sum", a, b, (0,), float))
        else:
            assert_same(backend(mg.dot, a, backend.put(b)), right, flavour)


def test_dot_has_numpys_dtypes():
    for first in ("?", "i1", "u2", "f2", "f4", "c8"):
        for second in ("?", "i2", "f2", "f8"):
            a, b = np.array([1, 0, 2]).astype(first), np.array([3, 1, 1]).astype(second)
            assert_same(mg.dot(a, b), np.dot(a, b))
    assert_same(mg.dot([], []), 0.0)


@pytest.mark.parametrize(
    ("dtype", "order"),
    [("f4", 1), ("f8", 2), ("f4", math.inf), ("i8", 1), ("i8", math.inf), ("c8", 2)],
)
def test_norm(backend, dtype, order):
    result = np.linalg.norm(np.ones(1, dtype), order).dtype
    for seed, flavour in enumerate(FLAVOURS):
        a = sample(dtype, (3, 50), flavour, seed)
        assert_same(backend(mg.norm, a[0], order), oracle.norm(a[0], order, (0,), result), flavour)
        assert_same(backend(mg.norm, a, order, 1), oracle.norm(a, order, (1,), result), flavour)


@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_a_norm_that_skips_nan(backend, order):
    def skipping(a, device):
        how = {"keepdims": False, "device": device, "strategy": None, "split_every": None}
        return vector_norm(a, order, (1,), skipna=True, **how)

    a = np.array([[3, np.nan, -4], [np.nan] * 3], "f4")
    assert_same(backend(skipping, a), oracle.norm(np.nan_to_num(a), order, (1,), "f4"))


def test_norms_of_matrices_and_of_nothing():
    a = sample("f8", (2, 3, 4))
    assert_same(mg.norm(a), oracle.norm(a, 2, (0, 1, 2), "f8"))
    assert_same(mg.norm(a, "fro", (2, 0), True), oracle.norm(a, 2, (0, 2), "f8")[None, :, None])
    assert [mg.norm([], order) for order in (1, 2, math.inf)] == [0, 0, 0]
    assert mg.norm([3e200, 4e200]) == oracle.norm(np.array([3e200, 4e200]), 2, (0,), "f8")


@pytest.mark.parametrize("chunks", [(1, 7), (5, 40), ((2, 0, 3), (39, 1))])
def test_any_chunking(chunks):
    a, w = sample("f8", (5, 40), "wide"), sample("f8", (5, 40), "wide", 1)
    lazy = da.from_array(a, chunks)
    for weights in (w, da.from_array(w, (3, 11)), w[0], da.from_array(w[:, :1], 2)):
        for axis in (None, 0, 1):
            found = dask.compute(*mg.average(lazy, axis, weights, True))
            assert_same(found, mg.average(a, axis, weights, True))
    assert_same(mg.dot(a[0], lazy[1]).compute(), mg.dot(a[0], a[1]))
    for order in (1, 2, math.inf):
        assert_same(mg.norm(lazy, order, 1).compute(), mg.norm(a, order, 1))


def test_unknown_and_zero_sizes():
    x = da.from_array(np.arange(-3.0, 5), 3)
    assert mg.dot(x[x > 0], x[x > 0]).compute() == 30
    assert mg.dot(x[:0], x[:0]).compute() == 0
    assert mg.average(da.ones((0, 3), chunks=2), 1, [1, 2, 3]).compute().shape == (0,)


def test_task_names_follow_the_weights():
    x = da.ones(4, chunks=2)
    names = [mg.average(x, weights=w).name for w in ([1, 2, 3, 4], [1, 2, 3, 4], [1, 2, 3, 5])]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (TypeError, "give the axis", lambda: mg.average(np.ones((2, 3)), weights=[1, 2])),
        (ValueError, "nor lie along axis 1", lambda: mg.average(np.ones((2, 3)), 1, [1, 2])),
        (TypeError, "must be real", lambda: mg.average([1, 2], weights=[1j, 1])),
        (TypeError, "convert it", lambda: mg.average(np.ones(2, "m8[s]"), weights=[1, 1])),
        (TypeError, "weights must be numbers", lambda: mg.average([1, 2], weights=["a", "b"])),
        (ValueError, "two vectors", lambda: mg.dot(np.ones((2, 2)), np.ones((2, 2)))),
        (ValueError, "one length", lambda: mg.dot([1, 2], [1])),
        (OverflowError, "int8", lambda: mg.dot(np.int8([100, 100]), np.int8([1, 1]))),
        (ValueError, "1, 2 or inf", lambda: mg.norm([1, 2], 3)),
        (ValueError, "only 'fro'", lambda: mg.norm(np.ones((2, 2)), 2)),
        (ValueError, "one axis or two", lambda: mg.norm(np.ones((2, 2, 2)), 1)),
        (TypeError, "only of order 2", lambda: mg.norm([1j], 1)),
    ],
)
def test_refusals(error, words, call):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_full_gpu_agrees_with_the_cpu(dtype):
    import cupy

    a, w = (sample(dtype, (300, 70_001), seed=seed) for seed in (0, 1))
    a[7, ::1000] *= np.finfo(dtype).smallest_normal
    ours, theirs = cupy.asarray(a), cupy.asarray(w)
    assert_same(mg.dot(ours.ravel(), theirs.ravel()).get(), mg.dot(a.ravel(), w.ravel()))
    for axis in (None, 0, 1):
        assert_same(mg.average(ours, axis, theirs).get(), mg.average(a, axis, w))
    for order in (1, 2, math.inf):
        assert_same(mg.norm(ours, order, 1).get(), mg.norm(a, order, 1))
