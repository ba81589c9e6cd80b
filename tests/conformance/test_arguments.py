"""Each argument by itself: NumPy's exception for a mistake, and our rules where they differ."""

import warnings

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.options import STATS
from tests.conformance.cases import Cases
from tests.conformance.compare import outcome
from tests.oracle import assert_same, exact
from tests.samples import sample, stats_of

GRID = np.arange(6.0).reshape(2, 3)
TIMES = np.array([1, "NaT", 4], "m8[s]")

MISTAKES = [
    ("sum", GRID, {"axis": 2}, "out of bounds"),
    ("std", GRID, {"axis": (0, -3)}, "out of bounds"),
    ("mean", 1.0, {"axis": 0}, "out of bounds"),
    ("max", GRID, {"axis": (0, -2)}, "duplicate"),
    ("sum", GRID, {"axis": [0]}, "axis must be"),
    ("sum", GRID, {"axis": 0.0}, "axis must be"),
    ("any", GRID, {"axis": True}, "axis must be"),
    ("argmin", GRID, {"axis": (0,)}, "one axis"),
    ("sum", GRID, {"dtype": "nonsense"}, "nonsense"),
    ("sum", GRID, {"dtype": "U3"}, "cannot have dtype"),
    ("nanmean", GRID, {"dtype": int}, "use a float dtype"),
    ("sum", GRID, {"where": np.ones(3, int)}, "booleans"),
    ("sum", GRID, {"where": np.ones(2, bool)}, "broadcast"),
    ("sum", GRID, {"where": np.ones((1, 2, 3), bool)}, "broadcast"),
    ("min", GRID, {"where": GRID > 0}, "initial"),
    ("max", GRID[:0], {}, "zero-size"),
    ("nanmin", GRID[:0, :0], {"axis": 0}, "zero-size"),
    ("argmax", GRID[:0], {"axis": 0}, "zero-size"),
    ("nanargmax", [[np.nan, 1]], {"axis": 0}, "All-NaN"),
    ("var", GRID, {"ddof": 1, "correction": 1}, "only one"),
    ("var", GRID, {"ddof": "1"}, "ddof must be a number"),
    ("sum", GRID, {"initial": [1, 2]}, "single value"),
    ("sum", [1], {"initial": np.nan}, "NaN"),
    ("max", np.ones(1, "u1"), {"initial": -1}, "out of bounds"),
    ("max", np.ones(1, "i1"), {"initial": np.int64(300)}, "out of bounds"),
    ("sum", GRID, {"out": [0]}, "out must be"),
    ("sum", GRID, {"axis": 0, "out": np.zeros(2)}, "out has shape"),
    ("sum", GRID, {"axis": 0, "out": np.broadcast_to(0.0, 3)}, "read-only"),
    ("argmax", GRID, {"out": np.zeros(())}, "cannot hold"),
    ("max", TIMES, {"out": np.zeros(())}, "cannot hold"),
    ("sum", TIMES.astype("M8[s]"), {}, "has no sum"),
    ("prod", TIMES, {}, "has no prod"),
    ("prod", TIMES, {"dtype": bool}, "has no prod"),
    ("std", TIMES, {}, "has no std"),
]


@pytest.mark.parametrize(("name", "array", "options", "message"), MISTAKES)
def test_a_mistake_raises_what_numpy_raises(name, array, options, message):
    theirs = outcome(getattr(np, name), array, **options).error
    homes = ("builtins", "numpy.exceptions")
    public = next(kind for kind in type(theirs).__mro__ if kind.__module__ in homes)
    with pytest.raises(public, match=message):
        getattr(mg, name)(array, **options)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("var", {"ddof": np.nan}, ValueError, "ddof must be finite"),
        ("nansum", {"min_count": 1.5}, TypeError, "min_count must be an integer"),
        ("sum", {"dtype": int}, TypeError, "use a float dtype"),
        ("max", {"out": np.zeros((), int)}, TypeError, "cannot hold"),
        ("sum", {"initial": da.ones(())}, TypeError, "compute it first"),
        ("sum", {"out": da.ones(())}, TypeError, "out must be a NumPy or CuPy array"),
        ("sum", {"device": "gpu"}, ValueError, "unknown device 'gpu'; choose from"),
        ("sum", {"strategy": "fast"}, ValueError, "unknown strategy 'fast'; choose from"),
        ("describe", {"stats": ["mode"]}, ValueError, "unknown statistic 'mode'"),
        ("describe", {"stats": []}, ValueError, "stats is empty"),
        ("describe", {"out": np.zeros(())}, TypeError, "dict by statistic"),
        ("describe", {"initial": {"mean": 0}}, ValueError, "initial names 'mean'"),
    ],
)
def test_our_own_refusals(name, options, error, message):
    with pytest.raises(error, match=message):
        getattr(mg, name)(GRID, **options)


