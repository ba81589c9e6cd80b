"""A histogram for each output is that of its own elements, between the edges of all of them."""

import math
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import mgreduce as mg
from mgreduce.aggregations import histogram
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu import histogram as cpu
from mgreduce.backends.cuda import streaming
from tests.histogram.support import assert_both, exact_densities, exact_sums, of_numpy, on
from tests.lazy.support import lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same
from tests.samples import sample

CUBE = sample("f4", (40, 6, 9))
WEIGHTS = sample("f4", CUBE.shape, "wide", seed=1)
EDGES = np.array([-1, -0.25, 0, 1e-3, 2])


def by_output(function, axes, *arrays):
    """`function` of each output's elements, along a new last axis."""
    axes = np.atleast_1d(axes).astype(int)
    moved = [np.moveaxis(each, axes, range(-len(axes), 0)) for each in arrays]
    shape = moved[0].shape[: moved[0].ndim - len(axes)]
    rows = [function(*(each[at] for each in moved)) for at in np.ndindex(shape)]
    return np.array(rows).reshape(*shape, -1)


def counts_for(values, axes, edges):
    return by_output(lambda row: of_numpy(row, edges)[0], axes, values)


def sums_for(values, weights, axes, edges, exact=exact_sums):
    return by_output(lambda *rows: exact(*rows, edges), axes, values, weights)


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (1, 0), (), (0, 1, 2)])
def test_any_axes(backend, axis):
    edges = of_numpy(CUBE, 7)[1]
    for values in CUBE, np.asfortranarray(CUBE)[::-1]:
        assert_both(on(backend, values, 7, axis=axis), (counts_for(values, axis, edges), edges))


@pytest.mark.parametrize("bins", [32, 33, 300, 2000, 13_000])
@pytest.mark.parametrize("shape", [(3, 270), (20_000, 2), (100, 37)])
def test_teams_of_every_size(backend, shape, bins):
    columns = sample("f4", shape)
    edges = of_numpy(columns, bins, (-2, 1))[1]
    right = counts_for(columns, 0, edges)
    assert_same(on(backend, columns, bins, (-2, 1), axis=0)[0], right)
    assert_same(on(backend, columns.T.copy(), bins, (-2, 1), axis=1)[0], right)


def test_a_range_of_subnormals(backend):
    values = sample("f4", (40, 3), "tiny") * np.float32(2**-8)
    counts, edges = on(backend, values, 2, axis=0)
    assert_both((counts, edges), (counts_for(values, 0, edges), of_numpy(values, 2)[1]))


def test_missing_and_special_values(backend):
    values = np.ma.array(sample("f4", CUBE.shape, "special"), mask=CUBE > 1)
    values[:, 0, 0] = np.ma.masked
    assert_same(on(backend, values, EDGES, axis=0)[0], counts_for(values, 0, EDGES))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize("weights", [None, np.float32(1)])
def test_empty_arrays(backend, shape, weights):
    found, _ = on(backend, np.empty(shape, "f4"), 4, axis=0, weights=weights)
    assert_same(found, np.zeros((shape[1], 4), np.intp if weights is None else "f4"))


@pytest.mark.parametrize("axis", [0, 2, (0, 2)])
def test_weights(backend, axis):
    found, _ = on(backend, CUBE, EDGES, axis=axis, weights=WEIGHTS)
    assert_same(found, sums_for(CUBE, WEIGHTS, axis, EDGES))


def test_subnormal_weights_along_the_axis(backend):
    weights = sample("f4", 40, "tiny")
    spread = np.broadcast_to(weights[:, None, None], CUBE.shape)
    found, _ = on(backend, CUBE, EDGES, axis=0, weights=weights)
    assert_same(found, sums_for(CUBE, spread, 0, EDGES))


@pytest.mark.parametrize("edges", [EDGES, np.array([-1e308, -1e-300, 0.1, 1e308])])
def test_each_output_has_its_own_density(backend, edges):
    for weights in None, WEIGHTS:
        found, _ = on(backend, CUBE, edges, axis=0, weights=weights, density=True)
        factors = np.ones(CUBE.shape) if weights is None else weights
        assert_same(found, sums_for(CUBE, factors, 0, edges, exact_densities))


def test_densities_that_are_not_finite_are_numpys(backend):
    values, edges = np.array([[0, 1, 2, 2], [9, 9, 9, 9]], "f4"), [-np.inf, 1, 1, 2, 2]
    with np.errstate(all="ignore"):
        right = by_output(lambda row: np.histogram(row, edges, density=True)[0], 1, values)
        found, _ = on(backend, values, edges, axis=1, density=True)
    assert_same(found, np.where(np.isnan(right), np.nan, right))


