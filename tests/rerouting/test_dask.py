"""dask.array's calls in a block of `mg.exact`: its forms and types, with our values."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import sparse

import mgreduce as mg
from tests.oracle import assert_same, exact
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("error")

GRID = sample("f8", (6, 5), "wide")
ROW, COLUMN = GRID[0], abs(GRID[:, 0])
LABELS = np.array([0, 3, 3, 1, 3])
MASKED = np.ma.array(GRID, mask=np.indices(GRID.shape).sum(0) % 3 == 0)
EDGES = [-1e300, 0, 1e300]


class Metres(np.ndarray):
    units = "m"


def lazy(values, chunks=2):
    return da.from_array(values, chunks)


def each_row(function, rows, other):
    return np.array([function(row, other) for row in rows])


# Each call, and what it must give. Our functions of arrays in memory have tests of their own.
CALLS = [
    (lambda x: x.sum(0, None, True), lambda: exact("sum", GRID, 0, keepdims=True)),
    (lambda x: np.mean(x, axis=1), lambda: exact("mean", GRID, 1)),
    (lambda x: da.nanstd(x, [0, 1], None, False, 1, 2), lambda: exact("std", GRID, ddof=1)),
    (lambda x: da.sum(GRID), lambda: exact("sum", GRID)),
    (lambda x: da.reductions.nanmean(x), lambda: exact("mean", GRID)),
    (lambda x: da.routines.dot(x, ROW), lambda: each_row(mg.dot, GRID, ROW)),
    (lambda x: x[x > 0].mean(), lambda: exact("mean", GRID[GRID > 0])),
    (lambda x: x.argmin(axis=0), lambda: exact("argmin", GRID, 0)),
    (lambda x: da.count_nonzero(x, 1), lambda: exact("count_nonzero", GRID, 1)),
    (lambda x: x.trace(), lambda: exact("sum", GRID.diagonal())),
    (lambda x: x.cumsum(1, method="blelloch"), lambda: mg.cumsum(GRID, 1)),
    (lambda x: np.nanmedian(x, 0), lambda: mg.median(GRID, 0)),
    (lambda x: da.percentile(x.ravel(), [10, 77]), lambda: mg.percentile(GRID, [10, 77])),
    (lambda x: da.nanpercentile(x, 10, axis=1), lambda: mg.percentile(GRID, 10, 1)),
    (lambda x: da.quantile(x, lazy([0.3]), 0), lambda: mg.quantile(GRID, [0.3], 0)),
    (lambda x: x.topk(2), lambda: np.sort(GRID)[:, :-3:-1]),
    (lambda x: np.ptp(x, axis=0), lambda: np.ptp(GRID, 0)),
    (lambda x: np.cov(x[:2], GRID[2], bias=True), lambda: mg.cov(GRID[:3], ddof=0)),
    (lambda x: da.corrcoef(x), lambda: mg.corrcoef(GRID)),
    (lambda x: np.average(x, 0), lambda: exact("mean", GRID, 0)),
    (lambda x: da.average(x, 0, COLUMN), lambda: mg.average(GRID, 0, COLUMN)),
    (lambda x: da.vdot(x, x), lambda: mg.dot(GRID.ravel(), GRID.ravel())),
    (lambda x: x @ ROW, lambda: each_row(mg.dot, GRID, ROW)),
    (lambda x: np.matmul(COLUMN, x), lambda: each_row(mg.dot, GRID.T, COLUMN)),
    (lambda x: x[:, 0].dot(x), lambda: each_row(mg.dot, GRID.T, GRID[:, 0])),
    (lambda x: np.linalg.norm(x, axis=1), lambda: mg.norm(GRID, axis=1)),
    (lambda x: da.linalg.norm(x, 1), lambda: exact("sum", abs(GRID), 0).max()),
    (
        lambda x: da.histogram(x, EDGES, weights=x)[0],
        lambda: mg.histogram(GRID, EDGES, weights=GRID)[0],
    ),
    (
        lambda x: da.histogram2d(x[0], x[1], [EDGES, EDGES], weights=x[2])[0],
        lambda: mg.histogram2d(*GRID[:2], EDGES, weights=GRID[2])[0],
    ),
    (lambda x: da.bincount(lazy(LABELS), x[0], 2), lambda: mg.bincount(LABELS, ROW)),
]


@pytest.mark.parametrize(("call", "wanted"), CALLS)
def test_a_call_keeps_its_form_and_has_our_values(call, wanted):
    theirs = call(lazy(GRID))
    with mg.exact(strict=True) as report:
        ours = call(lazy(GRID))
    assert report.exact
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    assert_same(ours.compute(), wanted())


@pytest.mark.parametrize("q", [0.5, [0.5], np.float32(0.5), 1])
@pytest.mark.parametrize("name", ["quantile", "percentile", "nanpercentile"])
def test_quantiles_have_dasks_dtypes(name, q):
    values = lazy(np.ones((2, 2), "f4"))
    with mg.exact(strict=True):
        ours = getattr(da, name)(values, q, axis=0)
    assert ours.dtype == getattr(da, name)(values, q, axis=0).dtype


def test_out_becomes_the_result():
    out = da.zeros(5, dtype=int)
    with mg.exact(strict=True):
        assert np.sum(lazy(GRID), axis=0, out=out) is out
    assert_same(out.compute(), exact("sum", GRID, 0))


def test_there_are_no_new_warnings():
    gaps = lazy(np.full(3, np.nan))
    with mg.exact(strict=True):
        found = dask.compute(da.nanmean(gaps), da.nanmax(gaps), da.nanvar(gaps))
    assert np.isnan(found).all()


def test_masked_chunks():
    weights = np.array([0.0, 1, 0, 0, 1, 0])
    with mg.exact(strict=True):
        mean, average = lazy(MASKED).mean(0), da.ma.average(lazy(MASKED), 0, weights)
        counts, places = da.histogram(lazy(MASKED), EDGES)[0], lazy(MASKED).argmax(0).compute()
        nonzero = da.count_nonzero(lazy(MASKED[:1]), 0).compute()
    assert nonzero.tolist() == [None, 1, 1, None, 1]
    assert type(places) is np.ndarray
    assert_same(places, exact("argmax", GRID, 0, where=~MASKED.mask))
    assert_same(mean.compute().filled(), exact("mean", GRID, 0, where=~MASKED.mask))
    assert average.compute().mask.tolist() == [False, False, True, False, False]
    assert_same(average.compute().compressed(), np.delete(exact("mean", GRID[[1, 4]], 0), 2))
    assert counts.sum().compute() == GRID.size  # as dask.array has it


@pytest.mark.parametrize("chunks", [2, (6, 2)])
def test_masks_that_the_meta_does_not_declare(chunks):
    values = np.ma.array(GRID, mask=np.indices(GRID.shape)[1] == 1)
    values[1:, 2] = np.ma.masked
    hiding = lazy(values, chunks).map_blocks(np.ma.copy, meta=np.empty((0, 0)))
    with mg.exact(strict=True):
        found = [f(hiding, 0) for f in (da.sum, da.nanmean, da.min, da.std, da.ptp, da.median)]
        found += [da.ma.average(hiding, 0, COLUMN), mg.var(hiding, 0, mean=0.0)]
        first = hiding[:, 1].argmax().compute()
        total, places, best = dask.compute(hiding.sum(0), hiding.argmax(0), hiding.topk(2, 0))
    for each in dask.compute(*found):
        assert each.mask.tolist() == values.mask.all(0).tolist()
    assert_same(total.filled(0), exact("sum", GRID, 0, where=~values.mask))
    assert (type(first), first) == (np.intp, 0)
    assert places.tolist() == values.argmax(0).tolist()
    assert best[:, 1:3].tolist() == [[None, GRID[0, 2]], [None, None]]


def test_the_edges_of_a_histogram_are_dasks():
    with mg.exact(strict=True):
        edges = da.histogram(lazy(GRID), 2, (0, 1))[1]
        delayed = da.histogram(lazy(GRID), 2, [0, dask.delayed(1)])[0]
    assert_same(edges, [0, 0.5, 1])
    assert_same(delayed.compute(), np.histogram(GRID, 2, (0, 1))[0])


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x.cumprod(0), "no exact form"),
        (lambda x: x.moment(3), "no exact form"),
        (lambda x: np.einsum("ij->i", x), "no exact form"),
        (lambda x: x @ x.T, "with a vector"),
        (lambda x: da.linalg.norm(x, 3, 0), "order 3"),
        (lambda x: da.coarsen(np.mean, x, {0: 2}), "each chunk to mean"),
        (lambda x: da.coarsen(np.nanmedian, x, {0: 2}), "each chunk to nanmedian"),
        (lambda x: da.apply_along_axis(np.linalg.norm, 0, x), "each chunk to norm"),
        (lambda x: np.vecdot(x.rechunk(-1), ROW), "each chunk to vecdot"),
        (lambda x: da.histogramdd((x[0], x[1]), [EDGES] * 2, weights=x[2])[0], "no exact form"),
        (lambda x: x.sum(dtype=int), "cannot have dtype int64"),
        (lambda x: lazy(LABELS).mean(dtype=int), "truncates"),
        (lambda x: da.reduction(x, np.sum, np.sum, dtype=float, name="total"), "chunk to sum"),
        (lambda x: x.map_blocks(sparse.COO).sum(), "sparse"),
        (lambda x: x.map_blocks(np.ndarray.view, Metres).sum(), "units would be lost"),
        (lambda x: da.average(lazy(MASKED), weights=x), "masked values"),
        (lambda x: da.nansum(lazy(np.ones(2, "m8[s]"))), "keeps NaT"),
    ],
)
def test_what_stays_inexact_is_reported_once(call, reason):
    with pytest.warns(mg.InexactWarning, match=reason), mg.exact() as report:
        found = call(lazy(GRID))
    assert (report.inexact.total(), report.exact.total()) == (1, 0)
    assert not found.name.startswith("mgreduce")


def test_what_never_rounds_is_not_reported():
    with mg.exact(strict=True):
        greatest = da.coarsen(np.max, lazy(GRID), {0: 6}), lazy(GRID.astype(object)).max(0)
    assert [each.compute().ravel().tolist() for each in greatest] == [GRID.max(0).tolist()] * 2


def test_dasks_errors_stay():
    with mg.exact(), pytest.raises(TypeError, match="Axis must be specified"):
        da.average(lazy(GRID), weights=ROW)


def test_with_query_planning():
    script = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np, mgreduce as mg
x = da.from_array(np.array([1e17, 3, -1e17]), 2)
with mg.exact(strict=True):
    print(x.sum().compute(), da.nanmean(x).compute())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "3.0 1.0\n", done.stderr


@pytest.mark.gpu
def test_chunks_on_a_gpu_stay_there():
    import cupy

    for call, wanted in CALLS[:3] + CALLS[7:9] + CALLS[10:14] + CALLS[21:22]:
        with mg.exact(strict=True):
            found = call(lazy(GRID).map_blocks(cupy.asarray))
        assert isinstance(found._meta, cupy.ndarray)
        assert_same(found.compute().get(), wanted())
