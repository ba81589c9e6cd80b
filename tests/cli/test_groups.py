"""`--by` and `--weights`."""

import csv
import datetime
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import mgreduce as mg
from tests.cli.support import (
    DATA,
    PLACES,
    as_json,
    needs_data,
    netcdf,
    printed,
    refusal,
    table,
)

pytestmark = pytest.mark.usefixtures("folder")

SALES = """\
day,region,price,w
2024-01-31,NA,1.5,1
2024-02-29T23:59:00-05:00,=EU,2,3
2023/12/01,NA,,1
,=EU,8,1
1 Mar 2024,,16,
"""


def sums(*arguments):
    [stats] = as_json(*arguments, "--stat", "sum").values()
    return stats["sum"]


def test_groups_are_labelled_in_the_table_and_in_json():
    flags = [table(SALES), "--by", "region", "--var", "price", "--stat", "count,median"]
    assert printed(*flags).splitlines()[:5] == [
        "variable  region  count  median  missing",
        "price        =EU      2     5.0        0",
        "price         NA      1     1.5        1",
        "",
        "region: 1 of 5 labels are missing, and their values left out",
    ]
    assert as_json(*flags, "--missing", "NA") == {
        "price": {"count": {"=EU": 2}, "median": {"=EU": 5}}
    }


def test_groups_are_labelled_in_every_format():
    xr = pytest.importorskip("xarray")
    pytest.importorskip("zarr")
    for suffix in ("csv", "npy", "nc", "zarr"):
        printed(table(SALES), "--by", "region", "--var", "w", "--stat", "sum", "-o", f"o.{suffix}")
    rows = csv.DictReader(Path("o.csv").read_text().splitlines())
    assert [(row["region"], row["sum"]) for row in rows] == [("'=EU", "4"), ("NA", "2")]
    assert np.load("o.npy")[["region", "w_sum"]].tolist() == [("=EU", 4), ("NA", 2)]
    for name, engine in {"o.nc": "h5netcdf", "o.zarr": "zarr"}.items():
        with xr.open_dataset(name, engine=engine) as saved:
            assert saved["w_sum"].to_series().to_dict() == {"=EU": 4, "NA": 2}


DAYS = "day,k,n\n2023-12-01,a,1\n2024-01-31,b,2\n2024-01-02,a,\n2024-01-05,a,8\n,a,16\n"
MONTHLY = ["--by", "day.year", "--by", "day.month", "--var", "n", "--stat"]


def test_several_keys_list_the_groups_that_occur():
    assert printed(table(DAYS), *MONTHLY, "count,min,median,argmax").splitlines()[:4] == [
        "variable  year  month  count  min  median  argmax  missing",
        "n         2023     12      1    1     1.0       0        0",
        "n         2024      1      2    2     5.0       3        1",
        "",
    ]
    assert sums("t.csv", *MONTHLY[:-1]) == {"2023": {"12": 1}, "2024": {"1": 10}}
    printed("t.csv", *MONTHLY, "sum", "-o", "o.csv")
    assert Path("o.csv").read_text().splitlines()[1:] == ["n,,2023,12,1,0", "n,,2024,1,10,1"]


def test_several_keys_are_saved_with_an_axis_for_each():
    xr = pytest.importorskip("xarray")
    for suffix in ("npy", "nc"):
        printed(table(DAYS), *MONTHLY, "count,mean", "-o", f"o.{suffix}")
    found = np.load("o.npy")
    assert found[["year", "month", "n_count"]].tolist() == [
        [(2023, 1, 0), (2023, 12, 1)],
        [(2024, 1, 2), (2024, 12, 0)],
    ]
    with xr.open_dataset("o.nc", engine="h5netcdf") as saved:
        assert saved["n_mean"].dims == ("year", "month")
        assert saved["n_mean"].to_series().dropna().to_dict() == {(2023, 12): 1, (2024, 1): 5}


def test_keys_along_different_dimensions_and_positions_over_both(monkeypatch):
    values = [[[1.0, 9], [4, 2], [3, 9]], [[np.nan] * 2] * 3]
    netcdf("a.nc", {"v": (("z", "t", "x"), values), "p": ("t", [0, 1, 0]), "r": ("x", [5, 7])})
    flags = ["a.nc", "--var", "v", "--dim", "t", "--chunks", "16B", "--by", "p"]
    assert sums(*flags, "--by", "r") == {
        "0": {"5": [4, 0], "7": [18, 0]},
        "1": {"5": [4, 0], "7": [2, 0]},
    }
    found = as_json(*flags, "--dim", "x", "--stat", "argmax")
    assert found == {"v": {"argmax": {"0": [1, None], "1": [2, None]}}}
    monkeypatch.setattr("mgreduce.cli.groups.MOST_GROUPS", 3)
    assert "2 x 2 = 4 groups, and the limit is 3" in refusal(*flags, "--by", "r")


def test_labels_and_weights_are_not_reduced_unless_named():
    path = table("k,w,x\n1,2,3\n")
    assert list(as_json(path, "--by", "k", "--weights", "w")) == ["x"]
    assert sums(path, "--by", "k", "--weights", "w", "--var", "w") == {"1": 4}