def test_a_bad_setting_names_its_source():
    with dask.config.set({"mgreduce.device": "gpu"}), pytest.raises(ValueError, match="Dask's"):
        mg.sum(GRID)


@pytest.mark.parametrize(
    ("name", "array", "options"),
    [
        ("mean", [], {}),
        ("nanmean", [np.nan], {}),
        ("var", [1.0], {"ddof": 1}),
        ("nanvar", [1.0], {"ddof": 1}),
        ("nanstd", [1], {"ddof": 1}),
        ("nanmax", [np.nan], {}),
        ("nanmin", [], {"initial": np.nan}),
        ("sum", [1e308, 1e308], {}),
        ("sum", [np.inf, -np.inf], {}),
        ("prod", [np.inf, 0], {}),
        ("sum", [1j], {"dtype": float}),
    ],
)
def test_warnings_are_numpys_and_point_at_the_caller(name, array, options):
    caught = {}
    for library, given in ((np, np.array(array)), (mg, array)):
        with warnings.catch_warnings(record=True) as caught[library]:
            warnings.simplefilter("always")
            getattr(library, name)(given, **options)
    (ours,), theirs = caught[mg], caught[np][0]
    assert (ours.category, str(ours.message)) == (theirs.category, str(theirs.message))
    assert ours.filename == __file__


@pytest.mark.filterwarnings("error")
def test_errstate_governs_floating_point_warnings():
    with np.errstate(over="ignore"):
        assert mg.sum([1e308, 1e308]) == np.inf
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError, match="invalid"):
        mg.sum([np.inf, -np.inf])
    with np.errstate(all="raise"):
        assert mg.sum([1e308, 1e308, -1e308]) == 1e308
        assert np.isnan(mg.var([np.nan, np.inf]))


@pytest.mark.parametrize("name", ["nansum", "nanprod"])
def test_min_count(name):
    cases = Cases(name)
    for dtype in ["f4", "c16", "i2", "?", *(["m8[s]"] if name == "nansum" else [])] * 12:
        array = cases.array(dtype, "prod")
        axis, least = cases.axis(array.ndim), cases.pick([1, 2, 5])
        options = {"where": cases.mask(array.shape), "min_count": least}
        if dtype != "m8[s]" and cases.chance(0.3):
            options["initial"] = 2
        with np.errstate(invalid="ignore"):
            result = getattr(mg, name)(array, axis, **options)
        wanted = "f8" if dtype in ("i2", "?") else None
        assert_same(result, exact(name, array, axis, dtype=wanted, **options), repr(array))
    assert_same(mg.nansum([1, 2], min_count=0), np.int64(3))
    with pytest.raises(TypeError, match="can be NaN"):
        getattr(mg, name)([1, 2], dtype=int, min_count=1)


def test_min_count_on_each_back_end(backend):
    array = np.array([[1, np.nan, np.nan], [2, 3, np.nan]], "f4")
    for axis, least in [(0, 1), (0, 2), (1, 2), (None, 3), (None, 4)]:
        result = backend(mg.nansum, array, axis, min_count=least, initial=10)
        assert_same(result, exact("nansum", array, axis, min_count=least, initial=10))


