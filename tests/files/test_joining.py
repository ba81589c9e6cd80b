"""Many files join along what differs between them, and nothing counts twice."""

import itertools
import tracemalloc

import numpy as np
import pytest

from mgreduce.files import companions, coordinates
from mgreduce.files.weights import weights_for
from tests.files.support import assert_same, dataset, load, refusal

netcdf = pytest.importorskip("netCDF4")

DAYS = {"units": "days since 2000-01-01"}


@pytest.fixture(params=["held", "read again"])
def either_way(request, monkeypatch):
    if request.param == "read again":
        monkeypatch.setattr(coordinates, "_MOST_HELD", 0)
        monkeypatch.setattr(coordinates, "_ALWAYS_HELD", 0)


@pytest.fixture
def save(tmp_path):
    """Writes the next file. Each variable is its dimensions, its values and maybe attributes."""
    numbers = itertools.count(1)

    def write(unlimited="", **variables):
        path = tmp_path / f"{next(numbers)}.nc"
        with netcdf.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
            for name, (dims, values, *attrs) in variables.items():
                array = np.asarray(values, getattr(values, "dtype", "f8"))
                for dim, length in zip(dims.split(), array.shape, strict=True):
                    if dim not in file.dimensions:
                        file.createDimension(dim, None if dim == unlimited else length)
                file.createVariable(name, array.dtype, dims.split())[...] = array
                file[name].setncatts(attrs[0] if attrs else {})
        return path

    return write


def series(save, times, attrs=DAYS, value=1, **others):
    return save(time=("time", times, attrs), v=("time", [value] * len(times)), **others)


def since(text, **attrs):
    return {"units": text, **attrs}


@pytest.mark.parametrize(
    ("times", "attrs"),
    [
        ([1, 2], DAYS),
        ([3, 2], DAYS),
        (np.int32([2, 3]), DAYS),
        ([0, 1], since("days since 2000-01-03")),
        ([72], since("hours since 1999-12-31", calendar="proleptic_gregorian")),
        (np.float32([0.1]), since("days since 1999-12-31 21:36:00")),
        ([86400e9], since("nanoseconds since 2000-01-02")),
    ],
)
def test_times_that_overlap_are_refused(save, either_way, times, attrs):
    paths = [series(save, [0, 1, 2]), series(save, [50]), series(save, times, attrs)]
    message = refusal(paths, "v")
    assert message.startswith(f"{paths[2]}: its time ")
    assert f"is also in {paths[0]}, so 'v' would count twice" in message
    assert len(load(paths[1:], "v")) == 1 + len(times)


def test_joining_holds_one_file_s_times_at_a_time(save, monkeypatch):
    monkeypatch.setattr(coordinates, "_MOST_HELD", 0)
    times = np.arange(40 * 25_000.0).reshape(40, -1)
    files = dataset([save(time=("time", row, DAYS), v=("time", row)) for row in times])
    files.files[0].variables["time"].values()  # Whatever reading imports is not counted.
    tracemalloc.start()
    try:
        assert files.variables["v"].shape == (times.size,)
        assert tracemalloc.get_traced_memory()[1] < times.nbytes / 2
    finally:
        tracemalloc.stop()


def test_times_with_the_same_ends_may_differ_between_them(save, either_way):
    paths = [series(save, times, {}, value=n) for n, times in enumerate([[0, 1, 5], [0, 2, 5]])]
    assert "its time 0" in refusal(paths, "v")


def test_months_are_compared_across_epochs(save):
    paths = [series(save, [0, 12], since(f"months since {y}-01-01")) for y in (2000, 2001, 2002)]
    assert "count twice" in refusal(paths[:2], "v")
    assert len(load(paths[::2], "v")) == 4


def test_times_that_are_close_or_interleaved_do_not_overlap(save):
    seconds = since("seconds since 1970-01-01")
    paths = [series(save, [1.7e9 + step], seconds) for step in (0, 0.001, 60)]
    assert load(paths, "v").shape == (3,)
    assert load([series(save, [0, 2, 2]), series(save, [1, 3])], "v").shape == (5,)


def test_calendars_and_units_must_agree(save):
    paths = [series(save, [0]), series(save, [1], {**DAYS, "calendar": "360_day"})]
    assert "the calendar '360_day', but 'standard'" in refusal(paths, "v")
    paths = [save(p=("p", [n], since(u)), v=("p", [1])) for n, u in ((1, "hPa"), (100, "Pa"))]
    assert "has 'p' in 'Pa', but 'hPa'" in refusal(paths, "v")


