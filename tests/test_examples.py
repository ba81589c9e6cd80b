"""The examples give exact results, whatever the device and the chunks."""

import functools
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.bench import script
from tests import anomalies
from tests.covariance.oracle import exact as exact_of_two
from tests.oracle import assert_same
from tests.quantiles.oracle import exact as exact_quantile
from tests.rolling.oracle import exact_rolling
from tests.weighted.oracle import grouped, weighted

EXAMPLE = str(Path(__file__).parent.parent / "examples" / "climate.py")
ANOMALIES = str(Path(EXAMPLE).with_name("anomalies.py"))


@functools.cache
def exact_results(path):
    with xr.open_dataset(path) as dataset:
        (field,) = (array.load() for array in dataset.values() if array.ndim == 3)
    values, months = field.data, field.time.dt.month.data
    area = np.cos(np.deg2rad(field[field.dims[1]].data.astype("f8")))[:, None]
    return {
        "series": weighted("mean", values, area, (1, 2), "f8", skipna=True),
        "climatology": grouped("nanmean", values, months, range(1, 13), 0, values.dtype),
        "p99": exact_quantile(values, np.float64(0.99), skipna=True),
    }


@functools.cache
def exact_cells(path):
    """Of every few cells, since fractions are slow."""
    field = xr.load_dataset(path)
    (field,) = (array for array in field.values() if array.ndim == 3)
    some = np.s_[:, :: field.shape[1] // 4 + 1, :: field.shape[2] // 24 + 1]
    values, months, time = field.data[some], field.time.dt.month.data, field.indexes["time"]
    start = time[0].replace(year=1970, month=1, day=1, hour=0, minute=0, second=0)
    nanoseconds = (time - start).to_numpy().astype("m8[ns]").astype("i8")[:, None, None]
    index, q = exact_results(path)["series"][:, None, None], np.float64(0.9)
    monthly = [exact_quantile(values[months == n], q, 0, skipna=True) for n in range(1, 13)]
    return some[1:], {
        "trend": exact_of_two("slope", values, nanoseconds, 0, skipna=True),
        "correlation": exact_of_two("correlation", values, index, 0, skipna=True),
        "monthly_p90": np.stack(monthly),
        "running_mean": exact_rolling(values, 13, "mean", axis=0, min_count=7, center=True),
    }


def assert_exact(results, path):
    cells, of_cells = exact_cells(path)
    for name, right in of_cells.items():
        assert_same(results[name].data[..., *cells], right, name)
    for name, right in exact_results(path).items():
        assert_same(results[name].data, right, name)
    assert results.series.dims == ("time",)
    assert results.climatology.month.values.tolist() == list(range(1, 13))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The example in this process, where the emulator can stand in for a GPU."""

    def run(*arguments):
        output = tmp_path / "results.nc"
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *map(str, arguments), "-o", str(output)])
        with dask.config.set(scheduler="sync"):
            runpy.run_path(EXAMPLE, run_name="__main__")
        return xr.load_dataset(output)

    return run


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Years of 360 days, with some cells never there and some now and then."""
    random = np.random.default_rng(0)
    values = random.normal(290, 9, (30, 5, 7)).astype("f4")
    values[random.random(values.shape) < 0.1] = values[:, 1, 2:4] = np.nan
    time = xr.date_range("2001-03", periods=30, freq="MS", calendar="360_day")
    coords = {"time": time, "lat": np.linspace(-80, 70, 5), "lon": np.arange(7) * 50.0}
    path = tmp_path_factory.mktemp("climate") / "generated.nc"
    xr.DataArray(values, coords, name="heat").to_netcdf(path)
    return path


@pytest.fixture
def ostia(shared_data, backend, tmp_path):
    """The emulator is slow, and gets a patch with a coast."""
    path = shared_data / "climate" / "ostia_monthly.nc"
    if backend.name != "emulator":
        return path
    with xr.open_dataset(path) as dataset:
        dataset.isel(latitude=slice(3), longitude=slice(20)).to_netcdf(tmp_path / "patch.nc")
    return tmp_path / "patch.nc"


@pytest.mark.parametrize("steps", [[], ["--steps", 7]])
def test_a_generated_file(run, generated, backend, steps):
    assert_exact(run(generated, "--device", backend.device, *steps), generated)


def test_the_sea_surface(run, ostia, backend):
    for steps in ([], ["--steps", 17], ["--steps", 1 if backend.name != "emulator" else 28]):
        assert_exact(run(ostia, "--device", backend.device, *steps), ostia)


def test_the_sea_surface_in_memory_and_in_tiles(ostia, backend):
    summarize = runpy.run_path(EXAMPLE)["summarize"]
    field = xr.load_dataset(ostia).surface_temperature
    _, rows, columns = field.shape
    tiles = field.chunk(time=31, latitude=rows - 1, longitude=columns // 2)
    resident = tiles.copy(data=tiles.data.map_blocks(backend.put))
    for each in (field, tiles, resident):
        results = summarize(each, backend.device).compute(scheduler="sync")
        assert_exact(results.map(lambda part: part.copy(data=to_host(part.data))), ostia)


def test_the_device_option_reaches_the_kernels(run, generated, emulator):
    run(generated, "--device", "cpu")
    assert not emulator.log
    run(generated, "--device", "cuda")
    assert emulator.log


def test_as_a_command(generated):
    printed = subprocess.check_output([sys.executable, EXAMPLE, generated], text=True)
    assert re.search(
        r"Area-weighted mean:.*2001-03-01.*climatology:.*month: 12", printed, re.DOTALL
    )
    assert float(printed.split()[-1]) == exact_results(generated)["p99"]


def test_a_variable_that_is_not_there(run, generated, capsys):
    with pytest.raises(SystemExit):
        run(generated, "--var", "rain")
    assert "there are ['heat']" in capsys.readouterr().err


def test_the_anomalies_know_nothing_of_us_and_are_what_the_benchmark_times():
    text = Path(ANOMALIES).read_text(encoding="utf-8")
    assert not re.search(r"mgreduce|\bmg\b", text)
    assert inspect.getsource(script.analyse) in text


def test_the_anomalies_in_any_chunks(backend):
    analyse, field = runpy.run_path(ANOMALIES)["analyse"], anomalies.FIELD
    chunkings = [{"time": 365}, {"time": 97, "lon": 2}, {"lat": 1}, {"time": 11}]
    lazy = [field.chunk(chunks).data.map_blocks(backend.put) for chunks in chunkings]
    for data in [backend.put(field.data), *lazy[: 1 if backend.name == "emulator" else None]]:
        with mg.exact(strict=True) as report:
            results = analyse(field.copy(data=data), maps=True).compute(scheduler="sync")
        anomalies.assert_exact(results)
        assert sum(n for name, n in report.exact.items() if name.endswith(".mean")) == 6


def test_the_anomalies_of_files_under_the_command(tmp_path):
    files, output = [tmp_path / "early.nc", tmp_path / "late.nc"], tmp_path / "results.nc"
    for path, days in zip(files, (slice(300), slice(300, None)), strict=True):
        anomalies.FIELD[days].to_netcdf(path)
    command = [sys.executable, "-m", "mgreduce", "run", "--strict", ANOMALIES, *files]
    printed = subprocess.check_output([*command, "--maps", "-o", output], text=True)
    anomalies.assert_exact(xr.load_dataset(output))
    years, values = np.loadtxt(printed.splitlines(), unpack=True)
    assert years.tolist() == [1999, 2000, 2001]
    assert_same(values, anomalies.exact_results()["yearly"])
