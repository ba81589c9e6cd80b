import csv
import json
import statistics
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from mgreduce import __version__
from mgreduce.backends.cuda.probe import gpu_available
from mgreduce.cli import main
from tests.cli.support import DATA, PLACES, as_json, invoke, needs_data, printed, refusal, table

GRID = np.array([[1e17, 3, np.nan], [-1e17, 5, np.nan]])


@pytest.fixture(autouse=True)
def grid(folder):
    np.save("grid.npy", GRID)


def is_nearest(value, true, power=1):
    """Whether `value` is the float32 nearest to the `power`th root of `true`."""
    neighbours = np.nextafter(value, np.float32([-np.inf, np.inf])).tolist()
    low, high = ((Fraction(float(value)) + Fraction(other)) / 2 for other in neighbours)
    return low**power <= true <= high**power


def test_the_table_has_units_missing_values_skips_and_speed():
    lines = printed(table("who,mass\n,(kg)\nAnn,1.5\nBob,\nEve,2.5\n")).splitlines()
    assert lines[:3] == [
        "variable  units  count  sum  mean  std  min  max  missing",
        "mass      kg         2  4.0   2.0  0.5  1.5  2.5        1",
        "",
    ]
    assert lines[3] == "skipped (text): who"
    assert "/s) on cpu" in lines[-1]


def test_json_is_exact_strict_and_alone():
    assert as_json("grid.npy", "--stat", "count,sum", "--stat", "argmax", "--chunks", "8B") == {
        "data": {"count": 4, "sum": 8.0, "argmax": 0}
    }
    assert as_json("grid.npy", "--axis", "0", "--stat", "mean") == {
        "data": {"mean": [0.0, 4.0, "NaN"]}
    }
    result = invoke(table(f"who,x,n\nAnn,-inf,{2**60 + 1}\nBob,1,\n"), "--stat", "min", "--json")
    assert json.loads(result.stdout) == {"x": {"min": "-Infinity"}, "n": {"min": 2**60 + 1}}
    assert result.stderr == "mgreduce: note: skipped (text): who\n"


def test_default_statistics_suit_the_type():
    np.savez("a.npz", z=[1 + 2j, 3 + 2j], t=np.array(["2024-01-01", "2024-01-03"], "M8[D]"), e=[])
    mean, total = {"real": 2.0, "imag": 2.0}, {"real": 4.0, "imag": 4.0}
    assert as_json("a.npz") == {"z": {"count": 2, "sum": total, "mean": mean, "std": 1.0}}
    assert as_json("a.npz", "--var", "t") == {
        "t": {"count": 2, "mean": "2024-01-02", "min": "2024-01-01", "max": "2024-01-03"}
    }
    assert "skipped (no elements): e" in printed("a.npz")


def test_a_column_of_ids_does_not_cost_the_other_results():
    path = table(f"id,x\n{2**63 - 1},1\n{2**63 - 2},2\n")
    found = as_json(path)
    assert (found["id"]["max"], "sum" in found["id"], found["x"]["sum"]) == (2**63 - 1, False, 3)
    assert "id: its sum is left out" in printed(path)
    assert invoke(path, "--stat", "sum").stderr.startswith("mgreduce: error: id: ")


def test_all_columns_share_one_reading(monkeypatch):
    path = table("a,b,c\n" + "1,2,3\n" * 100)
    from mgreduce.files.text.blocks import Block

    offsets, cells = [], Block.cells
    monkeypatch.setattr(Block, "cells", lambda block: offsets.append(block.offset) or cells(block))
    found = as_json(path, "--chunks", "200B", "--var", "a,b", "--var", "c")
    assert [column["sum"] for column in found.values()] == [100, 200, 300]
    # Once to find the columns' types, and once to reduce them.
    assert [offsets.count(offset) for offset in set(offsets)] == [2] * 4


