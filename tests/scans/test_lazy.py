"""Scans of Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.core import get_dependencies, toposort

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from tests.conformance.cases import Cases
from tests.lazy.support import Counted, chunking, lazily, no_computing, with_unknown_sizes
from tests.lazy.test_graphs import in_another_process
from tests.oracle import assert_same
from tests.samples import sample
from tests.scans.oracle import exact_scan
from tests.scans.support import check

VALUES = sample("f8", (12, 6), "wide")


def in_chunks(chunks, device="cpu", put=lambda chunk: chunk):
    def run(function, values, *arguments, **options):
        meta = put(values[(slice(0),) * values.ndim])
        array = lazily(values, chunks).map_blocks(put, meta=meta)
        with no_computing():
            lazy = function(array, *arguments, device=device, **options)
        found = to_host(lazy.compute())
        assert (found.shape, found.dtype) == (lazy.shape, lazy.dtype)
        return found

    return run


@pytest.mark.parametrize(
    ("stat", "element", "flavour", "skipna"),
    [
        ("sum", "f8", "cancelling", False),
        ("sum", "f8", "huge", False),
        ("sum", "f4", "special", True),
        ("sum", "c16", "wide", False),
        ("sum", "i8", "huge", False),
        ("sum", "m8[s]", "special", False),
        ("max", "f8", "special", False),
        ("max", "f8", "special", True),
        ("min", "u8", "any bits", False),
    ],
)
def test_any_chunks(backend, stat, element, flavour, skipna):
    for seed, axis in enumerate([None, 0, 1, 2]):
        values = sample(element, (5, 7, 3), flavour, seed)
        if seed == 1:
            values = np.ma.MaskedArray(values, sample("u1", values.shape, "any bits") < 99)
        elif seed == 2:
            values = np.asfortranarray(values)
        run = in_chunks(chunking(Cases(seed), values.shape), backend.device, backend.put)
        check(run, stat, values, axis, skipna=skipna)


def test_the_carry_is_exact(backend):
    for values in ([1e17, 3, -1e17, 5], [2.0**-200, 2.0**-53, 1], [1e308, 1e308, -np.inf]):
        check(in_chunks(1, backend.device), "sum", np.array(values))


def test_a_later_chunk_alone_does_not_wrap():
    sums = mg.cumsum(lazily(np.array([2**62] * 4 + [1]), 1))
    with pytest.raises(OverflowError):
        sums[4:].compute()


def test_no_axes_and_no_elements():
    assert_same(mg.cumsum(da.from_array(np.float32(2))).compute(), np.array([2], "f4"))
    for axis in (None, 0, 1):
        check(in_chunks(2), "max", np.zeros((4, 0)), axis)


def test_unknown_sizes():
    array = lazily(VALUES, (5, 4))
    flat = lazily(VALUES.ravel(), 7)
    assert_same(mg.cumsum(flat[flat > 0]).compute(), exact_scan("sum", VALUES[VALUES > 0]))
    for axis in (None, 0, 1):
        found = mg.cumsum(with_unknown_sizes(array, [0]), axis).compute()
        assert_same(found, exact_scan("sum", VALUES, axis))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        mg.cumsum(with_unknown_sizes(array, [1]))


def test_thin_chunks_come_back_as_they_were():
    values = sample("i1", (9, 9000))
    sums = mg.cumsum(lazily(values, (1, -1)), 0)
    assert sums.chunks == ((1,) * 9, (9000,))
    assert_same(sums.compute(), np.cumsum(values, 0))


@pytest.mark.parametrize("chunks", [(100, 2), (2, 100), (10, 10), (1, 50)])
def test_a_flat_scan_has_about_as_many_chunks(chunks):
    array = da.ones((100, 1000), chunks=chunks)
    assert array.npartitions <= mg.cumsum(array).npartitions <= 2 * array.npartitions


@pytest.mark.parametrize("axis", [None, 0])
def test_each_chunk_is_read_once(axis):
    source = Counted(VALUES)
    mg.cumsum(source.chunked((5, 4)), axis).compute()
    assert source.reads == 6


def test_no_scan_waits_for_another():
    sums = mg.cumsum(da.ones(300, chunks=1))
    graph, depths = dict(sums.dask), {}
    for key in toposort(graph):
        needed = get_dependencies(graph, key)
        assert all(each[0] != sums.name for each in needed)
        depths[key] = 1 + max(map(depths.get, needed), default=0)
    assert len(graph) <= 4 * 300
    assert max(depths.values()) <= 3 + 300 // 8


def test_very_many_small_chunks_share_their_carries():
    """Dask's ordering takes time and memory with the square of their number."""
    sums = mg.cumsum(da.ones(4000, chunks=2))
    assert sums.chunks == ((2,) * 2000,)
    assert sum(key[0].startswith("mgreduce-carry") for key in sums.dask) <= 512 // 8
    assert_same(sums[-9:].compute(), np.arange(3992.0, 4001))


def test_few_chunks_are_held_at_a_time():
    held = []

    def count(key, result, graph, state, worker):
        held.append(sum(getattr(each, "size", 0) == 50 for each in state["cache"].values()))

    with Callback(posttask=count):
        assert mg.cumsum(da.ones(50 * 500, chunks=50)).max().compute() == 50 * 500
    assert max(held) <= 10


def test_names():
    def names():
        array = lazily(VALUES, 4)
        scans = [mg.cumsum, mg.nancumsum, mg.cummin, mg.cummax]
        lazies = [scan(array, axis) for scan in scans for axis in (None, 0, 1)]
        return [each.name for each in (*lazies, mg.cumsum(array, 0, "f4"))]

    assert names() == names()
    assert len(set(names())) == 13


def test_chunks_that_are_not_as_declared():
    array = lazily(VALUES, 6)
    with pytest.raises(RuntimeError, match="sizes that it declares"):
        mg.cumsum(array.map_blocks(lambda chunk: chunk[1:]), 0).compute()
    with pytest.raises(TypeError, match="declares"):
        mg.cumsum(lazily(VALUES, 4).map_blocks(np.copy, dtype="f4")).compute()


def test_on_a_cluster():
    with dask.config.set(scheduler=None), mg.cluster(2, device="cpu"):
        array = lazily(VALUES, (2, 4))
        assert_same(mg.submit(mg.cumsum, array.persist(), 0).result(), exact_scan("sum", VALUES, 0))
        assert_same(mg.cumsum(array).compute(), exact_scan("sum", VALUES))
        assert_same(mg.submit(mg.cummax, VALUES).result(), exact_scan("max", VALUES))


def test_query_planning():
    script = """
import dask.array as da
import mgreduce as mg
from tests.oracle import assert_same
from tests.samples import sample
from tests.scans.oracle import exact_scan

values = sample("f8", (12, 6), "wide")
array = da.from_array(values, (5, 4)) * 1
assert hasattr(array, "expr")
for axis in (None, 0, 1):
    sums = mg.cumsum(array, axis)
    assert sums.name == mg.cumsum(array, axis).name
    assert_same(sums[3:].compute(), exact_scan("sum", values, axis)[3:])
assert_same((mg.cumsum(array, 0) - array).compute(), exact_scan("sum", values, 0) - values)
"""
    in_another_process(script, DASK_ARRAY__QUERY_PLANNING="True")
