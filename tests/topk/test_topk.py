"""`topk` and `argtopk` against a stable sort."""

import itertools
import pickle

import dask
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import topk
from mgreduce.api.topk import best
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import topk as launches
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.request import Request
from tests.core.nvrtc import compile_source
from tests.lazy.support import Counted, lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same
from tests.quantiles.cases import REAL, pick, random_call
from tests.samples import sample
from tests.topk.oracle import check, exact


@pytest.fixture(autouse=True)
def _on_one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def dtypes_for(backend):
    """Each width is a build of the emulator's."""
    return [each for each in REAL if backend.name != "emulator" or each.itemsize >= 4]


def test_every_dtype(backend):
    for dtype, flavour in itertools.product(dtypes_for(backend), ["special", "any bits"]):
        array = sample(dtype, (2, 300), flavour)
        check(backend, array, 7)
        check(backend, array, -290)


@pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
def test_random_calls_in_any_layout(backend, monkeypatch):
    monkeypatch.setattr(topk, "BOX_BYTES", 4096)
    dtypes = REAL if backend.name == "cpu" else ["f4", "i8"]
    for seed in range(60):
        array, random = (
            random_call(seed, dtypes, (1, 7, 40, 300, 3000))[0],
            np.random.default_rng(seed),
        )
        k = pick(random, [0, 1, 2, 17, 100, 5000]) * pick(random, [1, -1])
        check(backend, array, k, int(np.argmax(array.shape)))


@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((70, 5), 1, 2), ((3, 40, 9), 1, -20), ((1500, 11), 0, 3), ((70_000,), 0, -33)],
)
@pytest.mark.parametrize("flavour", ["normal", "few", "sorted", "equal"])
def test_rows_columns_and_shares(backend, shape, axis, k, flavour):
    array = sample("f4", shape, flavour if flavour == "few" else "normal")
    array = {"sorted": np.sort(array, axis), "equal": np.ones_like(array)}.get(flavour, array)
    check(backend, array, k, axis, [mg.argtopk])


@pytest.mark.parametrize("rounds", [1, 8])
def test_more_than_a_block_holds(backend, monkeypatch, rounds):
    monkeypatch.setattr(launches, "MOST_ROUNDS", rounds)
    monkeypatch.setattr(launches, "MOST_ENTRIES", 13_000)
    check(backend, sample("i4", 15_000), 4500)


def test_close_keys_beside_a_far_one(backend):
    array = sample("i8", (3, 500))
    array[1, 7], array[1, 9] = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    check(backend, array, 500)


def test_the_best_in_fewer_of_the_cpus_groups_than_k():
    array = sample("f8", 4096)
    array.reshape(-1, 128)[:, :5] += 100
    check(lambda function, *rest: function(*rest), array, 8)


def test_zeros_as_for_max_and_argmax_and_nan_as_sorted(backend):
    zeros = np.array([-0.0, 0.0, -0.0, -5e-324])
    assert_same(backend(mg.topk, zeros, 2), [0.0, -0.0])
    assert_same(backend(mg.topk, zeros, -3), [-5e-324, -0.0, -0.0])
    assert_same(backend(mg.argtopk, zeros, 2), [0, 1])
    assert_same(backend(mg.argtopk, zeros, -3), [3, 0, 1])
    gaps = np.array([1, -np.nan, np.inf, np.nan, -np.inf])
    assert_same(backend(mg.topk, gaps, 3), [np.nan, np.nan, np.inf])
    assert_same(backend(mg.argtopk, gaps, -9), [4, 0, 2, 1, 3])


def test_skipping_puts_nan_last_for_either_sign(backend):
    values = np.array([np.nan, -np.inf, -0.0, -np.nan, 0.0, np.inf], "f4")
    times = np.array(["NaT", 1 - 2**63, 0, "NaT", 0, 2**63 - 1], "m8[s]")
    for array, zeros in (values, [4, 2]), (times, [2, 4]):
        how = {"skipna": True, "axis": 0}
        assert_same(backend(best, array, 6, positions=True, **how), [5, 2, 4, 1, 0, 3])
        assert_same(backend(best, array, -5, positions=True, **how), [1, 2, 4, 5, 0])
        assert_same(backend(best, array, 6, positions=False, **how), array[[5, *zeros, 1, 0, 0]])