def test_codes_keep_their_zeros_and_match_words_in_other_files():
    assert sums(table("k,x\n007,1\n7,2\n007,4\n"), "--by", "k") == {"007": 5, "7": 2}
    assert list(sums(table("k,x\n10,1\n9,2\n"), "--by", "k")) == ["9", "10"]
    Path("u.csv").write_text("x,k\n4,9\n8,B\n16,C\n")
    assert sums("t.csv", "u.csv", "--by", "k") == {"10": 1, "9": 6, "B": 8, "C": 16}


def test_accents_match_and_slips_of_typing_are_pointed_out():
    path = table("k,x\n\u00e9,1\ne\u0301,2\nNorth,4\nNORTH.,8\n")
    assert sums(path, "--by", "k") == {"NORTH.": 8, "North": 4, "\u00e9": 3}
    assert "such as 'NORTH.' and 'North' are separate groups" in printed(path, "--by", "k")


def test_dates_in_text():
    flags = ["--var", "price", "--by"]
    assert sums(table(SALES), *flags, "day.month") == {"1": 1.5, "2": 2, "3": 16, "12": 0}
    assert sums("t.csv", *flags, "day.season") == {"DJF": 3.5, "MAM": 16}
    assert sums(table("d,price\n20240229,1\nNA,2\n"), *flags, "d.dayofyear") == {"60": 1}
    assert "'01/02/2024' is not a date, or may" in refusal(
        table("d,price\n01/02/2024,1\n"), *flags, "d.month"
    )
    assert sums("t.csv", *flags, "d.month", "--date-format", "%d/%m/%Y") == {"2": 1}
    assert "'2023-02-29' is not a date" in refusal(
        table("d,price\n2023-02-29,1\n"), *flags, "d.day"
    )


@pytest.mark.parametrize("field", ["year", "month", "day", "hour", "dayofyear", "dayofweek"])
def test_dates_of_every_kind_agree_with_pythons(field):
    pytest.importorskip("cftime")
    hours = np.arange(0, 10**6, 9973)
    dates = [datetime.datetime(1900, 1, 1) + datetime.timedelta(hours=int(n)) for n in hours]
    expected = {}
    for number, date in enumerate(dates):
        other = {"dayofyear": date.timetuple().tm_yday, "dayofweek": date.weekday()}
        label = str(other[field] if field in other else getattr(date, field))
        expected[label] = expected.get(label, 0) + number
    values = np.arange(len(dates))
    np.savez("a.npz", x=values, t=np.array(dates, "M8[ns]"))
    table("t,x\n" + "".join(f"{date},{n}\n" for n, date in enumerate(dates)))
    netcdf("a.nc", {"x": ("t", values)}, {"t": ("t", hours, {"units": "hours since 1900-01-01"})})
    for path in ("a.npz", "t.csv", "a.nc"):
        assert sums(path, "--by", f"t.{field}") == expected


def test_each_file_keeps_its_own_epoch_in_any_calendar():
    pytest.importorskip("cftime")
    for year in (1, 2):
        attrs = {"units": f"days since 200{year}-01-01", "calendar": "360_day"}
        values = {"x": (("time", "site"), [[year, 0], [10 * year, 1]])}
        netcdf(f"{year}.nc", values, {"time": ("time", [30, 59], attrs)})
    assert sums("?.nc", "--by", "time.day") == {"1": 3, "30": 32}
    assert sums("?.nc", "--by", "time.year", "--dim", "time") == {"2001": [11, 1], "2002": [22, 1]}


def test_snapshots_are_grouped_by_their_own_times_and_share_a_file_of_areas():
    pytest.importorskip("cftime")
    for day in (1, 2, 3):
        time = ((), 20 * day, {"units": "days since 2000-01-01"})
        netcdf(f"{day}.nc", {"x": ("y", [day, 10 * day])}, {"time": time, "y": [5, 6]})
    assert sums("?.nc", "--by", "time.month") == {"1": 11, "2": 22, "3": 33}
    netcdf("area.nc", {"area": ("y", [2, 1])}, {"y": [5, 6]})
    assert sums("?.nc", "area.nc", "--weights", "area", "--dim", "y") == [12, 24, 36]
    netcdf("area.nc", {"area": ("y", [1, 2])}, {"y": [6, 5]})
    assert "other coordinates along 'y'" in refusal("?.nc", "area.nc", "--weights", "area")


def test_parquet_words_partitions_and_time_zones():
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    words, times = pa.array(["b", None, "a", "b"]), pa.array([0] * 4, pa.timestamp("s", "+09:00"))
    columns = {"s": words, "c": words.dictionary_encode(), "t": times, "p": ["u/v", "w", "w", None]}
    pq.write_to_dataset(pa.table({**columns, "x": [1, 2, 4, 8]}), "parts", ["p"])
    assert sums("parts", "--by", "s") == sums("parts", "--by", "c") == {"a": 4, "b": 9}
    assert sums("parts", "--by", "p") == {"u/v": 1, "w": 6}
    assert sums("parts", "--by", "t.hour") == {"9": 15}


