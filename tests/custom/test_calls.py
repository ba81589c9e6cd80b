"""A Reduction takes what mg.sum takes, on every back end."""

import math
import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.operators.tally import Count
from mgreduce.options import STRATEGIES
from tests.core.nvrtc import compile_source
from tests.custom.samples import logsumexp, peaks, total, true_peaks
from tests.oracle import assert_same
from tests.samples import DTYPES, sample

FEW = sample("f4", (6, 40, 70), "few")


def test_the_docs_example(capsys):
    page = (Path(__file__).parents[2] / "docs" / "custom.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out == f"{np.full(3, 800 + math.log(1000))}\n"


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_logsumexp(backend, axis):
    values = 700 * sample("f8", (90, 200))
    values[3], values[:, 5] = -np.inf, -np.inf
    found = backend(logsumexp, values, axis)
    np.testing.assert_allclose(found, np.logaddexp.reduce(values, axis), rtol=1e-13)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy(cuda, strategy):
    values = sample("f4", 300_001, "few")
    assert_same(cuda(peaks, values, strategy=strategy), true_peaks(values))


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1), ()])
def test_a_state_of_mixed_types(backend, axis):
    values = FEW if axis != () else FEW[0, :5]
    assert_same(backend(peaks, values, axis, keepdims=True), true_peaks(values, axis, True))


def test_elements_that_are_left_out(backend):
    values, keep = sample("f8", (9, 50), "few"), sample("f8", 50) > 0
    values[::2, ::3], values[4] = np.nan, np.nan
    right = np.nansum(values, 1, where=keep) + 0.0  # halves add exactly
    assert_same(backend(total, values, 1, where=keep, skipna=True), right)
    assert_same(backend(total, -values), np.float64(np.nan))
    masked = backend(total, np.ma.masked_invalid(values), 1, where=keep)
    assert np.flatnonzero(masked.mask).tolist() == [4]
    assert_same(masked.filled(0), right)


def test_no_elements_give_the_finalized_identity(backend):
    assert_same(backend(logsumexp, np.empty((2, 0)), 1), np.full(2, -np.inf))
    nothing = np.full((2, 30), np.nan)
    assert_same(backend(logsumexp, nothing, 1, skipna=True), np.full(2, -np.inf))
    assert_same(backend(logsumexp, nothing, skipna=True), np.float64(-np.inf))


def test_a_bound_as_the_identity_joins_every_output(backend):
    longest = mg.Reduction(identity=0, combine=max)
    assert_same(backend(longest, np.array([[-3, -4], [5, -6]]), 1), np.array([0, 5]))


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each.kind not in "cmM"], ids=str)
def test_each_dtype(dtype):
    values = sample(dtype, (5, 20), "few")
    signed = dtype.kind == "u" and dtype.itemsize < 8
    assert_same(total(values, 0), mg.sum(values, 0, "i8" if signed else None))


@pytest.mark.parametrize("dtype", ["?", "u8", "f2", ">i2"])
def test_other_elements_on_a_gpu(cuda, dtype):
    values = sample(np.dtype(dtype).newbyteorder("="), 200, "few").astype(dtype)
    assert_same(cuda(total, values), mg.sum(values))


def test_complex_elements(backend):
    taxicab = mg.Reduction(identity=0, map=lambda z: abs(z) + z.real - z.imag, combine=np.add)
    values = np.array([3 + 4j, complex(1, np.nan), -8 + 6j], "c8")
    assert_same(backend(taxicab, values, skipna=True), np.float32(0))


def test_float32_subnormals(backend):
    assert_same(backend(peaks, np.array([0, 1e-45, 0, 1e-45, -1e-45], "f4")), np.int64(-2))


