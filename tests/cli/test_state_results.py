"""A state gives what one pass over all the files gives, however they came to it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli import series
from tests.cli.support import PLACES, invoke, merge

pytestmark = pytest.mark.usefixtures("folder")

# The files, the flags, and how many of the files the first run has.
CASES = [
    (series.days, "--dim time --ddof 1", 1),
    (series.days, "--var sst --by lon --axis 0 --weights area", 2),
    (series.changing_area, "--var area", 3),
    (series.widening, "--var sst --dim time,lon", 1),
    (series.own_epochs, "--by time --dim time --stat sum", 2),
    (series.snapshots, "", 1),
    (series.snapshots, "--dim time", 1),
    (series.snapshots, "--by time.month --dim time --weights area", 1),
    (series.members, "--var sst --dim file", 1),
    (series.tiles, "--dim lat --weights coslat", 1),
    (series.packed, "--dim time", 1),
    (series.classic, "--dim time --weights w", 1),
    (series.stores, "--dim time --stat any,all,count_nonzero,var", 1),
    (series.arrays, "--axis 0", 1),
    (series.sales, "", 1),
    (series.sales, "--var tip --by shop --weights n", 1),
    (series.unweighed, "--weights w", 1),
    (series.codes, "--by k", 1),
    (series.written_dates, "--by on.month", 1),
    (series.parts, "--by size", 1),
]
MERGED = [
    (series.changing_area, "--var area"),
    (series.observations, ""),
    (series.sales, "--by shop"),
    (series.codes, "--by k"),
]


def named(cases):
    return [pytest.param(*case, id=f"{case[0].__name__} {case[1]}") for case in cases]


def outcome(result, saved):
    """The exact values, and a table with the coordinates and the counts of gaps."""
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), Path(saved).read_bytes()


def reduced(*arguments, saved="out.csv"):
    return outcome(invoke(*arguments, "--json", "-o", saved), saved)


def remove(name):
    shutil.rmtree(name) if Path(name).is_dir() else Path(name).unlink()


@pytest.mark.parametrize(("write", "flags", "first"), named(CASES))
def test_file_by_file_with_each_deleted_once_counted(write, flags, first):
    files, flags = write(), flags.split()
    expected = reduced(*files, *flags)
    for some in [files[:first], *([name] for name in files[first:])]:
        found = reduced(*some, *flags, "--state", "s")
        for name in some:
            remove(name)
    assert found == expected


@pytest.mark.parametrize(("write", "flags"), named(MERGED))
def test_merged_once_the_files_are_gone(write, flags):
    files, flags = write(), flags.split()
    expected = reduced(*files, *flags)
    for state, some in {"a": files[:3], "b": files[3:]}.items():
        reduced(*some, *flags, "--state", state)
    for name in files:
        remove(name)
    assert outcome(merge("a", "b", "--json", "-o", "out.csv"), "out.csv") == expected


def test_one_snapshot_has_a_time_of_length_one_but_its_cell_areas_have_none():
    found, _ = reduced(*series.snapshots(1), "--dim", "time", "--stat", "sum")
    assert found == {"sst": {"sum": np.nan_to_num(series.noise(0, 3, 2)).tolist()}}


def test_labels_that_stay_numbers():
    files = series.codes()[:3]
    for name in files:
        found = reduced(name, "--by", "k", "--state", "s")
    assert found == reduced(*files, "--by", "k")
    assert list(found[0]["v"]["sum"]) == ["1.0", "1.5", "2.0", "10.0"]


def test_a_saved_map_has_the_same_types_coordinates_and_attributes():
    xr = pytest.importorskip("xarray")
    files, flags = series.days(2), ["--by", "time.season", "--dim", "time"]
    reduced(*files, *flags, saved="once.nc")
    for name in files:
        reduced(name, *flags, "--state", "s", saved="kept.nc")
    once, kept = xr.load_dataset("once.nc"), xr.load_dataset("kept.nc")
    xr.testing.assert_identical(kept, once)
    assert {**kept.dtypes, **kept.coords.dtypes} == {**once.dtypes, **once.coords.dtypes}


def test_the_table_and_its_notes_count_all_the_files():
    files = series.late_variable()
    flags = ["--var", "ice", "--by", "basin"]
    invoke(*files[:-1], *flags, "--state", "s")
    *kept, tally, _ = invoke(*files, *flags, "--state", "s").stdout.splitlines()
    once = invoke(*files, *flags).stdout.splitlines()[:-1]
    assert [line.replace(f"{Path.cwd()}/", "") for line in kept] == once
    assert tally == "s has counted 5 files, 1 of them now"


@pytest.mark.parametrize("place", PLACES[1:])
def test_a_state_goes_from_a_gpu_to_threads(place):
    files, flags = series.days(), ["--by", "time.month", "--dim", "time"]
    reduced(*files[:2], *flags, "--state", "s", *place)
    assert reduced(*files, *flags, "--state", "s") == reduced(*files, *flags)


def test_on_a_cluster(scheduler):
    files, flags = series.days(2), ["--var", "sst", "--by", "time.month", "--dim", "time"]
    for name in files:
        found = reduced(name, *flags, "--state", "s", "--scheduler", scheduler, "--chunks", "24B")
    assert found == reduced(*files, *flags)
