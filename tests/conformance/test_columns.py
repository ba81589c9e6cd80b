"""Columns and frames of pandas, Arrow and Polars keep their gaps and every digit."""

import subprocess
import sys
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import mgreduce as mg
from tests.oracle import assert_same

BIG = 2**60


def polars():
    return pytest.importorskip("polars")


COLUMNS = {
    "nullable": lambda values: pd.Series(pd.array(values)),
    "extension array": pd.array,
    "index": lambda values: pd.Index(pd.array(values)),
    "objects": lambda values: pd.Series(values, dtype=object),
    "categorical": lambda values: pd.Series(pd.array(values)).astype("category"),
    "arrow-backed": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "polars": lambda values: polars().Series(values),
    "xarray": lambda values: xr.DataArray(pd.array(values)),
}
FRAMES = {
    "pandas": lambda columns: pd.DataFrame({k: pd.array(v) for k, v in columns.items()}),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "table": pa.table,
    "batch": pa.record_batch,
    "polars": lambda columns: polars().DataFrame(columns),
}


@pytest.fixture(params=COLUMNS)
def column(request):
    return COLUMNS[request.param]


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def test_data_with_gaps(column):
    a = column([BIG + 1, None, 2])
    assert_same(mg.nansum(a), np.int64(BIG + 3))
    assert_same(mg.nanmax(a), np.int64(BIG + 1))
    assert_same(mg.nancumsum(a), np.array([BIG + 1, BIG + 1, BIG + 3]))
    assert_same(mg.nanquantile(a, 1, method="lower"), np.int64(BIG + 1))
    assert_same(mg.describe(a)["count"], np.intp(2))
    assert mg.histogram(a, [0, BIG + 1, BIG + 2])[0].tolist() == [1, 1]
    assert_same(mg.groupby(a, [0, 1, 2], "nansum")[0], np.array([BIG + 1, 0, 2]))
    assert mg.nanmean(column([True, None, False])) == 0.5


def test_a_missing_float_is_nan(column):
    a = column([0.5, None, 2.0])
    assert np.isnan(mg.sum(a))
    assert mg.nansum(a) == 2.5


def test_labels_weights_and_where_with_gaps(column):
    sums, groups = mg.groupby([1.0, 2, 4], column([BIG + 1, BIG + 2, None]), "sum")
    assert (sums.tolist(), groups.tolist()) == ([1, 2], [BIG + 1, BIG + 2])
    assert mg.groupby([1, 2, 4], column(["b", None, "a"]), "sum")[0].tolist() == [4, 1]
    assert mg.dot([1, 5, -1], column([BIG + 1, None, BIG])) == 1
    means = mg.nanaverage([[1, 5, 4]], 1, column([2, None, 1]))
    assert type(means) is np.ndarray
    assert means.tolist() == [2]
    assert mg.sum([1, 2, 4], where=column([True, None, False])) == 1


def test_a_column_of_only_gaps():
    for a in pd.array([None], "Int64"), pa.array([None], pa.int8()), pa.array([None]):
        assert (mg.nansum(a), mg.count(a)) == (0, 0)
    assert np.isnan(mg.nanmean(pd.array([None], "Int64")))


def test_each_column_is_reduced_in_its_own_dtype(frame):
    a = frame({"n": [BIG + 1, -BIG, None], "x": [0.5, 1.0, 2.0], "b": [True, False, None]})
    assert_same(mg.nansum(a, 0), np.array([1, 3.5, 1]))
    assert type(mg.nanmean(a, 0)) is np.ndarray
    assert_same(mg.nanmean(a, 0), np.array([0.5, 3.5 / 3, 0.5]))
    assert mg.nanmax(a, 0, keepdims=True).tolist() == [[BIG + 1, 2, 1]]
    assert mg.describe(a, 0)["count"].tolist() == [2, 3, 2]
    assert mg.nancumsum(a, 0)[:, 0].tolist() == [BIG + 1, 1, 1]
    assert mg.nanaverage(a, 0, [1, 1, 2], True)[1].tolist() == [2, 4, 2]
    assert mg.nansum(a, 0, where=[True, False, True]).tolist() == [1, 0, 1]
    assert mg.groupby(a, [0, 0, 1], "nansum", axis=0)[0].tolist() == [[1, 1.5, 1], [0, 2, 0]]


def test_across_columns_that_no_dtype_holds(frame):
    a = frame({"n": [BIG + 1, -BIG], "x": [-float(BIG), 0.5]})
    assert mg.sum(a, 1).tolist() == [1, float(Fraction(1, 2) - BIG)]
    assert mg.sum(frame({"n": [BIG + 1, -BIG], "x": [0.5, 0.25]})) == 1.75
    with pytest.raises(TypeError, match="no one dtype holds"):
        mg.cumsum(a, 1)