def test_the_result_is_converted_once(backend):
    floats = np.array([[1, 2**-11, 2**-40], [-(2.0**-25), -(2.0**-70), 0], [0, 0, 0]])
    assert_same(backend(total, floats, 1, "f2"), np.array([1 + 2**-10, -(2.0**-24), 0], "f2"))
    assert_same(backend(total, floats, 1, bool), np.array([True, True, False]))
    integers = np.array([[2**60, 2**36, 1], [-(2**63), 0, 0], [0, 0, 0]])
    assert_same(backend(total, integers, 1, "f4"), np.array([2**60 + 2**37, -(2**63), 0], "f4"))
    assert_same(backend(total, integers, 1), integers.sum(1))
    assert_same(backend(total, np.array([-100, -28]), dtype="i1"), np.int8(-128))


@pytest.mark.parametrize(("values", "dtype"), [([100, 28], "i1"), ([1, -2], "u8")])
def test_a_result_that_does_not_fit(backend, values, dtype):
    with pytest.raises(OverflowError, match=f"does not fit {np.dtype(dtype)}"):
        backend(total, np.array(values), dtype=dtype)


def test_lists_scalars_and_out():
    assert_same(total([1, 2, 3]), np.int64(6))
    assert_same(total(2.5), np.float64(2.5))
    out = np.empty(2, "f4")
    assert total([[1, 2], [3, 4]], 0, out=out) is out
    assert out.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("values", "options", "error", "words"),
    [
        ([1.5], {"dtype": int}, TypeError, "gives floats"),
        ([1.5], {"dtype": complex}, TypeError, "cannot have dtype"),
        ([1.5], {"out": np.empty(2)}, ValueError, "out has shape"),
        ([1.5], {"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        (np.zeros(2, "m8[s]"), {}, TypeError, "takes numbers"),
        ([1j], {}, TypeError, "map: one is needed, to turn complex into"),
        (["a"], {}, TypeError, "cannot reduce dtype"),
    ],
)
def test_bad_calls(values, options, error, words):
    with pytest.raises(error, match=words):
        total(values, **options)


@pytest.mark.parametrize("axis", [None, 1, (0, 2)])
def test_dask_chunks(backend, axis):
    x = da.from_array(FEW, chunks=((1, 0, 5), 17, (69, 1)))
    found = peaks(x, axis, device=backend.device, split_every=2).compute(scheduler="sync")
    assert_same(found, true_peaks(FEW, axis))


def test_chunks_of_unknown_size():
    x = da.from_array(FEW.ravel(), chunks=5000)
    assert_same(peaks(x[x < 1]).compute(), true_peaks(FEW[FEW < 1]))


def test_equal_definitions_share_their_names_and_their_code():
    def powers(power):
        return mg.Reduction(identity=0, map=lambda x: x**power, combine=lambda a, b: a + b)

    x, alike = da.ones(4, chunks=2), (powers(2), powers(2))
    assert alike[0](x).name == alike[1](x).name != powers(3)(x).name
    assert alike[0]._operator(x.dtype).loops is alike[1]._operator(x.dtype).loops


@pytest.mark.parametrize(
    ("file", "target"), [("one_output.cu", "sm_90"), ("many_outputs.cu", "sm_75")]
)
def test_nvrtc_compiles_the_largest_state(file, target):
    largest = mg.Reduction(
        identity=(0.0,) * 32,
        map=lambda x: [x > k for k in range(32)],
        combine=lambda a, b: [x + y for x, y in zip(a, b, strict=True)],
        finalize=lambda state: math.log(sum(map(math.exp, state))),
    )
    element = np.dtype("f4")
    source = kernel_source(file, (Count(element), largest._operator(element)), Variant(True, False))
    assert compile_source(source, target)[1] == ""


@pytest.mark.gpu
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_array_that_fills_a_gpu(strategy):
    import cupy

    values = (cupy.arange(1 << 28, dtype="i4") % 1024).astype("f4")
    assert peaks(values, strategy=strategy).item() == 1 << 18
    assert (peaks(values.reshape(-1, 4096), 1) == 4).all()
    assert (peaks(values.reshape(-1, 4096), 0) == 1 << 16).all()
    right = 18 * math.log(2) + np.logaddexp.reduce(np.arange(1024.0))
    assert logsumexp(values, dtype="f8", strategy=strategy).item() == pytest.approx(right, 1e-13)
