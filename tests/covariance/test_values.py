"""Covariances, correlations and trends have the bits of exact fractions, on every back end.

A kernel is built for each statistic and pair of dtypes, so GPUs get only a few of those.
"""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import tuning
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.comoments import BOTH, Comoments
from mgreduce.operators.request import Output, Request
from tests.conftest import Backend
from tests.covariance.oracle import exact
from tests.covariance.support import STATS, check, expected, results
from tests.lazy.support import lazily
from tests.oracle import assert_same
from tests.samples import FLAVOURS, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CPU = Backend("cpu")
FORMS = [("correlation", "f8", "f8"), ("trend", "f4", None), ("covariance", "f4", "f4")]
# The shapes of both arrays, and the axis.
LAYOUTS = [((530,), (530,), 0), ((3, 70), (3, 70), 1), ((21, 9), (21, 1), 0), ((9, 2), (9, 2), 1)]


def operands(first, second, shapes, flavour, seed=0):
    other = FLAVOURS[seed % len(FLAVOURS)] if seed % 2 else flavour
    b = second and sample(second, shapes[1], other, seed + 100)
    return sample(first, shapes[0], flavour, seed), b


@pytest.mark.parametrize(("name", "first", "second"), FORMS)
def test_whole_outputs(backend, name, first, second):
    for seed, (flavour, (*shapes, axis)) in enumerate(itertools.product(FLAVOURS, LAYOUTS)):
        a, b = operands(first, second, shapes, flavour, seed)
        for skipna in {False, flavour == "special"}:
            check(backend, name, a, b, axis, skipna=skipna)


@pytest.mark.parametrize(("name", "first", "second"), FORMS[:2])
def test_random_chunks(backend, name, first, second):
    random = np.random.default_rng(0)

    def in_chunks(array):
        ends = (np.sort([0, random.integers(size + 1), size]) for size in array.shape)
        return lazily(array, (tuple(np.diff(next(ends)).tolist()), *array.shape[1:]))

    for seed, flavour in enumerate(FLAVOURS):
        a, b = operands(first, second, [(37, 3), (37, 1)], flavour, seed)
        check(backend, name, a, b, 0, wrap=in_chunks, skipna=flavour == "special")


@pytest.mark.parametrize("name", STATS)
@pytest.mark.parametrize(
    "dtypes", [("i8", "f4"), ("u8", "i8"), ("f2", "i8"), (ml_dtypes.bfloat16, ">f8"), ("f2", "f2")]
)
def test_no_pair_of_dtypes_loses_digits(name, dtypes):
    for seed, flavour in enumerate(["normal", "any bits", "huge", "few"]):
        shapes = [(9, 1), (9, 3)][:: 1 if seed % 2 else -1]
        a, b = operands(np.dtype(dtypes[0]).newbyteorder("="), "f8", shapes, flavour, 2 * seed)
        b = sample(np.dtype(dtypes[1]).newbyteorder("="), b.shape, flavour).astype(dtypes[1])
        check(CPU, name, a, b, 0)


@pytest.mark.parametrize("name", STATS)
def test_any_axes_and_layouts(name):
    a, b = sample("f8", (4, 9, 5), "offset"), sample("f8", (5, 1, 4), seed=1).T
    for axis in (None, 1, -1, (0, 2), (1, 2)):
        check(CPU, name, a, b, axis)
        check(CPU, name, b[::-1], np.asfortranarray(a), axis)
        check(CPU, name, a[:, :, :1], b[:1], axis)  # Neither has the whole shape.


@pytest.mark.parametrize("ddof", [1, -1, 0.5, 3, 7])
def test_degrees_of_freedom(backend, ddof):
    a, b = operands("f4", "f4", [(3, 5), (3, 5)], "normal")
    a[0, 0] = np.nan
    check(backend, "covariance", a, b, 0, ddof=ddof, skipna=True)


def test_ties_go_to_even(backend):
    """Each covariance is its a times 1 + 2**-12, which has 25 bits."""
    a = 1 + np.arange(1, 40, 2, dtype="f4") * np.float32(2**-12)
    signs = np.array([[1], [-1]], "f4")
    found = results("covariance", backend.put(signs * a), backend.put(signs * a[0]), 0)[0]
    assert_same(found, (a.astype("f8") * float(a[0])).astype("f4"))
    assert (found != a.astype("f8") * float(a[0])).all()


def test_a_line_has_a_correlation_of_exactly_one(backend):
    x = np.random.default_rng(0).integers(2**40, 2**41, (50, 4)).astype("f8")
    y = x * [3, -7, 2.0**-900, -(2.0**900)] + [11, 5, 0, 0]
    (found,) = results("correlation", backend.put(x), backend.put(y), 0)
    assert found.tolist() == [1, -1, 1, -1]


