"""Every entry is the true value rounded once, on every back end."""

import itertools
import pickle

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import covariance_matrix
from mgreduce.aggregations.covariance_matrix import CovarianceMatrix
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu import slices as cpu
from mgreduce.backends.cuda import gram, runtime, slices
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.request import Output, Request
from tests.core.test_compilation import assert_source_compiles
from tests.matrices.oracle import matrices
from tests.oracle import assert_same
from tests.samples import DTYPES, FLAVOURS, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

F8 = np.dtype("f8")


def check(backend, rows, ddof=1):
    covariances, correlations = matrices(rows, ddof)
    assert_same(backend(mg.cov, rows, ddof=ddof), covariances)
    assert_same(backend(mg.corrcoef, rows), correlations)


def aggregation(variables, device, stat="covariance"):
    request = Request(F8, (Output(stat, F8),), ddof=1.0)
    return CovarianceMatrix(request, Settings(device), variables, "")


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_doubles_of_any_range(backend, flavour):
    rows = np.concatenate([sample("f8", (2, 45), flavour), sample("f8", (1, 45), seed=1)])
    check(backend, rows)


@pytest.mark.parametrize("dtype", DTYPES[:-4], ids=str)
def test_each_real_dtype(backend, dtype):
    for flavour in ("any bits", "huge", "tiny"):
        check(backend, sample(dtype, (3, 20), flavour))


def test_integers_beside_floats_keep_every_digit(backend):
    whole = np.array([[2**63 - 1, -(2**63), 2**53 + 1, -1], [2**60 + 1, 2**60, 2**60 + 3, 2**60]])
    for y in sample("f8", (2, 4), "any bits"), sample("f4", (1, 4), "tiny"), whole.view("u8"):
        assert_same(backend(mg.cov, whole, backend.put(y)), matrices([*whole, *y])[0])
        assert_same(backend(mg.corrcoef, y, whole), matrices([*y, *whole])[1])


def test_ties_go_to_even(backend):
    """The covariances with the first variable are 2**53 + 1 and + 3, and a little off those."""
    tiny = 2.0**-1000
    rows = [[1, 1, 1, -3, 0], [2**53, 1, 0, 0, 0], [2**53, 3, 0, 0, 0]]
    rows += [[2**53, 1, tiny, 0, 0], [2**53, 3, -tiny, 0, 0]]
    found = backend(mg.cov, np.array(rows, float), ddof=4)[0, 1:] - 2**53
    assert found.tolist() == [0, 4, 2, 2]


def test_rounding_has_room_for_the_widest_sums(backend):
    rows = sample("f8", (3, 9), "any bits")
    rows[:, :2] = np.finfo(F8).max, 5e-324
    check(backend, rows, ddof=-(2**1000))


def test_any_layout(backend):
    rows = sample("f8", (7, 70))
    expected = matrices(rows)[0]
    assert_same(backend(mg.cov, rows.T.copy(), rowvar=False), expected)
    assert_same(backend(mg.cov, np.repeat(rows, 2, 1)[::-1, ::-2]), expected[::-1, ::-1])
    assert_same(backend(mg.cov, rows.astype(">f8")), expected)
    assert_same(backend(mg.cov, np.broadcast_to(rows[0], (2, 70))), np.full((2, 2), expected[0, 0]))
    if backend.name != "emulator":
        shifted = np.ndarray(rows.shape, F8, np.empty(rows.nbytes + 1, np.uint8), 1)
        shifted[...] = rows
        assert_same(backend(mg.cov, shifted), expected)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_few_observations(backend, count):
    rows = np.array([[1.0, 2], [5, 3], [0, 0], [7, 7]])[:, :count]
    for ddof in (0, 1, 2):
        check(backend, rows, ddof)


def test_many_tiles_rounds_and_shares(cuda, monkeypatch):
    monkeypatch.setattr(slices, "SCRATCH_BYTES", 1 << 16)
    monkeypatch.setattr(slices, "LEAST_STEPS", 2)
    monkeypatch.setattr(gram, "ARENA_BYTES", 1 << 14)
    rows = sample("f8", (13, 450))
    assert_same(cuda(mg.cov, rows), matrices(rows)[0])


def test_blocks_whose_ranges_grow_on_several_threads(monkeypatch):
    monkeypatch.setattr(cpu, "BOX_ELEMENTS", 20 * 1024)
    monkeypatch.setattr(covariance_matrix, "MOST_OBSERVATIONS", 2500)
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 3)
    rows = sample("f8", (20, 2600)) * np.exp2(
        np.arange(2600) // 512 * np.arange(-10, 10)[:, None] * 9
    )
    rows[3, 600:700] = sample("f8", (100,), "any bits")
    assert_same(mg.corrcoef(rows, device="cpu"), matrices(rows)[1])