def test_netcdf_letters_and_flags_name_groups():
    pytest.importorskip("scipy")
    flags = {"flag_values": np.int8([1, 2]), "flag_meanings": "sea land"}
    variables = {"name": ("n", ["ab", "c", "ab"]), "mask": ("n", [2, 2, 1], flags)}
    netcdf("a.nc", {**variables, "x": ("n", [1, 2, 4])}, engine="scipy")
    assert sums("a.nc", "--by", "name", "--var", "x") == {"ab": 5, "c": 2}
    assert sums("a.nc", "--by", "mask") == {"sea": 4, "land": 3}


def test_weights_count_their_values_and_zero_leaves_no_extreme():
    path = table("k,x,w\na,1,3\na,5,1\na,99,0\na,7,\nb,2,0\n")
    stats = {"count": 4, "sum": 8, "mean": 2, "std": math.sqrt(3), "min": 1, "max": 5}
    assert as_json(path, "--weights", "w") == {"x": stats}
    assert "weighted by w; count is the sum of the weights" in printed(path, "--weights", "w")
    found = as_json(path, "--weights", "w", "--by", "k", "--stat", "max")
    assert found == {"x": {"max": {"a": 5, "b": None}}}


def test_coslat_is_of_the_grids_own_latitude():
    rotated = ("y", [0, 60], {"standard_name": "grid_latitude"})
    true = (("y", "x"), [[80], [10]], {"units": "degrees_north"})
    netcdf("a.nc", {"v": (("y", "x"), [[1.0], [4.0]])}, {"y": rotated, "lat": true})
    weight = Fraction(np.cos(np.deg2rad(60.0)))
    assert sums("a.nc", "--weights", "coslat") == float(1 + 4 * weight)
    assert "cos(y)" in printed("a.nc", "--weights", "coslat")


@needs_data
@pytest.mark.parametrize("place", PLACES)
def test_the_climate_file_gives_what_python_does(place):
    xr = pytest.importorskip("xarray")
    path = DATA / "climate" / "ostia_monthly.nc"
    with xr.open_dataset(path) as data:
        values, months = data["surface_temperature"].values, data["time"].dt.month.values
        weights = np.cos(np.deg2rad(data["latitude"].values.astype(float)))[:, None]
    flags = [path, *place, "--stat", "mean", "--chunks", "500kB", "-o", "o.npy"]
    printed(*flags, "--dim", "latitude,longitude", "--weights", "coslat")
    assert np.load("o.npy").tobytes() == mg.nanaverage(values, (1, 2), weights).tobytes()
    printed(*flags, "--dim", "time", "--by", "time.month")
    expected, _ = mg.groupby(values, months, "nanmean", axis=0)
    assert np.load("o.npy")["surface_temperature_mean"].tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--by regoin", "did you mean 'region'?"),
        ("--by DAY.month", "did you mean 'day'?"),
        ("--by day.week", "the parts of a date are year, season"),
        ("--by region --by day --state s", "a state keeps the groups of one --by"),
        ("--by region --stat prod", "groups have no prod"),
        ("--by region --missing NA --missing =EU", "every label is missing"),
        ("--by region --date-format %Y", "--date-format is for a part of a date"),
        ("u.csv --by region --var price", "u.csv has no 'region'"),
        ("u.csv --weights lat --var w", "t.csv has no 'lat'"),
        ("--weights region", "'region' is text; weights are real numbers"),
        ("--weights w --stat mean,median", "median has no weighted form"),
        ("--weights w --stat prod", "prod has no weighted form"),
        ("--weights coslat", "no latitude"),
        ("u.csv --weights coslat --var lat", "holds 91.0, which is beyond the poles"),
    ],
)
def test_refusals(flags, expected):
    Path("u.csv").write_text("price,lat\n" + "1,91\n" * 5)
    assert expected in refusal(table(SALES), *flags.split())


def test_variables_that_the_labels_do_not_fit_are_skipped():
    np.savez("a.npz", k=[1, 1], x=[1, 2], longer=[1, 2, 3], single=1)
    shown = printed("a.npz", "--by", "k")
    assert "skipped ('k' has another length along dim_0, 2): longer" in shown
    assert "skipped (no dimension dim_0, which 'k' has): single" in shown


def test_a_single_weight_that_is_missing_leaves_everything_out():
    weight = (), np.int32(-99), {"_FillValue": np.int32(-99)}
    netcdf("a.nc", {"v": (("x",), [1.0, 2.0, 3.0], {}), "one": ((), 1.0, {}), "w": weight})
    for name in ("v", "one"):
        flags = "a.nc", "--var", name, "--weights", "w"
        found = as_json(*flags, "--stat", "count,min,max")[name]
        assert found == {"count": 0, "min": "NaN", "max": "NaN"}
        assert as_json(*flags, "--bins", "2")[name]["counts"] == [0, 0]
