"""Everything that is not a plain array: masked arrays, lists, scalars and other containers."""

import array as stdlib_array
import tracemalloc

import dask
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mgreduce as mg
from tests.conformance.cases import ARGUMENTS, LAYOUTS, Cases
from tests.conformance.compare import outcome
from tests.oracle import assert_same, exact
from tests.samples import sample

MASKED_METHODS = ["sum", "prod", "mean", "var", "std", "min", "max", "any", "all"]


def check_masked(run, name, array, axis, **options):
    """Outputs with elements are those of `where=~mask`; the others are masked."""
    keep = ~np.ma.getmaskarray(array) & options.get("where", True)
    shape = {"keepdims": options.get("keepdims", False)}
    counts = exact("count", array.data, axis, where=keep, skipna="nan" in name, **shape)
    empty = counts <= options.get("ddof", 0)
    found = outcome(run, getattr(mg, name), array, axis, **options)
    note = f"{name} of {array!r} over {axis} with {options}"
    assert found.error is None, note
    assert not any("slice" in message for message in found.warnings), note
    assert_same(np.ma.getmaskarray(found.result), empty, note)
    if not empty.all():
        # The oracle has no answer for an empty output, so lend those all of their elements.
        lent = np.expand_dims(empty, axis) if axis is not None and not shape["keepdims"] else empty
        data = np.where(lent, np.ones_like(array.data), array.data)
        right = exact(name, data, axis, **{**options, "where": keep | lent})
        assert_same(np.asarray(found.result)[~empty], right[~empty], note)
    return found.result


def directly(function, *arguments, **options):
    return function(*arguments, **options)


@pytest.mark.parametrize("name", [*MASKED_METHODS, "argmax", "nansum", "nanstd", "nanmin"])
def test_masked_arrays(name):
    cases = Cases(name)
    for dtype in ["?", "i2", "u1", "f4", ">f8", "c16"] * 10:
        shape = tuple(size or 1 for size in cases.shape())
        layout = LAYOUTS[cases.pick(list(LAYOUTS))]
        mask = cases.pick([np.ma.nomask, cases.booleans(shape), cases.booleans(shape, 0.5)])
        array = np.ma.MaskedArray(layout(cases.values(dtype, shape, name)), mask)
        axis = cases.axis(array.ndim, several=name != "argmax")
        options = {"keepdims": cases.chance(0.3)}
        if name in ("var", "std"):
            options["ddof"] = cases.pick([0, 1])
        if name in ("sum", "mean", "any") and cases.chance(0.3):
            options["where"] = cases.mask(shape)
        result = check_masked(directly, name, array, axis, **options)
        if np.ndim(result):
            assert isinstance(result, np.ma.MaskedArray)
        else:
            assert result is np.ma.masked or isinstance(result, np.generic)


@pytest.mark.parametrize("name", MASKED_METHODS)
def test_masks_are_numpys(name):
    array = np.ma.MaskedArray(np.arange(9.0).reshape(3, 3), [[1, 1, 1], [1, 0, 0], [1, 1, 0]])
    options = {"ddof": 1} if name in ("var", "std") else {}
    for axis in (None, 0, 1):
        ours, theirs = (getattr(each, name)(array, axis, **options) for each in (mg, np.ma))
        assert_same(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))
    assert getattr(mg, name)(array[0]) is np.ma.masked


def test_masked_arrays_on_each_back_end(backend):
    mask = np.random.default_rng(0).random((9, 7)) < 0.4
    mask[:, 2] = True
    array = np.ma.MaskedArray(sample("f8", mask.shape, "wide"), mask)
    for axis in (None, 0, 1):
        check_masked(backend, "std", array, axis, ddof=1)


def test_counts_are_never_masked():
    array = np.ma.MaskedArray([[1.0, np.nan], [0.0, 2.0]], [[1, 0], [1, 0]])
    for result, right in [(mg.count(array, 0), [0, 1]), (mg.count_nonzero(array, 0), [0, 2])]:
        assert type(result) is np.ndarray
        assert result.tolist() == right


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ARGUMENTS)
def test_lists_and_scalars(name):
    scalars = [3, True, 2.5, 1 + 2j, 2**63, np.float32(0.1), np.uint8(7)]
    sequences = [[1, 2.5], [[1, 2], [3, 4]], (True, False), range(1, 5), [np.ones(2), np.ones(2)]]
    buffers = [stdlib_array.array("h", [1, 2]), memoryview(b"ab"), bytearray(b"ab")]
    for value in scalars + sequences + buffers:
        result = getattr(mg, name)(value)
        assert isinstance(result, np.generic), value
        assert_same(result, exact(name, value), repr(value))


def test_an_empty_list_holds_floats():
    assert_same(mg.sum([]), np.float64(0))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_containers_give_plain_arrays():
    values = sample("f8", (3, 4), "wide")
    for container in (np.matrix, pd.DataFrame, xr.DataArray, xr.Variable(("y", "x"), values).copy):
        result = mg.sum(container(data=values), 0)
        assert type(result) is np.ndarray
        assert_same(result, exact("sum", values, 0))
    assert_same(mg.mean(pd.Series(values[0])), exact("mean", values[0]))


def test_attributes_by_name_do_not_make_a_container():
    assert mg.sum(pd.DataFrame({"dims": [1, 2], "data": [3, 4]})) == 10
    with pytest.raises(TypeError):
        mg.sum(dask.delayed(np.ones)(2))


def test_a_field_of_a_record_array():
    records = np.zeros(5, [("tag", "u1"), ("value", ">f8")])
    records["value"] = [1e17, 3, -1e17, 5, 0]
    assert_same(mg.sum(records["value"]), np.float64(8))


@pytest.mark.parametrize("name", ["sum", "nanmean", "std", "min", "nanargmax", "any"])
def test_bfloat16_gives_what_float32_would(name):
    values = sample(ml_dtypes.bfloat16, (4, 5), "wide")
    for axis in (None, 0):
        assert_same(getattr(mg, name)(values, axis), exact(name, values.astype("f4"), axis))


@pytest.mark.parametrize(
    "value",
    [["a"], [b"a"], [None], [2**64], np.zeros(2, "f4,f4"), np.ones(2, "g")],
    ids=["text", "bytes", "None", "huge", "records", "long double"],
)
def test_other_dtypes_are_refused_by_name(value):
    if np.asarray(value).dtype == np.float64:
        pytest.skip("a long double is a double here")
    with pytest.raises(TypeError, match=r"cannot reduce dtype .*; convert it to"):
        mg.max(value)


@pytest.mark.parametrize("layout", [*LAYOUTS, "masked"])
def test_no_layout_is_copied_whole(layout, monkeypatch):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 1)  # each thread has its scratch
    array = np.ones((64, 128, 256))
    array = np.ma.MaskedArray(array, False) if layout == "masked" else LAYOUTS[layout](array)
    mg.nanmean(array[:, :2], (0, 2))  # compiling allocates too
    tracemalloc.start()
    try:
        result = mg.nanmean(array, (0, 2))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(result, np.ones(128))
    assert peak < array.nbytes / 3