@pytest.mark.parametrize("unlimited", ["", "time"])
def test_the_same_times_are_an_ensemble_unless_a_file_is_a_copy(save, unlimited):
    paths = [series(save, [0, 1], value=value, unlimited=unlimited) for value in (1, 2, 1)]
    assert_same(load(paths[:2], "v"), [[1.0, 1], [2, 2]])
    assert f"3.nc: it has the same times and values as {paths[0]}" in refusal(paths, "v")


def test_stations_may_share_their_times(save):
    def station(number, times):
        v = ("time", [number] * len(times), {"coordinates": "station"})
        return save(time=("time", times, DAYS), station=("", number), v=v)

    assert_same(load([station(1, [0, 1]), station(2, [1])], "v"), [1.0, 1, 2])
    assert "count twice" in refusal([station(1, [0, 1]), station(1, [1])], "v")


def observed(save, times, values=None, listed="time", attrs=DAYS, unlimited="", **others):
    v = ("obs", values or [1] * len(times), {"coordinates": listed})
    return save(unlimited, time=("obs", times, attrs), v=v, **others)


@pytest.mark.parametrize("unlimited", ["", "obs"])
@pytest.mark.parametrize("listed", ["time", ""])
@pytest.mark.parametrize(
    ("times", "attrs"),
    [([1, 2], DAYS), ([4, 3, 2], DAYS), ([0, 1, 1], since("days since 2000-01-03"))],
)
def test_observations_that_overlap_are_refused(save, times, attrs, listed, unlimited):
    paths = [
        observed(save, own, None, listed, units, unlimited)
        for own, units in (([0, 1, 2], DAYS), ([50, 51, 52], DAYS), (times, attrs))
    ]
    message = refusal(paths, "v")
    assert message.startswith(f"{paths[2]}: its time ")
    assert f"is also in {paths[0]}, so 'v' would count twice" in message
    assert len(load(paths[1:], "v")) == 3 + len(times)


def test_observations_repeat_whatever_their_row_numbers_and_types(save):
    def numbered(times, dtype, **others):
        rows, lat = ("obs", np.int32(range(len(times)))), np.array(0.1, dtype)
        depth = ("obs", np.full(len(times), 0.3, dtype))
        return observed(save, times, obs=rows, lat=("", lat), depth=depth, **others)

    paths = [numbered([0, 1, 2], "f4", flag=("obs", [0, 0, 0])), numbered([2, 3], "f8")]
    assert "its time 2" in refusal([observed(save, [0, 9]), *paths], "v")


def test_observations_with_other_values_count_with_a_note(save):
    paths = [observed(save, [0, 1, 2]), observed(save, [2, 3], [5, 6])]
    v = dataset(paths).variables["v"]
    assert_same(v.values(), [1.0, 1, 1, 5, 6])
    assert v.notes[0].startswith(f"{paths[0]} and {paths[1]} have rows with the same time")


@pytest.mark.parametrize(("dim", "listed"), [("Time", "XTIME"), ("time_counter", "")])
def test_a_step_that_a_restart_rewrote_is_refused(save, dim, listed):
    def run(times, value):
        v = (f"{dim} y", np.full((2, 3), value, "f8"), {"coordinates": listed})
        return save(dim, XTIME=(dim, times, DAYS), v=v)

    assert "its XTIME 1" in refusal([run([0, 1], 5), run([1, 2], 6)], "v")
    assert load([run([0, 1], 5), run([2, 3], 6)], "v").shape == (4, 3)


def test_observations_of_several_stations_repeat_only_within_one(save):
    def named(times):
        names = np.array([["a", "a"], ["a", "b"]] * 2, "S1")
        return observed(save, times, name=("obs letter", names))

    def ragged(*times):
        sizes = ("station", np.int32(list(map(len, times))), {"sample_dimension": "obs"})
        return observed(save, np.concatenate(times).tolist(), row_size=sizes)

    assert "its time 1" in refusal([named([0, 0, 1, 1]), named([1, 1, 2, 2])], "v")
    assert_same(load([named([0, 0, 1, 2]), named([2, 3, 4, 4])], "v"), np.ones(8))
    assert_same(load([ragged([0, 1, 2], [0, 1]), ragged([3], [2, 3])], "v"), np.ones(8))
    assert "its time 1" in refusal([ragged([0, 1, 2], [0, 1]), ragged([3], [1, 3])], "v")