def test_like_columns_keep_their_own_results():
    path = table("a,x,b,c\n1,0.5,NA,7\nNA,1.5,NA,NA\n3,NA,NA,9\n")
    assert as_json(path, "--var", "c,x,b,a", "--stat", "max,argmax", "--chunks", "10B") == {
        "c": {"max": 9, "argmax": 2},
        "x": {"max": 1.5, "argmax": 1},
        "b": {"max": None, "argmax": None},
        "a": {"max": 3, "argmax": 2},
    }


def test_names_stay_text():
    names = ["=1+1", "[red]a[/red]", "b\x1b[2J", "@x,y"]
    path = table(",".join(f'"{name}"' for name in names) + "\n-1,2,3,4\n")
    shown = printed(path, "-o", "out.csv", "--stat", "min")
    assert "[red]a[/red]" in shown
    assert "b\\x1b[2J" in shown
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["variable"] for row in rows] == ["'=1+1", names[1], names[2], "'@x,y"]
    assert rows[0]["min"] == "-1"
    assert list(as_json(path, "--var", "@x,y")) == ["@x,y"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["absent.npy"], "absent.npy: No such file"),
        (["grid.npy", "--var", "x"], "no variable 'x'; it has data"),
        (["grid.npy", "--stat", "mode"], "'mode' is not one of 'count'"),
        (["grid.npy", "--strategy", "fast"], "'grid-stride'"),
        (["grid.npy", "--axis", "2"], "(dim_0: 2, dim_1: 3): no axis 2"),
        (["grid.npy", "--dim", "time"], "no dimension 'time'; it has dim_0, dim_1"),
        (["grid.npy", "--dim", "dim_0", "--axis", "0"], "not both"),
        (["grid.npy", "--chunks", "lots"], "such as '128MiB'"),
        (["grid.npy", "-o", "out.xlsx"], "must end in .nc, .zarr, .npy, .csv"),
        (["grid.npy", "-o", "nowhere/out.npy"], "its folder does not exist"),
        (["grid.npy", "-o", "./grid.npy"], "would change the input"),
        (["grid.npy", "-o", "link.npy"], "would change the input"),
        (["words.npy"], "no numeric data to reduce; it has data (text)"),
        pytest.param(
            ["grid.npy", "--device", "cuda"],
            "'cuda' cannot be used",
            marks=pytest.mark.skipif(gpu_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_gets_one_line(arguments, expected):
    np.save("words.npy", ["a"])
    Path("link.npy").hardlink_to("grid.npy")
    assert expected in refusal(*arguments)


def test_npy_and_csv_output():
    printed("grid.npy", "--axis", "-1", "--stat", "count", "-o", "one.npy")
    assert np.load("one.npy").tolist() == [2, 2]
    printed("grid.npy", "--axis", "1", "--stat", "min,max", "-o", "two.npy")
    assert np.load("two.npy")["data_max"].tolist() == [1e17, 5]
    printed("grid.npy", "--axis", "0", "--stat", "mean", "-o", "out.CSV")
    assert Path("out.CSV").read_text().splitlines() == [
        "variable,units,dim_1,mean,missing",
        "data,,0,0.0,0",
        "data,,1,4.0,0",
        "data,,2,nan,2",
    ]


@pytest.mark.parametrize(("name", "library"), [("out.nc", "h5netcdf"), ("out.zarr", "zarr")])
def test_labelled_output(name, library):
    xr = pytest.importorskip("xarray")
    for module in ("h5netcdf", library):
        pytest.importorskip(module)
    counts = np.int16([[32767, -1, -1], [3, 4, -1]])
    data = {
        "t": (("time", "site"), GRID, {"units": "K"}),
        "n": (("time", "site"), counts, {"_FillValue": np.int16(-1)}),
        "depth": ("site", [1, 2, 3]),
    }
    labels = {"site": ["Oslo", "Köln", "=x"], "lat": ("site", [60, 51, 0])}
    xr.Dataset(data, labels).to_netcdf("in.nc", engine="h5netcdf")
    for _ in range(2):  # The second run replaces the first one's output.
        shown = printed("in.nc", "--dim", "time", "--stat", "max,var,argmax", "-o", name)
    assert "skipped (no dimension time): depth" in shown
    with xr.open_dataset(name, engine=library, mask_and_scale=False) as saved:
        assert {key: saved[key].values.tolist() for key in saved.coords} == {
            "site": labels["site"],
            "lat": [60, 51, 0],
        }
        assert saved["t_var"].values[:2].tolist() == [1e34, 1]
        assert saved["t_var"].attrs["units"] == "K^2"
        assert saved["t_argmax"].values.tolist() == [0, 1, saved["t_argmax"].attrs["_FillValue"]]
        assert saved["n_max"].values.tolist() == [32767, 4, 32766]
        assert saved["n_max"].attrs["_FillValue"] == 32766


def test_variables_with_clashing_names_and_grids_are_all_saved():
    xr = pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    np.savez("a.npz", **{"a/b": np.ones((1, 2)), "a_b": np.ones((2, 3))})
    printed("a.npz", "--axis", "0", "--stat", "sum", "-o", "out.nc")
    with xr.open_dataset("out.nc", engine="h5netcdf") as saved:
        assert [v.values.tolist() for v in saved.values()] == [[1, 1], [2, 2, 2]]


def test_output_never_goes_into_a_store_or_over_a_folder():
    zarr = pytest.importorskip("zarr")
    zarr.create_array("in.zarr", data=GRID)
    Path("mine.zarr").mkdir()
    assert "would change the input" in invoke("in.zarr", "-o", "in.zarr/out.npy").stderr
    assert "did not write it" in invoke("in.zarr", "-o", "mine.zarr").stderr


CLIMATE = {
    "ostia_monthly.nc": "surface_temperature K 308934 9.292995e+07 300.80844 1.9784585 "
    "289.15234 304.35043 110970",
    "A1B_north_america.nc": "air_temperature K 435120 1.2465215e+08 286.47763 10.598672 "
    "257.31882 306.0733 0",
}


@needs_data
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", CLIMATE)
def test_climate_files(name, place):
    pytest.importorskip("h5py")
    row = printed(DATA / "climate" / name, *place).splitlines()[1]
    assert row.split() == CLIMATE[name].split()


@needs_data
@pytest.mark.parametrize("place", PLACES[:2])
@pytest.mark.parametrize("name", CLIMATE)
def test_time_mean_and_std_are_exact_in_every_cell(name, place):
    h5py, var = pytest.importorskip("h5py"), CLIMATE[name].split()[0]
    flags = [DATA / "climate" / name, "--dim", "time", "--stat", "mean,std", *place]
    printed(*flags, "-o", "a.npy")
    printed(*flags, "-o", "b.npy", "--chunks", "200kB")
    assert Path("a.npy").read_bytes() == Path("b.npy").read_bytes()
    with h5py.File(flags[0]) as file:
        cells = file[var][...].reshape(len(file[var]), -1).T.tolist()
    for cell, (mean, std) in zip(cells, np.load("a.npy").ravel(), strict=True):
        ticks = [int(value * 2**20) for value in cell if value < 1e19]  # Exact above 8 K.
        if not (n := len(ticks)):
            assert np.isnan([mean, std]).all()
            continue
        total, squares = sum(ticks), sum(tick * tick for tick in ticks)
        assert is_nearest(mean, Fraction(total, n * 2**20))
        assert is_nearest(std, Fraction(n * squares - total**2, (n * 2**20) ** 2), power=2)


@needs_data
def test_nist_files():
    pytest.importorskip("pyarrow")
    for path in (DATA / "strd").glob("*.dat"):
        values = list(map(float, " ".join(path.read_text().splitlines()[60:]).split()))
        [found] = as_json(path, "--stat", "mean,std", "--ddof", "1").values()
        assert found == {"mean": statistics.mean(values), "std": statistics.stdev(values)}


def test_workers_read_their_own_parts():
    path = table("data\n" + "0.1\n" * 100)
    Path("b.csv").write_text("data\n-1e17\n1e17\n")
    found = as_json(path, "b.csv", "--workers", 1, "--device", "cpu", "--chunks", "100B")
    assert found["data"]["sum"] == float(100 * Fraction(0.1))


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_help_imports_no_numerical_library():
    blocked = "import sys; sys.modules.update(numpy=None, dask=None, numba=None)"
    done = python(f"{blocked}; from mgreduce.cli import main; main(['reduce', '--help'])")
    assert "Examples:" in done.stdout, done.stderr


def test_npy_needs_only_the_base_install():
    extras = ("xarray", "pandas", "pyarrow", "h5py", "scipy", "zarr", "fsspec", "cftime")
    blocked = f"import sys; sys.modules.update(dict.fromkeys({extras}))"
    arguments = ["reduce", "grid.npy", "--stat", "sum", "--json", "-o", "out.csv"]
    done = python(f"{blocked}; from mgreduce.cli import main; main({arguments})")
    assert done.stdout == '{"data": {"sum": 8.0}}\n', done.stderr


def test_version_and_completion():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"mgreduce {__version__}\n"
    words = {"COMP_WORDS": "mgreduce reduce --stat sum,me", "COMP_CWORD": "3"}
    result = CliRunner().invoke(main, env={"_MGREDUCE_COMPLETE": "bash_complete", **words})
    assert result.stdout == "plain,sum,mean\nplain,sum,median\n"


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_default_fills_and_invalid_values_are_missing(kind):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset("a.nc", "w", format=kind) as file:
        file.createDimension("n", 3)
        for name, values in {"gap": np.ma.array([1, 2, 3], mask=[0, 1, 0]), "full": 1}.items():
            file.createVariable(name, "i2", "n").scale_factor = 0.5
            file[name][:] = values
        for name, values in {"wild": [1, 2, -999], "tame": [0, 2, 10]}.items():
            file.createVariable(name, "f4", "n").valid_range = np.float32([0, 10])
            file[name][:] = values

    def sums(*flags):
        result = invoke("a.nc", "--stat", "sum", "--json", *flags)
        assert result.stderr == ""
        return {name: stats["sum"] for name, stats in json.loads(result.stdout).items()}

    assert sums() == {"gap": 4, "full": 3, "wild": 3, "tame": 12}
    assert sums("--no-valid-range") == {"gap": 4 - 32767 / 2, "full": 3, "wild": -996, "tame": 12}


def test_advice_is_for_the_command_line():
    np.save("ids.npy", [2**62] * 4)
    assert "leave it out of --stat" in invoke("ids.npy", "--stat", "sum").stderr
    assert "standard input" in invoke("-").stderr


def test_dates_that_cannot_be_joined_cost_only_their_labels():
    xr = pytest.importorskip("xarray")
    for year in (1, 2):
        time = ("time", [0], {"units": f"months since 200{year}-01-01"})
        xr.Dataset({"a": (("time", "x"), [[year, 5]])}, {"time": time}).to_netcdf(f"{year}.nc")
    result = invoke("?.nc", "--dim", "x", "--stat", "sum", "--json")
    assert json.loads(result.stdout) == {"a": {"sum": [6, 7]}}
    assert "2.nc: the dates of 'time'" in result.stderr


def test_the_collector_still_runs_after_the_quick_imports():
    program = (
        "import gc\n"
        "from mgreduce.cli.reduce import quick_imports\n"
        "with quick_imports():\n"
        "    import dask.array as da\n"
        "da.ones(4)[1:]\n"
        "print(gc.isenabled(), gc.get_threshold()[0] > 0)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True True\n"