def test_a_block_of_the_greatest_slices_is_exact():
    """With one more bit in a slice, or twice the observations in a block, its sums would round."""
    for bits in (22, 23):
        rows = 2.0**bits - np.random.default_rng(0).integers(0, 9, (3, 2048))
        assert_same(mg.cov(rows, device="cpu"), matrices(rows)[0])


def test_states_merge_in_any_order_and_across_back_ends(backend):
    rows = sample("f8", (3, 12)) * np.repeat([1e-140, 1, 1e140], 4)
    rows[1, :4] = 0
    here, on_cpu = aggregation(3, backend.device), aggregation(3, "cpu")
    ends = itertools.pairwise([0, 4, 4, 8, 12])
    pieces = [Piece.of(backend.put(rows[:, start:end]), (1,)) for start, end in ends]
    x, empty, y, z = (here.state_of([piece]) for piece in pieces)
    elsewhere = on_cpu.state_of([pieces[2]])

    def sent(state):
        return pickle.loads(pickle.dumps(state))

    for state in (
        here.state_of(pieces[::-1]),
        here.merged([here.merged([x, y]), z]),
        here.merged([x, here.merged([y, z])]),
        here.merged([empty, z, y, empty, x]),
        sent(here.merged([sent(x), here.merged([y, sent(z)])])),
        here.merged([x, elsewhere, sent(z)]),
    ):
        assert_same(here.finished(state, False)[0], matrices(rows)[0])


def test_a_gpus_state_is_finished_where_there_is_no_gpu(cuda, monkeypatch):
    rows, matrix = sample("f8", (3, 12)), aggregation(3, "auto")
    state = pickle.loads(pickle.dumps(matrix.state_of([Piece.of(cuda.put(rows), (1,))])))
    assert state.store.device is not None
    monkeypatch.setattr(runtime, "available", lambda: False)
    assert state.store.device is None
    assert_same(matrix.finished(state, False)[0], matrices(rows)[0])


def test_a_wide_variable_enlarges_only_its_own_sums():
    rows = sample("f8", (200, 4))
    plain = aggregation(200, "cpu").state_of([Piece.of(rows, (1,))]).store.nbytes
    rows[7, :2] = 1e300, 1e-300
    wide = aggregation(200, "cpu").state_of([Piece.of(rows, (1,))]).store.nbytes
    assert plain < wide < 1.1 * plain < 50 * 200**2


def test_the_kernels_compile():
    assert_source_compiles(slices.slices_source(np.dtype("f4"), True), "compute_90")
    assert_source_compiles(
        slices.slices_source(np.dtype("u8"), False), "compute_75", optimize=False
    )
    assert_source_compiles(gram.sums_source(), "compute_75", optimize=False)
    for target in ("sm_75", "sm_90"):  # Only machine code shows that an instruction exists.
        assert_source_compiles(slices.products_source(), target, optimize=False)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("variables", "count", "dtype"),
    [(2, 12_000_001, "f8"), (8, 1_000_003, "f4"), (64, 400_001, "f8"), (1024, 1001, "f8")],
)
def test_large_matrices_have_the_bits_of_the_cpu(variables, count, dtype):
    import cupy

    rows = np.exp(3 * sample("f8", (variables, count))).astype(dtype) - 1
    rows[1, :3] = np.finfo(dtype).smallest_subnormal, 0, np.finfo(dtype).max / 2
    expected = mg.corrcoef(rows, device="cpu")
    assert_same(mg.corrcoef(cupy.asarray(rows)).get(), expected)
    assert_same(mg.corrcoef(cupy.asarray(rows.T.copy()), rowvar=False).get(), expected)
    assert_same(mg.corrcoef(rows, device="cuda"), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "least_steps"), [(2**32 + 2**20, 16), (2**20, 2**20)])
def test_the_greatest_digits_overflow_nothing(count, least_steps, monkeypatch):
    """Neither with more observations than 32 bits count, nor in a warp's longest share."""
    import cupy

    monkeypatch.setattr(slices, "LEAST_STEPS", least_steps)
    rows, values = cupy.empty((2, count), np.int8), np.array([[-128.0], [127]])
    rows[0], rows[1], rows[:, -1] = -128, 127, 0
    assert_same(to_host(mg.cov(rows)), values * values.T / count)
