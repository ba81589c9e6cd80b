"""No chunking and no fan-in changes a bit of a result."""

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import on_gpu, to_host
from tests.conformance.cases import ARGUMENTS, Cases
from tests.conformance.compare import EMPTINESS, outcome
from tests.core.checks import check
from tests.lazy.support import chunking, fan_in, lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same, exact
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def computed(function, *arguments, **options):
    """Also checks that the graph declares what it gives."""
    with no_computing():
        lazy = function(*arguments, **options)
    (found,) = dask.compute(lazy)
    pairs = (
        zip(lazy.values(), found.values(), strict=True) if type(lazy) is dict else [(lazy, found)]
    )
    for declared, values in pairs:
        assert declared.dtype == values.dtype or values is np.ma.masked
        sizes = zip(declared.shape, values.shape, strict=True)
        assert all(size == real or np.isnan(size) for size, real in sizes)
    return found


def in_chunks(cases, *, unknown=False):
    """A back end for `check`."""

    def run(function, array, axis, **options):
        lazy = lazily(array, chunking(cases, array.shape))
        if unknown:
            lazy = with_unknown_sizes(lazy, [at for at in range(lazy.ndim) if cases.chance(0.7)])
        return computed(function, lazy, axis, split_every=fan_in(cases, lazy.ndim), **options)

    return run


def small_shape(cases):
    return tuple(cases.pick([1, 2, 5, 7]) for _ in range(cases.pick([0, 1, 1, 2, 2, 2, 3])))


@pytest.mark.parametrize("unknown", [False, True], ids=["known", "unknown"])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i8", "c8", "M8[ns]"])
def test_every_statistic_in_any_chunks(dtype, unknown):
    cases = Cases(f"{dtype} {unknown}")
    for _ in range(14):
        array = cases.values(dtype, small_shape(cases))
        options = {"skipna": cases.chance(0.5), "keepdims": cases.chance(0.3)}
        check(in_chunks(cases, unknown=unknown), array, cases.axis(array.ndim), **options)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_each_function_does_what_it_does_on_the_whole_array(name):
    cases, allowed = Cases(name), ("keepdims", "where", "dtype", "initial", "ddof")
    for dtype in ["f4", "f8", "i2", "?", "c16", "m8[s]"] * 2:
        _, array, axis, options = case = cases.call(name, np.dtype(dtype), allowed)
        if isinstance(axis, list):  # which dask.array takes, and NumPy does not
            continue
        whole = outcome(getattr(mg, name), array, axis, **options)
        chunked = outcome(in_chunks(cases), getattr(mg, name), array, axis, **options)
        assert type(chunked.error) is type(whole.error), f"{chunked.error!r} for {case}"
        if whole.error is None:
            assert_same(chunked.result, whole.result, repr(case))
            assert chunked.warnings & EMPTINESS == whole.warnings & EMPTINESS, case


@pytest.mark.parametrize("kind", ["numpy", "dask"])
@pytest.mark.parametrize("empties", [False, True])
def test_where_broadcast_and_in_other_chunks(kind, empties):
    cases = Cases(kind)
    for _ in range(40):
        array = cases.values("f4", small_shape(cases))
        mask, axis = cases.mask(array.shape), cases.axis(array.ndim)
        where = mask if kind == "numpy" else lazily(mask, chunking(cases, mask.shape, empties))
        lazy = lazily(array, chunking(cases, array.shape, empties))
        note = f"{lazy.chunks} {getattr(where, 'chunks', where.shape)} {axis}"
        found = outcome(computed, mg.nansum, lazy, axis, where=where)
        assert found.error is None, note
        assert_same(found.result, exact("nansum", array, axis, where=mask), note)


def test_a_selection_of_unknown_size():
    array = da.from_array(np.array([-1, -2, -3, -4, 5, 7, 2, 7]), 2)
    chosen = array[array > 0]
    assert computed(mg.argmax, chosen) == 1
    assert computed(mg.mean, chosen, where=chosen < 7) == 3.5
    assert computed(mg.sum, chosen, where=np.array([True])) == 21
    assert computed(mg.count, chosen, where=False) == 0
    nothing = array[array > 9]
    assert computed(mg.sum, nothing) == 0
    assert computed(mg.max, nothing, initial=3) == 3
    for function in (mg.max, mg.argmax, mg.nanargmin):
        for each in (nothing, nothing.astype(float)):
            with pytest.raises(ValueError, match="too few elements"):
                function(each).compute()


