"""The plan for persisted arrays: the same bits, in a few tasks, moving no chunk."""

import gc
import sys
import uuid
from fractions import Fraction

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from dask.base import unpack_collections

import mgreduce as mg
from mgreduce.execute import placement, plan, regions
from tests.cluster.processes import run
from tests.cluster.samples import SUM, VALUES, batches, holdings, lazy, spread, tasks, true_sum
from tests.oracle import assert_same

CUBE = VALUES.reshape(10, 20, 30)
RAGGED = ((3, 0, 6, 1), (7, 13), (1, 14, 15))


def persisted(client, values, chunks):
    return spread(client, lambda: da.from_array(values, chunks=chunks, name=False, asarray=False))


def assert_equals_reference(function, x, values, **options):
    result = function(x, **options)
    assert batches(result)
    reference = function(da.from_array(values, chunks=x.chunks, asarray=False), **options)
    assert not batches(reference)
    assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
    found, expected = result.compute(), reference.compute(scheduler="sync")
    assert_same(np.ma.filled(found, 0), np.ma.filled(expected, 0))
    assert_same(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    return found


@pytest.fixture(scope="module")
def cube(client):
    return persisted(client, CUBE, RAGGED)


def test_one_task_for_each_worker(client):
    x = spread(client, lambda: lazy(300))
    total = mg.sum(x)
    assert len(batches(total)) == 2
    assert len(tasks(total)) == 3
    assert_same(total.compute(), SUM)


@pytest.mark.parametrize("axis", [None, 0, 2, (0, 2), (1, 2)])
def test_sums_over_any_axes_are_exact(cube, axis):
    found = assert_equals_reference(mg.sum, cube, CUBE, axis=axis, keepdims=axis == 2)
    axes = np.lib.array_utils.normalize_axis_tuple(range(3) if axis is None else axis, 3)
    rows = np.moveaxis(CUBE, axes, range(-len(axes), 0)).reshape(np.size(found), -1)
    assert_same(np.ravel(found), [true_sum(row) for row in rows])


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("stat", ["mean", "std", "min", "argmax", "count_nonzero"])
def test_other_statistics(cube, stat, axis):
    assert_equals_reference(getattr(mg, stat), cube, CUBE, axis=axis)


def test_describe_shares_its_batches(cube):
    summary = mg.describe(cube)
    assert len({task.key for result in summary.values() for task in batches(result)}) == 2
    (found,) = dask.compute(summary)
    for stat, expected in mg.describe(CUBE).items():
        assert_same(found[stat], expected)


def test_ties_go_to_the_first_index_in_c_order(client):
    values = np.zeros((6, 8))
    values[[1, 2, 5], [6, 0, 1]] = 7
    assert assert_equals_reference(mg.argmax, persisted(client, values, 2), values) == 14


def test_missing_values(client):
    values = np.where(CUBE > 1, np.nan, CUBE)
    found = assert_equals_reference(mg.nansum, persisted(client, values, RAGGED), values)
    assert_same(found, true_sum(CUBE[CUBE <= 1]))
    masked = np.ma.masked_greater(CUBE, 1e-3)
    masked[:, 0] = np.ma.masked
    assert_equals_reference(mg.mean, persisted(client, masked, RAGGED), masked, axis=0)


def test_large_and_small_chunks_together(client):
    values = np.tile(VALUES, 40)
    x = persisted(client, values, ((100_000, 5, 5, 90_000, *[10] * 9, 49_900),))
    exact = 40 * sum(map(Fraction, VALUES.tolist()))
    assert_same(assert_equals_reference(mg.sum, x, values), float(exact))


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x * 2,
        lambda x: x[:3],
        lambda x: x[::-1, 2:],
        lambda x: x.astype("f4"),
        lambda x: x.T,
        lambda x: x[x > 0],
        lambda x: np.concatenate([x, x]),
    ],
)
def test_derived_arrays_give_their_own_answer(cube, derive):
    assert_same(mg.sum(derive(cube), dtype="f8").compute(), true_sum(derive(CUBE)))


def test_an_array_assigned_to_gives_its_own_answer(client):
    x = spread(client)
    x[0] = 2.0**80
    assert_same(mg.sum(x).compute(), true_sum([2.0**80, *VALUES[1:]]))


def test_chunks_of_unknown_size(client):
    positive = spread(client, lambda: (x := lazy())[x > 0])
    assert len(batches(mg.sum(positive))) == 2
    assert_same(mg.sum(positive).compute(), true_sum(VALUES[VALUES > 0]))
    assert mg.argmin(positive).compute() == VALUES[VALUES > 0].argmin()