def test_constants_and_empties(backend):
    noise = sample("f8", (40, 3))
    constant = np.broadcast_to([0, 0.1, 1e300], noise.shape).copy()
    check(backend, "correlation", noise, constant, 0)
    check(backend, "trend", constant[:, :2].astype("f4"), None, 0)
    for name, first, second in FORMS[:2]:
        for shape in (0, 3), (1, 3), (3, 0):
            check(backend, name, *operands(first, second, [shape, shape], "normal"), 0)


def test_short_lines_on_a_gpu_need_no_redo(cuda, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_FITTED", 1)
    monkeypatch.setattr("mgreduce.backends.cuda.many_outputs.finish_lost", None)
    a = 288 + sample("f4", (9, 41))
    a[:, 0], a[:, 1], a[2, 2], a[1:, 3], a[4, 4] = 0, 0.1, np.nan, np.nan, np.inf
    check(cuda, "trend", a, None, 0, skipna=True)


def test_a_gpu_adds_up_an_index_once(cuda, monkeypatch):
    """Each output takes away the part that it drops, which an infinity there does not allow."""
    monkeypatch.setattr(tuning, "LEAST_FITTED", 1)
    monkeypatch.setattr(tuning, "LEAST_SHARING", 1)
    a, b = operands("f4", "f4", [(50, 33), (50, 1)], "normal")
    a[:, 0], a[::3, 1], a[7, 2:9], b[20] = np.nan, np.nan, np.nan, np.nan
    with monkeypatch.context() as patch:
        patch.setattr("mgreduce.backends.cuda.many_outputs.finish_lost", None)
        check(cuda, "covariance", a, b, 0, skipna=True)
    b[7] = np.inf
    check(cuda, "covariance", a, b, 0, skipna=True)


@pytest.mark.parametrize("flavour", ["normal", "any bits", "special"])
def test_states_merge_in_any_order_and_across_back_ends(backend, flavour):
    (a, b), f8 = operands("f8", "f8", [(12, 3), (12, 3)], flavour), np.dtype("f8")
    request = Request(f8, (Output("correlation", f8),), weight=f8, operator=Comoments(f8, f8, BOTH))
    here, on_cpu = (Reduce(request, Settings(device)) for device in (backend.device, "cpu"))
    whole = Piece.of(backend.put(a), (0,), None, backend.put(b))
    pieces = [whole.cut((slice(*ends), slice(None))) for ends in ((0, 5), (5, 5), (5, 7), (7, 12))]
    x, empty, y, z = (here.state_of([each]) for each in pieces)
    sent = pickle.loads(pickle.dumps(here.merged([z, x])))
    for states in (
        [here.merged([x, y]), z],
        [empty, z, y, x],
        [y, sent],
        [sent, on_cpu.state_of(pieces[2:3])],
    ):
        (found,) = here.finished(here.merged(states), False)
        assert_same(to_host(found), exact("correlation", a, b, 0))


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "first", "second"), FORMS)
def test_large_arrays_have_the_cpus_bits(name, first, second):
    gpu, layouts = Backend("gpu"), [((1 << 23,), 0), ((2048, 4096), 1), ((700, 90, 99), 0)]
    for shape, axis in [*layouts, ((12, 1 << 19), 0)]:
        index = [size if at == axis else 1 for at, size in enumerate(shape)]
        a, b = operands(first, second, [shape, index], "normal")
        a += 288
        a.reshape(-1)[::1001] = np.nan
        right = results(name, a, b, axis, skipna=True, device="cpu")
        found = results(name, gpu.put(a), b if b is None else gpu.put(b), axis, skipna=True)
        for pair in zip(found, right, strict=True):
            assert_same(*pair)


@pytest.mark.gpu
def test_positions_past_32_bits():
    """For a step from 0 to 1 halfway along n, the slope is 3n / 2(n² - 1)."""
    import cupy

    half = 2**31 + 8
    y = cupy.zeros(2 * half, "f4")
    y[half:] = 1
    assert float(mg.trend(y)[0]) == 3 * half / (4 * half**2 - 1)


def test_the_oracle_agrees_with_numpy():
    a, b = sample("f8", 50), sample("f8", 50, seed=1)
    assert expected("covariance", a, b, 0, ddof=1) == pytest.approx([np.cov(a, b)[0, 1]])
    assert expected("correlation", a, b, 0) == pytest.approx([np.corrcoef(a, b)[0, 1]])
    assert expected("trend", a, b, 0) == pytest.approx(np.polyfit(b, a, 1).tolist())
