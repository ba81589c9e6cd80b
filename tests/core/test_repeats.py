"""A remembered call on a small NumPy array does all that a first call does."""

import weakref

import dask
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.api import call
from tests.conftest import Backend
from tests.core.checks import check
from tests.core.test_layouts import LAYOUTS
from tests.oracle import assert_same
from tests.samples import sample

on_cpu = Backend("cpu")


@pytest.mark.parametrize("dtype", ["f8", "i2", "c8", "m8[s]"])
def test_other_values_in_every_layout(monkeypatch, dtype):
    for flavour in ("normal", "special"):
        for layout in LAYOUTS.values():
            array = layout(sample(dtype, (2, 3, 4), flavour))
            check(on_cpu, array, skipna=True)
            check(on_cpu, array, 1, keepdims=True)
        monkeypatch.setattr(call, "run", None)  # the second round plans nothing


def test_results_are_scalars_or_arrays_of_their_own():
    first, second = (mg.sum(np.full((2, 3), value), 1) for value in (1.0, 2.0))
    assert_same([first, second], [[3.0, 3.0], [6.0, 6.0]])
    assert second.flags.owndata
    assert [type(mg.sum(first)), type(mg.sum(second))] == [np.float64] * 2


def test_a_repeat_warns_and_raises():
    mg.nanmean(np.ones(2)), mg.sum(np.ones(2, "i8")), mg.sum(np.ones(2))
    with pytest.warns(RuntimeWarning, match="Mean of empty slice") as caught:
        mg.nanmean(np.full(2, np.nan))
    assert caught[0].filename == __file__
    with pytest.raises(OverflowError, match="does not fit int64"):
        mg.sum(np.full(2, 2**62))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        mg.sum(np.full(2, 1e308))


@pytest.mark.parametrize(("good", "bad"), [(1, True), ((1,), (True,)), ((0, 1), (0, 1.0))])
def test_an_axis_that_only_equals_a_known_one(good, bad):
    mg.sum(np.ones((2, 2)), good)
    with pytest.raises(TypeError, match="axis must be"):
        mg.sum(np.ones((2, 2)), bad)


def test_a_mask_is_not_taken_for_a_known_array():
    values = np.arange(3.0)
    assert_same([mg.sum(values), mg.sum(np.ma.MaskedArray(values, [0, 0, 1]))], [3.0, 1.0])


@pytest.mark.parametrize("step", [1, 2])
def test_the_array_is_not_kept_alive(step):
    array = np.ones(8)
    mg.sum(array[::step])
    alive = weakref.ref(array)
    del array
    assert alive() is None


@pytest.mark.parametrize("section", [{}, None, {"threads": None}])
def test_a_configuration_that_sets_nothing(section):
    with dask.config.set({"mgreduce": section}):
        assert_same([mg.sum(np.ones(2)), mg.sum(np.full(2, 2.0))], [2.0, 4.0])