MAPS = VALUES[:5120].reshape(256, 4, 5)
AREA, MONTHS = np.abs(VALUES[:20]).reshape(4, 5), np.arange(256) // 3 % 12
POSITIVES = mg.Reduction(identity=0, map=lambda x: int(x > 0), combine=lambda a, b: a + b)
CALLS = {
    "expression": lambda x: mg.sum(abs(x * x - 1).astype("f4")),
    "where": lambda x: mg.sum(x, where=x > 0),
    "host where": lambda x: mg.nanmean(x, 0, where=MAPS > -1e9),
    "slice": lambda x: mg.sum(x[3:-9:2, ::-1, 1]),
    "picked": lambda x: mg.sum(x[:, [0, 2]]),
    "its own values": lambda x: mg.average(x, weights=MAPS),
    "anomaly": lambda x: mg.std(x - mg.mean(x, 0), 0),
    "dot": lambda x: mg.dot(x[:, 0, 0], x[:, 1, 1]),
    "series": lambda x: mg.average(x, (1, 2), weights=AREA),
    "positions": lambda x: mg.describe(x, 1, stats=("argmax", "sum"), keepdims=True),
    "groups": lambda x: mg.groupby(x, MONTHS, "mean", axis=0, weights=x * x)[0],
    "lazy labels": lambda x: mg.groupby(x, x[:, 0, 0] > 0, "max", axis=0, groups=[True])[0],
    "histogram": lambda x: mg.histogram(x, 7, (-1, 1), weights=x),
    "range": lambda x: mg.histogram(x + 1),
    "median": lambda x: mg.median(-x),
    "row medians": lambda x: mg.quantile(x, [0.1, 0.5], 2),
    "column medians": lambda x: mg.median(x, 0),
    "scan": lambda x: mg.cumsum(x * 3, 0),
    "flat scan": lambda x: mg.cummax(x),
    "product": lambda x: mg.prod(np.sign(x).astype(int), 0),
    "custom": lambda x: POSITIVES(x, 0),
}


@pytest.fixture(scope="module")
def maps(client):
    return persisted(client, MAPS, (1, 4, 5))


@pytest.mark.parametrize("name", CALLS)
def test_every_family_takes_few_tasks(maps, name):
    results, expected = (unpack_collections(CALLS[name](maps))[0], CALLS[name](MAPS))
    expected = expected.values() if isinstance(expected, dict) else expected
    assert len({key for result in results for key in tasks(result)}) <= 32
    for result in results:
        result.dask.validate()
    expected = [expected] if len(results) == 1 else expected
    for found, right in zip(dask.compute(*results), expected, strict=True):
        assert_same(found, right)


def test_a_products_last_bit_does_not_depend_on_where_the_chunks_lie(cube):
    assert not batches(mg.prod(cube))


def test_chunks_that_a_users_function_makes_are_not_gathered(client, tmp_path):
    def noted(chunk):
        (tmp_path / uuid.uuid4().hex).touch()
        return chunk

    x = persisted(client, MAPS, (4, 4, 5))
    both = x.map_blocks(noted, meta=x._meta) + x
    dask.compute(mg.sum(both, 1)[:4], mg.cumsum(both, 0)[:4])
    assert len(list(tmp_path.iterdir())) == 1
    distributed.wait(climatology := da.ones((4, 5)).persist())
    assert not batches(mg.sum(da.random.random(MAPS.shape, (1, 4, 5)) - climatology))


def test_other_layouts_have_other_names(client, monkeypatch):
    x = persisted(client, MAPS, (128, 4, 5))
    joined = mg.sum(x, 1)
    monkeypatch.setattr(regions, "CHEAP_TO_MOVE", 0)
    apart = mg.sum(x, 1)
    assert (joined.npartitions, apart.npartitions) == (1, 2)
    assert joined.name != apart.name


def test_a_batch_gathers_the_outputs_of_the_chunks_that_its_worker_holds(client):
    x = client.persist(da.from_array(MAPS, (8, 4, 5)) + 0, workers=[min(client.nthreads())])
    distributed.wait(x := da.ma.masked_invalid(x))
    with dask.config.set({"array.chunk-size": 5 * 256 * 8}):
        medians = mg.median(x, 0)
    assert len(tasks(medians)) == 1
    assert_same(medians.compute().data, mg.median(MAPS, 0))