def test_masked_elements_are_left_out_even_beside_the_worst_value(backend):
    values = sample("i4", (4, 700), "huge")
    hidden = np.random.default_rng(0).random(values.shape) < [[0], [0.5], [0.99], [1]]
    for k in 20, -600:
        check(backend, np.ma.MaskedArray(values, hidden), k)


def test_nothing_to_take(backend):
    for shape, k in ((0, 3), 2), ((3, 0), 2), ((3, 4), 0):
        check(backend, np.ones(shape), k)


def test_host_data_goes_to_a_gpu_in_parts(cuda, monkeypatch):
    monkeypatch.setattr(topk, "SLAB_BYTES", 1024)
    monkeypatch.setattr("mgreduce.backends.cuda.streaming.SLAB_BYTES", 1024)
    for axis in 0, 1:
        check(lambda f, *rest: f(*rest, device="cuda"), sample("f4", (20, 70), "few"), 9, axis)


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1)])
def test_any_chunks(backend, unknown):
    def run(function, array, k, axis):
        chunked = lazily(backend.put(array), ((3, 0, 1, 30, 6), (2, 3)))
        with no_computing():
            lazy = function(with_unknown_sizes(chunked, unknown), k, axis, split_every=2)
        found = to_host(lazy.compute())
        assert lazy.dtype == found.dtype
        assert unknown or lazy.shape == found.shape
        return found

    array = sample("f8", (40, 5), "few")
    for k, axis in (5, 0), (-99, 0), (4, 1):
        check(run, array, k, axis)
    check(run, np.ma.masked_less(array, 1), 12, 0)


def test_chunks_are_read_once():
    source = Counted(sample("f8", 1000))
    assert_same(mg.topk(source.chunked(100), 5).compute(), np.sort(source.values)[:-6:-1])
    assert source.reads == 10


def test_states_merge_in_any_order_across_back_ends(cuda):
    array = sample("f4", (30, 3), "few")
    call = topk.TopK(Request(array.dtype, ()), Settings(), 12, 30, True, 0)
    cuts = [(slice(*ends), slice(None)) for ends in itertools.pairwise([0, 4, 4, 20, 30])]
    pieces = [Piece.of(cuda.put(array), (0,)).cut(box) for box in cuts]
    states = [call.state_of([piece]) for piece in pieces]
    for a, b, c, d in itertools.permutations(states):
        for last in d, pickle.loads(pickle.dumps(d)):
            total = call.merged([call.merged([a, b]), call.merged([c, last])])
            assert_same(call.finished(total, False)[0], exact(array, 12, 0, True).data)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (([1j], 1), TypeError, "complex128 has no greatest"),
        (([1], 1.0), TypeError, "k must be an integer"),
        (([1], True), TypeError, "k must be an integer"),
        (([1], 1, None), TypeError, "ravel"),
        (([1], 1, 1), np.exceptions.AxisError, "out of bounds"),
        ((1, 1), np.exceptions.AxisError, "out of bounds"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        mg.topk(*arguments)


@pytest.mark.parametrize(("file", "dtype"), [("select.cu", "i8"), ("merge.cu", "i2")])
def test_nvrtc_compiles_the_kernels(file, dtype):
    source = launches.kernel_source(file, np.dtype(dtype), Variant(True, False))
    assert compile_source(source, "compute_75", optimize=False)[1] == ""


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_large_arrays_on_a_gpu(dtype):
    import cupy

    values = np.random.default_rng(0).standard_normal(1 << 23).astype(dtype)
    cases = [((-1,), 0, 5000), ((-1,), 0, -50_000), ((-1, 1024), 1, 10), ((-1, 16), 0, -300)]
    for array, (shape, axis, k) in itertools.product([values, values.round()], cases):
        array = array.reshape(shape)
        for function in mg.topk, mg.argtopk:
            found = function(cupy.asarray(array), k, axis)
            assert_same(found.get(), function(array, k, axis, device="cpu"))


@pytest.mark.gpu
def test_indices_past_32_bits():
    import cupy

    array = cupy.zeros((1 << 32) + 100, np.int8)
    array[-3] = array[1 << 31] = 1
    assert mg.argtopk(array, 4).tolist() == [1 << 31, array.size - 3, 0, 1]
