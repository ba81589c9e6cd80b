"""Positions of the extremes of groups, and lists of statistics."""

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import groups
from mgreduce.backends.arrays import to_host
from tests.groups.oracle import check
from tests.oracle import assert_same
from tests.samples import sample

LABELS = np.minimum(np.random.default_rng(0).geometric(0.3, 300), 9)
BOTH = ["argmin", "argmax"]


@pytest.mark.parametrize("flavour", ["few", "special", "tiny"])
@pytest.mark.parametrize("slab", [64, 1 << 20])
def test_ties_go_to_the_first_along_the_axis(backend, monkeypatch, flavour, slab):
    monkeypatch.setattr(groups, "LABELS_FOR_A_GROUP", 1)
    monkeypatch.setattr(groups, "HOST_LABELS", slab)
    monkeypatch.setattr(groups, "GPU_LABELS", slab)
    names, wanted = [*BOTH, "nanargmin", "nanargmax"], np.arange(8)
    how = {"groups": wanted, "fill_value": -1, "device": backend.device}
    for shape, axis, put in ((300,), 0, backend.put), ((2, 300, 3), 1, np.asarray):
        array = sample("f8", shape, flavour)
        array[..., LABELS == 5, *[slice(None)] * axis] = np.nan
        found, _ = mg.groupby(put(array), put(LABELS), names, axis=axis, **how)
        for name in names:
            check(found[name], name, array, LABELS, wanted, axis, -1)


def test_chunks_of_known_and_unknown_size(backend):
    array, how = sample("f8", (300, 3), "few"), {"axis": 0, "device": backend.device}
    lazy, labels = (da.from_array(a, ((70, 0, 1, 229), *a.shape[1:])) for a in (array, LABELS))
    found, named = mg.groupby(lazy, LABELS, "argmax", **how)
    check(found.compute(scheduler="sync"), "argmax", array, LABELS, named, 0)
    found, _ = mg.groupby(lazy[labels > 1], labels[labels > 1], "argmax", groups=[3, 2], **how)
    check(
        found.compute(scheduler="sync"), "argmax", array[LABELS > 1], LABELS[LABELS > 1], [3, 2], 0
    )


def test_a_group_with_nothing_to_choose_from():
    values, labels = np.array([np.nan, 5, 7, 6]), [0, 1, 1, 1]
    with pytest.raises(ValueError, match=r"only missing values.*give a fill_value"):
        mg.groupby(values, labels, "nanargmax")
    with pytest.raises(ValueError, match=r"is empty.*give a fill_value"):
        mg.groupby(values, labels, "argmax", groups=[1, 2])
    assert_same(
        mg.groupby(values, labels, "nanargmax", fill_value=np.nan)[0], np.array([np.nan, 2])
    )
    assert mg.groupby(np.ma.masked_invalid(values), labels, "argmax")[0].tolist() == [None, 2]
    assert mg.groupby(values, labels, "argmax", weights=[1, 1, 0, 1])[0].tolist() == [0, 3]


def test_a_list_gives_what_each_gives_alone(backend):
    array, names = sample("f8", (300,), "wide"), ["nanargmin", "count", "nanmedian", "nanquantile"]
    given = backend.put(array), backend.put(LABELS)
    found, named = mg.groupby(*given, names, q=0.25, device=backend.device)
    assert list(found) == names
    for name in names:
        check(found[name], name, array, LABELS, to_host(named), 0, q=0.25 if "q" in name else 0.5)


def test_one_pass_serves_the_statistics_that_allow_it(monkeypatch):
    array, passes, state_of = sample("f8", (300,)), [], groups.ByGroups.state_of
    monkeypatch.setattr(groups.ByGroups, "state_of", lambda *a: passes.append(1) or state_of(*a))
    names = ["count", "nanmax", "nanargmax"]
    found, named = mg.groupby(da.from_array(array, 150), LABELS, names)
    (found,) = dask.compute(found, scheduler="sync")
    assert len(passes) == 2  # one for each chunk
    for name in names:
        check(found[name], name, array, LABELS, named, 0)
    found, _ = mg.groupby([1.0, 9, 4], [0, 0, 0], ["max", "mean"], weights=[1, 0, 2])
    assert (found["max"].tolist(), found["mean"].tolist()) == ([4], [3])