def test_where_beside_rows_of_unknown_number():
    values = sample("f8", (9, 4), "wide")
    array, columns = da.from_array(values, (2, 3)), np.array([True, False, True, True])
    rows = array[array[:, 0] > 0]
    for axis in (None, 0, 1):
        right = exact("sum", values[values[:, 0] > 0], axis, where=columns)
        for where in (columns, da.from_array(columns, 2)):
            assert_same(computed(mg.sum, rows, axis, where=where), right)


def test_where_that_cannot_be_matched_to_unknown_chunks():
    array = da.arange(8, chunks=2)
    chosen, mask = array[array > 1], np.ones(6, bool)
    for where in (mask, da.from_array(mask, 2), da.from_array(np.ones(8, bool), 2)):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            mg.sum(chosen, where=where)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        mg.sum(array, where=chosen > 2)


def test_where_whose_unknown_chunks_have_other_sizes():
    array = da.arange(8, chunks=4)
    with pytest.raises(ValueError, match=r"chunk of shape \(2,\) where the array.s has \(3,\)"):
        mg.sum(array[array % 4 > 0], where=array[array % 4 > 1] > 0).compute()


@pytest.mark.parametrize("split_every", [2, 3, None])
def test_empty_and_missing_chunks_deep_in_the_tree(split_every):
    values = np.full(40, np.nan)
    values[[17, 33]] = 1e300, -3e300
    array = lazily(values, ((0, 0, *[1, 0, 3] * 10, 0),))

    def run(function, _, axis, **options):
        return computed(function, array, axis, split_every=split_every, **options)

    check(run, values, skipna=True)
    check(run, values, skipna=False)


def test_masked_chunks():
    cases = Cases("masked")
    for name in ["sum", "mean", "std", "min", "argmax", "all", "count"] * 5:
        shape = small_shape(cases) or (3,)
        array = np.ma.MaskedArray(
            cases.values(cases.pick(["f4", "i2"]), shape), cases.booleans(shape)
        )
        axis = cases.axis(array.ndim, several=name != "argmax")
        options = {"keepdims": cases.chance(0.3)}
        whole = getattr(mg, name)(array, axis, **options)
        chunked = in_chunks(cases)(getattr(mg, name), array, axis, **options)
        assert np.ma.isMaskedArray(chunked) == np.ma.isMaskedArray(whole)
        assert_same(np.ma.getmaskarray(chunked), np.ma.getmaskarray(whole))
        assert_same(np.ma.filled(chunked, 0), np.ma.filled(whole, 0))


def test_a_masked_result_can_be_reduced_again():
    nothing = mg.max(da.ma.masked_less(da.arange(4, chunks=2, dtype="i2"), 9))
    assert computed(mg.count, nothing) == 0
    for function in (mg.sum, mg.max):
        assert function(nothing).compute() is np.ma.masked


def test_masked_and_plain_chunks_together():
    masked = da.ma.masked_less(da.arange(4, chunks=2), 3)
    for array in (da.concatenate([masked, da.arange(2)]), da.concatenate([da.arange(2), masked])):
        assert computed(mg.sum, array) == 4
        assert computed(mg.count, array) == 3


def test_chunks_on_a_gpu(cuda):
    cases = Cases("gpu")
    for _ in range(12):
        array = cases.values("f4", small_shape(cases) or (6,))
        axis, mask = cases.axis(array.ndim), cases.mask(array.shape)
        meta = cuda.put(np.empty((0,) * array.ndim, "f4"))
        lazy = lazily(array, chunking(cases, array.shape)).map_blocks(cuda.put, meta=meta)
        where = cases.pick([mask, cuda.put(mask), da.from_array(mask, 2)])
        result = mg.nansum(lazy, axis, where=where, split_every=2)
        assert on_gpu(result._meta) or (cuda.name, result.ndim) == ("emulator", 0)
        blocks = dask.get(result.dask, list(dask.core.flatten(result.__dask_keys__())))
        assert all(on_gpu(block) for block in blocks)
        assert_same(to_host(result.compute()), exact("nansum", array, axis, where=mask))


def test_host_chunks_sent_to_a_gpu_come_back(cuda):
    array = sample("f4", (9, 5), "wide")
    for axis in (None, 0):
        result = computed(mg.nansum, da.from_array(array, (4, 3)), axis, device="cuda")
        assert isinstance(result, np.ndarray | np.generic)
        assert_same(result, exact("sum", array, axis))


def test_gpu_chunks_are_reduced_there_unless_told_otherwise(emulator):
    array = sample("f4", 50, "wide")
    lazy = da.from_array(array, 20).map_blocks(emulator.upload, meta=emulator.empty((0,), "f4"))
    for device in ("cpu", None):
        assert not emulator.log
        assert_same(to_host(mg.nansum(lazy, device=device).compute()), exact("sum", array))
    assert emulator.log
