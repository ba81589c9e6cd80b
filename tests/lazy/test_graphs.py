"""What the graphs are like: lazy, composable, named by their meaning, and frugal."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.options import STATS
from tests.conformance.cases import ARGUMENTS
from tests.lazy.support import Counted, no_computing
from tests.oracle import assert_same, exact
from tests.samples import sample

VALUES = sample("f8", (12, 6), "wide")
ARRAY = da.from_array(VALUES, (5, 4))


def in_another_process(script, **environment):
    how = {"cwd": Path(__file__).parents[2], "env": os.environ | environment}
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **how)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("name", [*ARGUMENTS, "count"])
def test_building_a_graph_reads_nothing(name):
    source = Counted(VALUES)
    with no_computing():
        result = getattr(mg, name)(source.chunked((5, 4)), 0)
    assert source.reads == 0
    assert result.chunks == ((4, 2),)
    assert type(result._meta) is np.ndarray


def test_building_a_graph_needs_no_gpu():
    assert isinstance(mg.sum(ARRAY, device="cuda"), da.Array)


@pytest.mark.parametrize("axis", [None, 0, 1, ()])
def test_describe_reads_each_chunk_once(axis):
    source = Counted(VALUES)
    array = source.chunked((5, 6))
    for reads, where in [(3, True), (6, array > -np.inf)]:
        with np.errstate(over="ignore"):
            (found,) = dask.compute(mg.describe(array, axis, stats=STATS, where=where))
        assert source.reads == reads
        assert_same(found["std"], exact("std", VALUES, axis))


def test_every_graph_is_valid():
    array, labels = ARRAY + 1, np.arange(12) % 3
    for result in (
        mg.sum(array, where=array > 0),
        *mg.describe(array, 0).values(),
        mg.median(abs(array - mg.median(array))),
        mg.median(array, 0),
        mg.cumsum(array),
        mg.cumsum(array, 1),
        *mg.histogram(array, weights=array),
        *mg.histogram(array, [0, 1]),
        mg.groupby(array, labels, "std", axis=0, weights=labels)[0],
    ):
        result.dask.validate()


def test_results_compose():
    anomaly = ARRAY - mg.mean(ARRAY, 0)
    right = VALUES - exact("mean", VALUES, 0)
    assert_same(anomaly.compute(), right)
    assert_same(mg.std(mg.max(anomaly, 1)).compute(), exact("std", right.max(1)))
    assert_same((ARRAY / mg.sum(ARRAY)).compute(), VALUES / exact("sum", VALUES))
    assert_same(mg.sum(ARRAY, 1)[3:9:2].compute(), exact("sum", VALUES, 1)[3:9:2])
    assert_same(mg.sum(ARRAY)[None].compute(), exact("sum", VALUES)[None])
    above = mg.count(ARRAY, where=mg.mean(ARRAY, 1, keepdims=True) < ARRAY)
    assert above.compute() == (exact("mean", VALUES, 1, keepdims=True) < VALUES).sum()
    stacked = da.stack([mg.min(ARRAY), mg.max(ARRAY).persist()])
    assert_same(stacked.compute(), [VALUES.min(), VALUES.max()])


def test_a_slice_of_a_result_reads_only_its_chunks():
    source = Counted(VALUES)
    mg.mean(source.chunked((5, 2)), 0)[:2].compute()
    assert source.reads == 3


def test_a_list_of_axes_as_in_dask():
    assert_same(mg.sum(ARRAY, [0, 1]).compute(), exact("sum", VALUES))


def test_a_lazy_out():
    out = da.zeros(6, dtype="f4")
    assert mg.sum(ARRAY, 0, out=out) is out
    assert_same(out.compute(), exact("sum", VALUES, 0, dtype="f4"))
    with pytest.raises(TypeError, match="out must be a Dask array"):
        mg.sum(ARRAY, 0, out=np.zeros(6))
    with pytest.raises(ValueError, match="shape"):
        mg.sum(ARRAY, 1, out=out)


def test_a_lazy_where_for_an_array_in_memory():
    assert_same(mg.sum(VALUES, where=ARRAY > 0), exact("sum", VALUES, where=VALUES > 0))


def variations():
    ticks = da.from_array(np.arange(4).astype("m8[s]"), 2)
    return [
        *(getattr(mg, name)(ARRAY) for name in [*ARGUMENTS, "count"]),
        *(mg.sum(ARRAY, axis) for axis in (0, 1, ())),
        *(mg.sum(ARRAY, initial=value) for value in (0.1, 0.1 + 2**-56)),
        *(mg.max(ARRAY, initial=value) for value in (0.0, -0.0)),
        *(mg.sum(ARRAY, where=where) for where in (VALUES > 0, VALUES < 0, ARRAY > 1, False)),
        *(mg.nansum(ARRAY, min_count=least) for least in (1, 100)),
        *(mg.var(ARRAY, ddof=ddof) for ddof in (1, 1 + 2**-52)),
        *(mg.max(ticks, initial=np.timedelta64(count, "s")) for count in (5, 6)),
        *mg.describe(ARRAY).values(),
        mg.sum(ARRAY, keepdims=True),
        mg.sum(ARRAY, dtype="f4"),
        mg.sum(ARRAY, split_every=2),
        mg.sum(ARRAY, device="cpu"),
        mg.sum(ARRAY, strategy="atomic"),
        mg.sum(ARRAY + 1),
    ]


def all_keys():
    return sorted(str(key) for result in variations() for key in result.dask)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_different_calls_have_different_names():
    results = variations()
    assert len({result.name for result in results}) == len(results)
    for together, result in zip(dask.compute(*results), results, strict=True):
        assert_same(together, result.compute())


def test_equal_calls_have_equal_names():
    before = all_keys()
    mg.std(VALUES)  # fills caches, which must not show in a name
    with np.printoptions(precision=2, legacy="1.25"):
        assert all_keys() == before
    assert mg.sum(ARRAY, -1).name == mg.sum(ARRAY, (1,)).name
    assert mg.var(ARRAY, ddof=1).name == mg.var(ARRAY, correction=1.0).name


def test_names_are_the_same_in_another_process():
    script = "from tests.lazy.test_graphs import all_keys; print(*all_keys(), sep='\\n')"
    assert in_another_process(script, PYTHONHASHSEED="7").splitlines() == all_keys()


def test_split_every_bounds_the_inputs_of_a_task():
    def widest(**options):
        graph = mg.sum(da.ones(64, chunks=1), **options).dask
        return max(len(inputs) for inputs in graph.get_all_dependencies().values())

    assert widest(split_every=3) == widest(split_every={-1: 3}) == 3
    with dask.config.set(split_every=5):
        assert widest() == 5
    with dask.config.set(split_every=None):
        assert widest() == 16


@pytest.mark.parametrize("split_every", [1, 0, -2, {0: 1}, {2: 2}, 2.5, "2"])
def test_a_bad_split_every_is_refused(split_every):
    with pytest.raises((TypeError, ValueError), match="split_every"):
        mg.sum(ARRAY, split_every=split_every)


def test_a_configured_split_every_is_checked_too():
    with dask.config.set(split_every={0: 1}), pytest.raises(ValueError, match="split_every"):
        mg.sum(ARRAY)


def peak_bytes(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_memory_mapped_file_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 1)  # each thread has its scratch
    np.save(tmp_path / "ones.npy", np.ones((2048, 1024), "f4"))
    mapped = np.load(tmp_path / "ones.npy", mmap_mode="r")
    mg.sum(mapped[:2], where=da.ones(1024, dtype=bool))  # compiling allocates too
    mg.sum(mapped)
    total, peak = peak_bytes(lambda: mg.sum(mapped, where=da.ones(1024, dtype=bool)))
    assert total == mapped.size
    assert peak < mapped.nbytes / 2


@pytest.mark.parametrize("kind", ["mapped", "broadcast"])
def test_a_large_where_is_not_copied_into_the_graph(tmp_path, kind):
    array = da.ones((4096, 2048), chunks=1024, dtype="f4")
    where = np.broadcast_to(np.arange(2048) % 2 == 0, array.shape)
    if kind == "mapped":
        np.save(tmp_path / "where.npy", where)
        where = np.load(tmp_path / "where.npy", mmap_mode="r")
    result, peak = peak_bytes(lambda: mg.sum(array, where=where))
    assert peak < where.size / 4
    assert result.compute() == array.size / 2


def test_changing_where_afterwards_does_not_change_the_result():
    where = VALUES > 0
    result, right = mg.count(ARRAY, where=where), where.sum()
    where[:] = False
    assert result.compute() == right


@pytest.mark.parametrize("chunks", [4, 12])
@pytest.mark.parametrize("axis", [None, 0])
def test_chunks_of_other_sizes_than_declared_are_noticed(chunks, axis):
    short = da.from_array(VALUES, (chunks, 6)).map_blocks(lambda chunk: chunk[1:])
    with pytest.raises(RuntimeError, match="do not have the sizes that it declares"):
        mg.mean(short, axis).compute()


@pytest.mark.parametrize("chunks", [4, 12])
def test_chunks_of_another_dtype_than_declared_are_noticed(chunks):
    for declared in ("f4", "i8"):
        wrong = da.from_array(VALUES, (chunks, 6)).map_blocks(np.copy, dtype=declared)
        with pytest.raises(TypeError, match="declares"):
            mg.sum(wrong).compute()
    narrow = VALUES.astype("f4")
    wider = da.from_array(narrow, (chunks, 6)).map_blocks(np.copy, dtype="f8")
    assert_same(mg.sum(wider).compute(), exact("sum", narrow, dtype="f8"))


@pytest.mark.parametrize(("scheduler", "workers"), [("sync", 1), ("threads", 4), ("processes", 1)])
def test_schedulers(scheduler, workers):
    lazy = mg.describe(ARRAY, 0, stats=("sum", "std", "argmax"), split_every=2)
    (found,) = dask.compute(lazy, scheduler=scheduler, num_workers=workers)
    for stat, values in found.items():
        assert_same(values, exact(stat, VALUES, 0))


def test_query_planning():
    script = """