def test_observations_in_each_group_are_checked_apart(tmp_path):
    paths = [tmp_path / "1.nc", tmp_path / "2.nc"]
    for path, times in zip(paths, [([0, 2, 4], [0, 1]), ([1, 3], [1, 2, 3])], strict=True):
        with netcdf.Dataset(path, "w") as file:
            for name, own in zip("ab", times, strict=True):
                group = file.createGroup(name)
                group.createDimension("obs", len(own))
                group.createVariable("time", "f8", "obs")[:] = own
                group.createVariable("v", "f8", "obs")[:] = 1
    assert_same(load(paths, "a/v"), np.ones(5))
    assert "its b/time 1" in refusal(paths, "b/v")


@pytest.mark.parametrize(
    ("listed", "place"),
    [
        ("time p", lambda n, rows: ("", n)),
        ("time p", lambda n, rows: ("station", [n, 9])),
        ("time p", lambda n, rows: ("obs", [n] * rows)),
        ("time p", lambda n, rows: ("obs pixel", [[9, n]] * rows)),
        ("time p", lambda n, rows: ("obs letter", np.array([["a", str(n)]] * rows, "S1"))),
        ("time", lambda n, rows: ("obs", [n] * rows, {"instance_dimension": "station"})),
        ("time", lambda n, rows: ("obs", [n] * rows)),
        ("time p", lambda n, rows: ("", n, DAYS)),
        ("", lambda n, rows: ("obs", [n] * rows)),
        ("", lambda n, rows: ("", n)),
    ],
)
def test_observations_at_other_places_may_share_their_times(save, listed, place):
    def at(number, times):
        return observed(save, times, None, listed, p=place(number, len(times)))

    assert_same(load([at(1, [0, 1, 2]), at(2, [1, 2])], "v"), np.ones(5))
    assert "count twice" in refusal([at(1, [0, 1, 2]), at(1, [1, 2])], "v")


def test_observations_may_interleave_or_lack_a_time(save):
    paths = [observed(save, times) for times in ([0, 2, 2, np.nan], [1, np.nan, 3], [np.nan])]
    assert_same(load(paths, "v"), np.ones(8))


def test_observations_at_the_same_times_are_an_ensemble_unless_a_file_is_a_copy(save):
    paths = [observed(save, [0, 1], [value, 5]) for value in (1, 2, 1)]
    assert_same(load(paths[:2], "v"), [1.0, 5, 2, 5])
    assert f"3.nc: its time 0.0 {DAYS['units']} is also in {paths[0]}" in refusal(paths, "v")


def test_tiles_must_not_overlap_but_row_numbers_may(save):
    def tile(labels, **how):
        return save(x=("x", labels), v=("x", np.ones(len(labels))), **how)

    assert "its x 20.000002 is also in" in refusal([tile([10, 20]), tile([20.000002, 30])], "v")
    assert load([tile(np.int32([0, 1])), tile(np.int32([0, 1, 2]))], "v").shape == (5,)
    assert load([tile(np.int32([0, 1]), unlimited="x") for _ in "ab"], "v").shape == (4,)


@pytest.mark.parametrize("attrs", [{"coordinates": "time"}, {}])
@pytest.mark.parametrize("values", [(1, 2), (1, 1)])
def test_a_scalar_time_becomes_a_dimension(save, attrs, values):
    def snapshot(value, year):
        time = ("", 0, since(f"days since {year}-01-01"))
        return save(time=time, v=("y x", np.full((2, 3), value, "f8"), attrs))

    paths = list(map(snapshot, values, (2001, 2002)))
    joined = dataset(paths)
    v = joined.variables["v"]
    assert (v.dims, v.notes) == (("time", "y", "x"), ())
    assert_same(v.values(), [np.full((2, 3), value, "f8") for value in values])
    assert_same(joined.coordinate(v, "time").values(), [0.0, 365])
    assert f"is also in {paths[0]}" in refusal([*paths, snapshot(3, 2001)], "v")


def test_other_scalars_tell_files_apart(save):
    def level(time, depth):
        return save(time=("", time, DAYS), z=("", depth), v=("x", [1], {"coordinates": "time z"}))

    assert dataset([level(0, 5), level(0, 10)]).variables["v"].dims == ("z", "x")
    assert dataset([level(0, 5), level(0, 10), level(1, 5)]).variables["v"].dims == ("file", "x")