def test_float_products_are_within_one_ulp():
    for dtype in ("f4", "f8"):
        array = np.exp(sample(dtype, (5, 300)) / 10)
        apart = mg.prod(array, 1).view(f"i{dtype[1]}") - exact("prod", array, 1).view(
            f"i{dtype[1]}"
        )
        assert np.abs(apart).max() <= 1


def test_out_is_rounded_once():
    array = np.array([1, 2.0**-24, 2.0**-60])
    for options in ({}, {"dtype": "f8"}):
        assert_same(mg.sum(array, out=np.zeros((), "f4"), **options), np.float32(1 + 2.0**-23))


def test_out_on_each_back_end(backend):
    array = sample("f4", (4, 6), "wide")
    for on_host in (True, False):
        out = np.zeros(12, "f4")[::2]
        out = out if on_host else backend.put(out)
        assert mg.nansum(backend.put(array), 0, out=out, device=backend.device) is out
        assert_same(out.get() if hasattr(out, "get") else out, exact("sum", array, 0))


def test_out_may_overlap_the_input():
    array = GRID.copy()
    mg.sum(array, 0, out=array[0])
    assert array.tolist() == [[3, 5, 7], [3, 4, 5]]


@pytest.mark.parametrize("name", ["sum", "max", "argmax", "count"])
def test_an_integer_out_never_wraps(name):
    with pytest.raises(OverflowError, match="does not fit"):
        getattr(mg, name)(np.arange(300), out=np.zeros((), "i1"))
    lazy = getattr(mg, name)(da.arange(300), out=da.zeros((), dtype="i1"))
    with pytest.raises(OverflowError, match="does not fit"):
        lazy.compute()


def test_a_masked_result_needs_a_masked_out():
    array = np.ma.MaskedArray([[1, 2], [3, 4]], [[1, 0], [1, 0]])
    assert mg.min(array, 0, out=np.ma.zeros(2, int)).tolist() == [None, 2]
    assert mg.min(array[:, 0], out=np.ma.zeros((), int)).mask
    assert mg.min(array, 1, out=np.zeros(2, int)).tolist() == [2, 4]
    with pytest.raises(ValueError, match="out must be a masked array"):
        mg.min(array, 0, out=np.zeros(2, int))


def test_dropping_the_imaginary_part_still_skips_its_nan():
    array = np.array([1 + 1j, complex(5, np.nan)])
    for each in (array, np.ma.MaskedArray(array), da.from_array(array, 1)):
        with pytest.warns(np.exceptions.ComplexWarning):
            assert float(mg.nansum(each, dtype=float)) == 1


def test_describe_equals_the_functions():
    cases = Cases("describe")
    for dtype in ["f4", ">f8", "i2", "c8", "m8[s]"] * 8:
        array = cases.values(dtype, tuple(size or 1 for size in cases.shape()), "prod")
        stats = stats_of(dtype) if dtype == "m8[s]" else STATS
        options = {"keepdims": cases.chance(0.5), "ddof": cases.pick([0, 1]), "skipna": False}
        axis = cases.axis(array.ndim)
        found = outcome(mg.describe, array, axis, stats=stats, **options).result
        assert tuple(found) == stats
        for stat in stats:
            assert_same(found[stat], exact(stat, array, axis, **options), f"{stat} of {array!r}")


def test_describe_takes_out_and_initial_by_statistic():
    out = {"mean": np.zeros(3, "f4"), "count": np.zeros(3, "u1")}
    found = mg.describe(GRID, 0, out=out, initial={"sum": 10, "max": 4}, correction=1)
    assert all(found[stat] is out[stat] for stat in out)
    assert {stat: values.tolist() for stat, values in found.items()} == {
        "count": [2, 2, 2],
        "sum": [13, 15, 17],
        "mean": [1.5, 2.5, 3.5],
        "std": [4.5**0.5] * 3,
        "min": [0, 1, 2],
        "max": [4, 4, 5],
    }


def test_describe_of_no_elements():
    found = outcome(mg.describe, np.empty(0, "f4")).result
    assert_same(list(found.values())[1:], np.array([0, np.nan, np.nan, np.nan, np.nan], "f4"))
    with pytest.raises(ValueError, match="too few elements"):
        mg.describe(np.empty(0, int))