def test_boxes_slabs_and_threads_change_nothing(backend, monkeypatch):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 3)
    monkeypatch.setattr(cpu, "COPIED_ELEMENTS", 50)
    monkeypatch.setattr(streaming, "SLAB_BYTES", 500)
    for name, limit in {"HOST_BOX": (300, 60), "GPU_BOX": (300, 60), "HOST_CODES": 250}.items():
        monkeypatch.setattr(histogram, name, limit)
    for axis in 0, (1, 2):
        for values in CUBE, backend.put(CUBE):
            found, _ = mg.histogram(values, EDGES, axis=axis, device=backend.device)
            assert_same(to_host(found), counts_for(CUBE, axis, EDGES))
        found, _ = on(backend, CUBE, EDGES, axis=axis, weights=WEIGHTS)
        assert_same(found, sums_for(CUBE, WEIGHTS, axis, EDGES))


@pytest.mark.parametrize("chunks", [((13, 0, 27), (2, 4), (9,)), ((40,), (1, 5), (4, 0, 5))])
@pytest.mark.parametrize("axis", [0, (0, 2)])
def test_any_chunks(backend, chunks, axis):
    edges, lazy = of_numpy(CUBE, 5)[1], lazily(CUBE, chunks)
    how = {"axis": axis, "device": backend.device}
    with no_computing():
        counted = mg.histogram(with_unknown_sizes(lazy, [0]), 5, **how)
        weighed = mg.histogram(lazy, EDGES, weights=lazily(WEIGHTS, 7), **how)[0]
    assert_both(
        da.compute(*pickle.loads(pickle.dumps(counted))), (counts_for(CUBE, axis, edges), edges)
    )
    assert_same(weighed.compute(), sums_for(CUBE, WEIGHTS, axis, EDGES))


def test_a_repeated_call_counts_its_own_data_between_its_own_edges(cuda):
    for values, limits in (CUBE, (0, 1.0)), (WEIGHTS, (0, 1.0)), (CUBE, (0, 2.0)), (CUBE, (0, 1.0)):
        counts, edges = mg.histogram(cuda.put(values), 6, limits, axis=0)
        right = of_numpy(values, 6, limits)[1]
        assert_both((counts.get(), edges.get()), (counts_for(values, 0, right), right))
        counts[...], edges[...] = 0, 0


def test_a_frames_columns_share_their_edges_but_are_grouped_apart():
    frame = pd.DataFrame({"whole": [1, 2, 3], "real": [0.5, 9, 2]})
    edges = of_numpy(frame.to_numpy(), 3)[1]
    assert_both(mg.histogram(frame, 3, axis=0), (counts_for(frame.to_numpy(), 0, edges), edges))
    frame["whole"] += 2**53
    assert mg.groupby(frame, [0, 0, 0], "max", axis=0)[0].tolist() == [[2**53 + 3, 9]]


def test_too_many_counts_are_refused_before_any_work():
    vast = np.broadcast_to(np.float32(1), (2**30, 2**20))
    for bins in 4096, np.arange(4097):
        with pytest.raises(ValueError, match="1048576 histograms of 4096 bins"):
            mg.histogram(vast, bins, axis=0)
    lazy = da.ones(vast.shape, chunks=(-1, 2**16))
    assert mg.histogram(lazy, 4096, (0, 1), axis=0)[0].shape == (2**20, 4096)
    with pytest.raises(np.exceptions.AxisError):
        mg.histogram(CUBE, axis=3)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "bins"), [("f4", 256), ("f8", 20)])
@pytest.mark.parametrize("shape", [(100, 1 << 18), (1 << 21, 5)])
def test_a_full_gpu(dtype, bins, shape):
    import cupy

    tile = sample(dtype, (math.gcd(shape[0], 6400), math.gcd(shape[1], 40)))
    down, across = (a // b for a, b in zip(shape, tile.shape, strict=True))
    columns, edges = cupy.tile(cupy.asarray(tile), (down, across)), of_numpy(tile, bins)[1]
    weights, ones = abs(tile), np.ones(tile.shape)
    cases = [
        ({}, counts_for(tile, 0, edges) * down),
        ({"density": True}, sums_for(tile, ones, 0, edges, exact_densities)),
        ({"weights": abs(columns)}, sums_for(tile, weights, 0, edges) * down),
    ]
    for options, right in cases:
        right = cupy.tile(cupy.asarray(right), (across, 1))
        turned = {k: v.T.copy() if k == "weights" else v for k, v in options.items()}
        assert (mg.histogram(columns, bins, axis=0, **options)[0] == right).all()
        assert (mg.histogram(columns.T.copy(), bins, axis=1, **turned)[0] == right).all()