def test_scalars_label_their_files_even_if_they_agree(save):
    attrs = {"coordinates": "time year"}
    paths = [save(time=("", n, DAYS), year=("", 2000), v=("x", [1], attrs)) for n in (0, 1)]
    joined = dataset(paths)
    v = joined.variables["v"]
    parts = companions.in_each_file(joined, v, companions.by_name("year"), "year")
    assert_same(companions.as_one(joined, v, parts).values(), [2000.0, 2000])


@pytest.mark.parametrize("labels", [{}, {"x": ("x", [10, 20])}])
def test_a_variable_that_each_file_repeats_counts_once(save, labels):
    def year(number, area):
        v = ("time x", [[number, number]])
        return save(time=("time", [number], DAYS), v=v, area=("x", area), **labels)

    paths = [year(0, [5, np.nan]), year(1, np.float32([5, np.nan])), year(2, [5, 8])]
    assert_same(load(paths[:2], "area"), [5, np.nan])
    assert_same(load(paths, "area"), [[5, np.nan], [5, np.nan], [5, 8]])
    joined = dataset(paths[:2])
    assert weights_for(joined, joined.variables["v"], "area").dims == ("x",)


def test_repeats_beside_a_time_without_labels_or_without_a_dimension(save):
    area = ("x", [5, 7])
    paths = [save("t", v=("t x", [[n, n]]), area=area) for n in (1, 2)]
    assert_same(load(paths, "area"), [5.0, 7])
    v = ("x", [1, 1], {"coordinates": "time"})
    paths = [save(time=("", n, DAYS), v=v, area=area) for n in (1, 2)]
    assert_same(load(paths, "area"), [5.0, 7])


def test_a_late_difference_is_found(save):
    area = np.ones((3, 5000))
    paths = [series(save, [0], area=("y x", area)), series(save, [1], area=("y x", area))]
    area[-1, -1] = 2
    assert load(paths, "area").shape == (3, 5000)
    assert load([*paths, series(save, [2], area=("y x", area))], "area").shape == (3, 3, 5000)


def test_files_join_along_a_time_that_has_no_labels(save):
    paths = [save(v=("x time", [[n], [n]])) for n in (1, 2)]
    assert_same(load(paths, "v"), [[1.0, 2], [1, 2]])


@pytest.mark.parametrize(
    ("ours", "theirs", "is_one_grid"),
    [
        ([60], [60.000004], True),
        (np.float32([0, 60]), np.float32([1e-9, 60.000004]), True),
        (np.float32([1.4e9 + 1, 1.5e9]), [1.4e9 + 1, 1.5e9], True),
        ([60], [60.0001], False),
        ([1e8], [1e8 + 1], False),
        ([60, 60.00001], [60.000004, 60.000014], False),
    ],
)
def test_a_grid_is_one_within_float32s_rounding(save, ours, theirs, is_one_grid):
    paths = [
        save(time=("time", [n], DAYS), y=("y", y), v=("time y", np.ones((1, len(y)))))
        for n, y in enumerate((ours, theirs))
    ]
    if is_one_grid:
        assert load(paths, "v").shape == (2, len(ours))
        assert_same(load(paths, "y"), np.asarray(ours, getattr(ours, "dtype", "f8")))
    else:
        assert "other coordinates along 'y'" in refusal(paths, "v")


def test_text_coordinates(tmp_path):
    xr = pytest.importorskip("xarray")

    def write(member, cities):
        path = tmp_path / f"{member}{len(cities)}.nc"
        labels = {"city": cities, "member": member}
        xr.Dataset({"v": ("city", np.ones(len(cities)))}, labels).to_netcdf(path, engine="netcdf4")
        return path

    both, one = ["Zürich", "Bern"], ["Zürich"]
    first = write("a", both)
    assert dataset([first, write("b", both)]).variables["v"].dims == ("member", "city")
    assert "its city Zürich is also in" in refusal([first, write("a", one)], "v")


def test_large_scalar_coordinates_that_are_close_still_differ(save):
    paths = [
        save(jd=("", 2460000 + hour / 24), v=("x", [hour, hour], {"coordinates": "jd"}))
        for hour in (1, 2)
    ]
    assert_same(load(paths, "v"), [[1.0, 1.0], [2.0, 2.0]])