def test_times_with_a_zone_are_in_utc():
    times = pd.Series(pd.to_datetime(["2024-01-01 01:00", None, "2024-01-01 03:00"]))
    times = times.dt.tz_localize("CET")
    middle = np.datetime64("2024-01-01T01:00")
    for a in times, pa.array(times), polars().from_pandas(times):
        assert mg.nanmean(a) == middle
    both = pd.DataFrame({"t": times, "x": [1, 2, 6]})
    assert mg.nanmean(both, 0).tolist() == [middle, 3]
    with pytest.raises(TypeError, match=r"'t'.* and 'x'"):
        mg.max(both)
    assert mg.groupby([1, 2, 4], times, "sum")[1].tolist() == times.dropna().tolist()


@pytest.mark.parametrize("axis", [None, 0])
def test_a_column_of_text_is_named(frame, axis):
    with pytest.raises(TypeError, match="column 'name'"):
        mg.sum(frame({"x": [1.0], "name": ["a"]}), axis)


def test_ordered_categories_keep_their_order():
    order, labels = ["lo", "unused", "mid", "hi"], ["hi", "lo", None, "mid"]
    ordered = pd.Categorical(labels, order, ordered=True)
    enum = polars().Series(labels, dtype=polars().Enum(order))
    for by in ordered, pd.Series(ordered), pa.array(ordered), enum, pa.chunked_array(enum):
        sums, groups = mg.groupby([1, 2, 4, 8], by, "sum")
        assert (sums.tolist(), groups.tolist()) == ([2, 8, 1], ["lo", "mid", "hi"])


@pytest.mark.parametrize("labelled", [pd.Series, lambda v, i: xr.DataArray(v, {"x": i})])
@pytest.mark.parametrize(
    "call",
    [
        mg.dot,
        lambda a, b: mg.sum([a, b], 0),
        lambda a, b: mg.average(a, weights=b),
        lambda a, b: mg.groupby(a, b, "sum"),
        lambda a, b: mg.groupby([1, 2], a, "sum", weights=b),
        lambda a, b: mg.histogram(a, weights=b),
        lambda a, b: mg.sum(a, where=b > 1),
    ],
)
def test_labels_in_another_order_are_not_paired(call, labelled):
    a = labelled([1, 2], ["p", "q"])
    call(a, a)
    with pytest.raises(ValueError, match="another order"):
        call(a, a[::-1])


def test_frames_and_named_dimensions_are_not_paired_wrongly():
    table = pd.DataFrame({"p": [1, 2], "q": [3.0, 4]})
    assert mg.average(table, 0, table.p).tolist() == [5 / 3, 11 / 3]
    assert mg.average(table, 0, table).tolist() == [5 / 3, 25 / 7]
    for weights in table.p[::-1], table[["q", "p"]]:
        with pytest.raises(ValueError, match="another order"):
            mg.average(table, 0, weights)
    square = xr.DataArray(np.eye(2), dims=("y", "x"))
    with pytest.raises(ValueError, match="dimensions"):
        mg.average(square, weights=square.T)


def test_a_column_of_integers_does_not_truncate_initial():
    frame = pd.DataFrame({"n": [1, 3], "x": [1.0, 2]})
    assert mg.sum(frame, 0, initial=0.5).tolist() == [4.5, 3.5]
    assert mg.min(frame, 0, initial=0.5).tolist() == [0.5, 0.5]


def test_polars_vectors_keep_their_float_type():
    pl = polars()
    total = mg.nansum(pl.Series([[1, None], None, [2, 4]], dtype=pl.Array(pl.Float32, 2)), 0)
    assert (total.dtype, total.tolist()) == (np.float32, [3, 4])


def test_a_lazy_frame_is_never_rounded():
    lazy = dd.from_pandas(pd.DataFrame({"n": [BIG + 1, -BIG], "x": [0.5, 1]}), 1)
    assert mg.sum(lazy.n).compute() == 1
    for value in lazy, lazy.n.astype("Int64"):
        with pytest.raises(TypeError, match="lazy dask"):
            mg.sum(value)


def test_pandas_and_polars_need_no_pyarrow():
    polars()
    source = """
import sys; sys.modules["pyarrow"] = None
import mgreduce as mg
mg.sum([1])
assert "pandas" not in sys.modules
import pandas, polars
assert mg.nansum(pandas.Series([2**60 + 1, None], dtype="Int64")) == 2**60 + 1
assert mg.nansum(polars.DataFrame({"a": [2**60 + 1, None]})) == 2**60 + 1
"""
    subprocess.run([sys.executable, "-c", source], check=True)
