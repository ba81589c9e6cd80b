"""Every prefix is right, on each back end."""

import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import scan
from tests.oracle import assert_same
from tests.samples import FLAVOURS, sample
from tests.scans.support import check

BIG, TINY = np.finfo(float).max, 5e-324


def test_float32_ones_pass_two_to_the_24():
    sums = mg.cumsum(np.ones(2**24 + 10, "f4"))
    assert sums[-1] == 16777226
    assert_same(sums, np.arange(1, 2**24 + 11, dtype="i4").astype("f4"))


@pytest.mark.parametrize(
    ("values", "dtype", "sums"),
    [
        ([1e17, 3, -1e17, 5], "f8", [1e17, 1e17, 3, 8]),
        ([1, 2**-24, 2**-60], "f4", [1, 1, 1.0000001]),
        ([2**24, 1, 1, 1], "f4", [2**24, 2**24, 2**24 + 2, 2**24 + 4]),
        ([1e-45] * 3, "f4", [1e-45, 3e-45, 4e-45]),
        ([2.0**-200, 2.0**-53, 1], "f8", [2.0**-200, 2.0**-53, 1 + 2.0**-52]),
        ([1e300, 1, TINY, -1e300, -1], "f8", [1e300, 1e300, 1e300, 1, TINY]),
        ([BIG, BIG, -BIG, -BIG], "f8", [BIG, np.inf, BIG, 0]),
        ([BIG, BIG, -np.inf], "f8", [BIG, np.inf, -np.inf]),
        ([3e38, 3e38, -3e38], "f4", [3e38, np.inf, 3e38]),
        ([1, np.inf, 1, -np.inf, 1], "f8", [1, np.inf, np.inf, np.nan, np.nan]),
        ([1, -np.nan, np.inf], "f4", [1, np.nan, np.nan]),
        ([-0.0, -1, 1], "f4", [0, -1, 0]),
        ([-0.0, -1, 1], "f8", [0, -1, 0]),
    ],
)
def test_known_sums(backend, values, dtype, sums):
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same(backend(mg.cumsum, np.array(values, dtype)), np.array(sums, dtype))


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float_sums(backend, dtype, flavour):
    check(backend, "sum", sample(dtype, 1100, flavour))
    check(backend, "sum", sample(dtype, (40, 9), flavour, seed=1), 0)


@pytest.mark.parametrize(
    ("element", "dtype", "flavour"),
    [
        ("f2", None, "any bits"),
        (ml_dtypes.bfloat16, None, "wide"),
        ("f8", "f2", "normal"),
        ("f8", "f4", "wide"),
        ("f4", "c16", "normal"),
        ("c8", None, "special"),
        ("c16", None, "wide"),
        ("i8", "f8", "any bits"),
        ("u8", "f4", "huge"),
        ("?", None, "normal"),
        ("u1", None, "any bits"),
        ("i8", None, "normal"),
        ("m8[s]", None, "special"),
        ("f4", "?", "few"),
    ],
    ids=str,
)
def test_sums_of_other_dtypes(backend, element, dtype, flavour):
    for axis in (None, 0):
        check(backend, "sum", sample(element, (70, 3), flavour), axis, dtype)


@pytest.mark.parametrize(
    ("element", "dtype"), [("f4", None), ("c16", None), ("m8[s]", None), ("f8", "?")]
)
def test_missing_values_count_as_zero(backend, element, dtype):
    values = sample(element, (50, 3), "few")
    if element == "c16":
        values.real[::4], values.imag[1::5] = np.nan, np.nan
    else:
        values[::4] = "NaT" if element == "m8[s]" else np.nan
    for axis in (None, 0):
        check(backend, "sum", values, axis, dtype, skipna=True)


@pytest.mark.parametrize(
    ("element", "dtype", "fitting", "next_one"),
    [
        ("i8", None, [2**63 - 2, 1], 1),
        ("i8", None, [-(2**63), 0], -1),
        ("u8", None, [2**63, 2**63 - 1], 1),
        ("u8", "i8", [5], 2**64 - 2),
        ("i8", "u8", [2**63 - 1, 2**63 - 1, -(2**63), 2 - 2**63], -1),
        ("i8", "i1", [100, -228, 255], 256),
        ("m8[s]", None, [1 - 2**63], -1),
    ],
)
def test_a_prefix_that_does_not_fit(backend, element, dtype, fitting, next_one):
    found = backend(mg.cumsum, np.array(fitting, element), dtype=dtype)
    assert found.tolist()[-1] == sum(fitting)
    back = [] if element == "u8" else [-next_one]  # the total would fit
    with pytest.raises(OverflowError, match="does not fit"):
        backend(mg.cumsum, np.array([*fitting, next_one, *back], element), dtype=dtype)


