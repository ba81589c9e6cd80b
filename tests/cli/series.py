"""Series of files for the tests of states. Each writes its files, and returns their names."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.support import netcdf

LAT, LON = [-60.0, 0.0, 45.0], [10.0, 20.0]
GRID = {"lat": ("lat", LAT, {"units": "degrees_north"}), "lon": LON}
AREA = (("lat", "lon"), np.arange(1.0, 7).reshape(3, 2) / 7)
BASIN = (("lat", "lon"), np.array([[1, 1], [2, -1], [2, 3]], "i4"), {"_FillValue": -1})


def noise(seed, *shape, dtype="f4"):
    """With gaps, one of which is in the same place of every map."""
    random = np.random.default_rng(seed)
    values = random.normal(280, 10.0 ** random.integers(-2, 6), shape).astype(dtype)
    values[random.random(shape) < 0.2] = np.nan
    if len(shape) > 1:
        values[..., 0, 0] = np.nan
    return values


def day(n, *, steps=2, name=None, grid=GRID, units="K", dtype="f4", seed=None, **others):
    """Its times are 20 days after those of the one before."""
    time = ("time", 20.0 * n + np.arange(steps), {"units": "days since 2000-01-01"})
    values = noise(n if seed is None else seed, steps, 3, 2, dtype=dtype)
    sst = (("time", "lat", "lon"), values, {"units": units, "long_name": "sea"})
    variables = {"sst": sst, "area": AREA, "basin": BASIN, **others}
    return netcdf(name or f"day{n}.nc", variables, {"time": time, **grid})


def days(count=3):
    return [day(n, steps=2 + n % 2) for n in range(count)]


def changing_area():
    other = {"area": (AREA[0], AREA[1] * 3)}
    return [day(n, **other if n == 4 else {}) for n in range(5)]


def widening():
    return [day(0), day(1, dtype="f8"), day(2)]


def late_variable():
    ice = [{"ice": (("time", "lat", "lon"), noise(n, 2, 3, 2))} for n in range(2)]
    return [day(0), day(1), day(2), day(3, **ice[0]), day(4, **ice[1])]


def own_epochs():
    def one(n):
        unit, step = ("hours", 24) if n % 2 else ("days", 1)
        time = (
            "time",
            np.arange(2) * step,
            {"units": f"{unit} since 2000-{n // 2 + 1}-{3 * n + 9}"},
        )
        sst = (("time", "lat", "lon"), noise(n, 2, 3, 2))
        return netcdf(f"e{n}.nc", {"sst": sst}, {"time": time, **GRID})

    return [one(n) for n in (0, 3, 2, 5)]


def snapshots(count=3):
    def one(n):
        time = ((), 20.0 * n, {"units": "days since 2000-01-01"})
        sst = (("lat", "lon"), noise(n, 3, 2), {"cell_measures": "area: area"})
        return netcdf(f"s{n}.nc", {"sst": sst, "area": AREA}, {"time": time, **GRID})

    return [one(n) for n in range(count)]


def members():
    return [day(0, name=f"m{n}.nc", seed=n) for n in range(3)]


def tiles():
    def one(n):
        sst = (("lat", "time"), noise(n, 2, 3))
        return netcdf(f"t{n}.nc", {"sst": sst}, {"time": [1, 2, 3], "lat": [20.0 * n, 20 * n + 5]})

    return [one(n) for n in (0, 2, 1)]


def observed(n, times, *, station="a", values=None):
    time = ("obs", np.asarray(times, float), {"units": "days since 2000-01-01"})
    values = noise(n, len(times)) if values is None else values
    coordinates = {"time": time, "depth": ("obs", np.arange(len(times)) + 0.5), "name": station}
    return netcdf(f"o{n}.nc", {"flow": ("obs", values)}, coordinates)


def observations():
    later = [observed(n, 10 * n + np.arange(4)) for n in range(3)]
    return [*later, observed(3, 20 + np.arange(4), station="b")]


def packed():
    def one(n):
        counts = np.array([[n, -9], [2**62, -9]], "i8")
        variables = {"n": (("time", "x"), counts, {"_FillValue": -9})}
        how = {"unlimited_dims": ["time"]}
        return netcdf(f"p{n}.nc", variables, {"x": np.array(["one", "twö"], object)}, **how)

    return [one(n) for n in range(3)]


def classic():
    pytest.importorskip("scipy")
    variables = [{"v": (("time", "x"), noise(n, 2, 3)), "w": ("x", LAT)} for n in range(3)]
    return [
        netcdf(f"c{n}.nc", each, {"time": [2 * n, 2 * n + 1], "x": LAT}, engine="scipy")
        for n, each in enumerate(variables)
    ]


def stores(count=2):
    xr, _ = pytest.importorskip("xarray"), pytest.importorskip("zarr")
    for n in range(count):
        dataset = xr.Dataset({"v": (("time", "x"), noise(n, 2, 3))}, {"time": [2 * n, 2 * n + 1]})
        dataset.to_zarr(f"z{n}.zarr", zarr_format=2)
    return [f"z{n}.zarr" for n in range(count)]


def arrays():
    for n in range(4):
        np.save(f"a{n}.npy", noise(n, 2 + n, 3))
    return [f"a{n}.npy" for n in range(4)]


def tables(*texts):
    pytest.importorskip("pyarrow")
    for n, text in enumerate(texts):
        Path(f"t{n}.csv").write_text(text.replace(" ", "\n") + "\n", encoding="utf-8")
    return [f"t{n}.csv" for n in range(len(texts))]


def sales():
    """Whole numbers that become fractions, an empty column that fills, and a day with no rows."""
    return tables(
        "shop,price,tip,n,note a,1,,1, b,,,2, c,,,1,",
        "shop,price,tip,n,note a,3,,0, ,4,,,",
        "shop,price,tip,n,note",
        "shop,price,tip,n,note ,5,2,1,fine ,6,,1,good",
        "shop,n,price,tip,note b,0.5,0.1,, d,1,2.5,0.7,",
        "shop,price,tip,n,note a,7,1,3,",
    )


def unweighed():
    """Integer weights with gaps make results masked, though the values are floats."""
    return tables("v,w 0.5,", "v,w 1.5, ,2")


def codes():
    """Labels that are whole numbers, then fractions, then words."""
    return tables("k,v 1,1 2,2 NA,3 10,9", "k,v 1,4 2.0,5", "k,v 1.50,6 1.5,1", "k,v x,7 2,8")


def written_dates():
    return tables(*(f"on,v {date},{n}" for n, date in enumerate(["17/01/2024", "05/02/2024"] * 2)))


def parts():
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    sizes = pa.array(["lo", "mid", "hi"])
    columns = [pa.nulls(2), pa.array([1, None], "i1"), pa.array([0.5, 3], "f4")]
    for n, column in enumerate(columns):
        size = pa.DictionaryArray.from_arrays([n, 2], sizes, ordered=True)
        pq.write_table(pa.table({"v": column, "u": [1, n], "size": size}), f"q{n}.pq")
    return [f"q{n}.pq" for n in range(3)]