import dask, dask.array as da, numpy as np
import mgreduce as mg
from tests.oracle import assert_same, exact
from tests.samples import sample

values = sample("f8", (12, 6), "wide")
array = da.from_array(values, (5, 4))
assert hasattr(array, "expr")
for axis in (None, 0, 1):
    for keepdims in (False, True):
        lazy = mg.describe(array, axis, stats=("std", "argmax"), keepdims=keepdims, split_every=2)
        for stat, found in dask.compute(lazy)[0].items():
            assert_same(found, exact(stat, values, axis, keepdims=keepdims))
for mask in (values > 0, values[0] > 0):
    for where in (mask, da.from_array(mask, 3)):
        assert_same(mg.sum(array, 0, where=where).compute(), exact("sum", values, 0, where=mask))
assert_same((array - mg.mean(array, 0)).compute(), values - exact("mean", values, 0))
assert_same(mg.sum(array, 1)[3:9].compute(), exact("sum", values, 1)[3:9])
assert_same(mg.sum(array.rechunk((12, 2)), 0).compute(), exact("sum", values, 0))
"""
    in_another_process(script, DASK_ARRAY__QUERY_PLANNING="True")


def test_files_under_query_planning(tmp_path):
    for number in (1, 2):
        np.save(tmp_path / f"{number}.npy", number * np.arange(12.0).reshape(3, 4))
    script = f"""
import mgreduce as mg
first, second = (mg.open({str(tmp_path)!r} + f"/{{n}}.npy", chunks=(2, 2)) for n in (1, 2))
assert mg.max(first, axis=1).compute().tolist() == [3, 7, 11]
assert mg.max(second - first).compute() == 11
"""
    in_another_process(script, DASK_ARRAY__QUERY_PLANNING="True")