@pytest.mark.parametrize(
    ("element", "stat"),
    [("f2", "min"), ("f8", "max"), ("c8", "min"), ("c8", "max"), ("u8", "min"), ("?", "max")],
)
def test_extremes(backend, element, stat):
    for flavour in ("any bits", "few", "special"):
        for axis in (None, 0):
            check(backend, stat, sample(element, (12, 20), flavour), axis)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("stat", ["min", "max"])
def test_extremes_of_the_first_and_last_times(backend, stat, skipna):
    first, last, nat = 1 - 2**63, 2**63 - 1, -(2**63)
    ticks = np.array([[first, last, nat, 0], [last, first, nat, 0], [nat, 0, last, first]])
    check(backend, stat, ticks.view("M8[ns]"), 1, skipna=skipna)


def test_zeros_and_nan_in_extremes(backend):
    values = np.array([0.0, -0.0, 0.0, -np.nan, -1])
    assert_same(backend(mg.cummin, values), np.array([0.0, -0.0, -0.0, np.nan, np.nan]))
    assert_same(backend(mg.cummax, -values), np.array([-0.0, 0.0, 0.0, np.nan, np.nan]))
    check(backend, "max", np.array([np.nan, -np.inf, np.nan, 2, 1]), skipna=True)


def misaligned(values):
    moved = np.empty(values.nbytes + 1, "u1")[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


LAYOUTS = {
    "fortran": np.asfortranarray,
    "permuted": lambda a: a.transpose(1, 2, 0),
    "reversed": lambda a: a[::-1, ::2, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "swapped": lambda a: a.astype(">f8"),
    "misaligned": misaligned,
    "masked": lambda a: np.ma.MaskedArray(a, a > 0.5),
    "empty": lambda a: a[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    values = LAYOUTS[layout](sample("f8", (4, 35, 9)))
    for axis in (None, 0, 1, -1):
        check(backend, "sum", values, axis)


@pytest.mark.parametrize(
    ("stat", "element", "flavour"),
    [
        ("sum", "f8", "cancelling"),
        ("sum", "f8", "wide"),
        ("sum", "f8", "huge"),
        ("sum", "c16", "wide"),
        ("sum", "f4", "special"),
        ("sum", "i8", "normal"),
        ("max", "f8", "normal"),
    ],
)
def test_host_data_goes_on_from_box_to_box(backend, monkeypatch, stat, element, flavour):
    for name, size in {"CPU_BOX": 40, "GPU_BOX": 40, "LEAST_COLUMNS": 2}.items():
        monkeypatch.setattr(scan, name, size)
    values = sample(element, (45, 2, 3), flavour)
    masked = np.ma.MaskedArray(values, sample("u1", values.shape, "any bits") < 40)
    for axis in (None, 0):
        check(backend, stat, masked, axis)


@pytest.mark.parametrize("threads", [1, 3])
def test_threads(monkeypatch, threads):
    monkeypatch.setattr(scan, "CPU_BOX", 100)
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: threads)
    for axis in (None, 0, 1):
        check(lambda f, *a, **k: f(*a, **k), "sum", sample("f8", (150, 11), "wide"), axis)


def test_lists_and_scalars():
    assert_same(mg.cumsum([[1, 2], [3, 4]], 1), np.array([[1, 3], [3, 7]]))
    assert_same(mg.nancumsum([np.nan, 2]), np.array([0.0, 2.0]))
    assert_same(mg.cummax(np.float32(2), 0), np.array([2], "f4"))


def test_warnings_are_for_the_results_alone():
    with pytest.warns(RuntimeWarning, match="overflow"):
        mg.cumsum(np.array([6e4, 6e4], "f2"))
    with pytest.warns(RuntimeWarning, match="invalid value"):
        mg.cumsum([np.inf, -np.inf])
    with pytest.warns(np.exceptions.ComplexWarning):
        assert_same(mg.cumsum([1 + 2j, 3j], dtype=float), np.ones(2))
    with np.errstate(all="raise"):
        assert_same(mg.cumsum([-1, 3], dtype="f2"), np.array([-1, 2], "f2"))
        assert_same(mg.cumsum([1e-30, np.nan], dtype="f2"), np.array([0, np.nan], "f2"))


@pytest.mark.parametrize(
    ("values", "options", "error", "words"),
    [
        ([1.0], {"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ([1.0], {"axis": (0,)}, TypeError, "one axis"),
        ([1.0], {"axis": 0.0}, TypeError, "one axis"),
        ([1.0], {"dtype": int}, TypeError, "use a float dtype"),
        ([1.0], {"device": "tpu"}, ValueError, "unknown device"),
        (["a"], {}, TypeError, "cannot reduce dtype"),
        (np.zeros(2, "M8[s]"), {}, TypeError, "has no sum"),
    ],
)
def test_bad_arguments(values, options, error, words):
    with pytest.raises(error, match=words):
        mg.cumsum(values, **options)