def test_a_users_function_runs_once_for_each_chunk(client, tmp_path):
    def noted(chunk):
        (tmp_path / uuid.uuid4().hex).touch()
        return chunk

    x = spread(client).map_blocks(noted, meta=VALUES[:0])
    found = dask.compute(mg.sum(x * 2), mg.max(x, where=x > 0, initial=0), mg.cumsum(x), x.min())
    assert_same(found[0], 2 * SUM)
    assert len(list(tmp_path.iterdir())) == x.npartitions


def test_steps_with_annotations_or_a_users_function_inside_are_left_to_dask(client):
    x = spread(client)
    with dask.annotate(retries=2):
        annotated = x + 0
    wrapped = da.core.elemwise(lambda chunk: chunk, x, dtype=float)
    for derived in (annotated, wrapped):
        assert not batches(mg.sum(derived))
        assert_same(mg.sum(derived).compute(), SUM)


def test_a_small_persisted_operand_does_not_draw_lazy_chunks_to_its_worker(client):
    distributed.wait(factor := da.ones(1).persist())
    assert not batches(mg.sum(lazy() * factor))


def test_chunks_that_are_still_being_made(client, gate):
    total = mg.sum(gate.hold(lazy()).persist())
    gate.open()
    assert_same(total.compute(), SUM)


def test_the_result_keeps_its_input_alive(client):
    total = mg.sum(spread(client))
    gc.collect()
    client.submit(int, pure=False).result()  # Any release has reached the scheduler by now.
    assert_same((total * 2).compute(), 2 * SUM)


def test_no_chunk_moves_even_if_one_worker_has_them_all(client):
    worker = min(client.nthreads())
    values = np.tile(CUBE.reshape(10, 600), (1, 2))
    x = client.persist(da.from_array(values, chunks=(5, 8)) + 0, workers=[worker])
    distributed.wait(x)
    client.run(lambda dask_worker: dask_worker.transfer_outgoing_log.clear())
    steal = lambda dask_scheduler: dask_scheduler.extensions["stealing"].balance()  # noqa: E731
    future = client.compute(mg.std(x, axis=0))
    while not future.done():
        client.run_on_scheduler(steal)
    assert_same(future.result(), mg.std(values, axis=0))
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    sent = {key for log in logs.values() for transfer in log for key in transfer["keys"]}
    assert not sent & holdings(client, x)[worker]


@pytest.mark.parametrize(("axis", "split_every"), [(None, None), (None, 2), (0, 3)])
def test_batches_are_capped_and_merged_by_a_tree(client, monkeypatch, axis, split_every):
    values = VALUES.reshape(600, 10)
    x = persisted(client, values, (10, 10))
    budget = placement._Budget((2000, 2000), 0, None)
    monkeypatch.setitem(placement._budgets, client, dict.fromkeys(client.nthreads(), budget))
    monkeypatch.setattr(plan, "SMALL_STATE_BYTES", 200)
    options = {"axis": axis, "split_every": split_every}
    assert max(len(task.dependencies) for task in batches(mg.sum(x, **options))) == 2
    assert_equals_reference(mg.sum, x, values, **options)
    assert_equals_reference(mg.argmin, x, values, **options)


@pytest.mark.parametrize("function", [mg.sum, mg.argmax])
def test_chunks_of_the_wrong_size_are_an_error(client, function):
    x = spread(client, lambda: lazy().map_blocks(lambda chunk: chunk[1:], meta=VALUES[:0]))
    with pytest.raises(RuntimeError, match="declares"):
        function(x).compute()


def test_a_task_refuses_another_version(client, cube, monkeypatch):
    """As on a worker that joins after the client has checked the others."""
    mg.sum(cube)
    monkeypatch.setattr(mg, "__version__", "0.0.1")
    for x in (cube, lazy(), lazy(1)):
        total = mg.max(x)
        with pytest.raises(RuntimeError, match=r"the client has 0\.0\.1"):
            total.compute()


def test_with_query_planning(client):
    program = (
        "import sys, distributed, mgreduce as mg, dask.array as da\n"
        "from tests.cluster.samples import VALUES, tasks\n"
        "with distributed.Client(sys.argv[1], security=mg.credentials(sys.argv[1])):\n"
        "    distributed.wait(x := (da.from_array(VALUES, chunks=100) + 0).persist())\n"
        "    print(len(tasks(mg.sum(x * 2))) < 10, mg.sum(x).compute(), end=' ')\n"
        "    print(mg.submit(mg.sum, x * 2).result())"
    )
    address = client.scheduler.address
    result = run(sys.executable, "-c", program, address, DASK_ARRAY__QUERY_PLANNING="True")
    assert result.stdout.split() == ["True", str(SUM), str(2 * SUM)], result.stderr
