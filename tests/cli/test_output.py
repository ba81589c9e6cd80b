"""`-o` loses nothing: not another's file, and not the old output when the disk is full."""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from mgreduce.cli import main
from mgreduce.files import output
from tests.cli.support import printed, refusal

xr = pytest.importorskip("xarray")
pytest.importorskip("matplotlib")

NAMES = ["r.nc", "r.zarr", "r.npy", "r.csv", "r.png", "r.svg", "r.pdf"]


@pytest.fixture(autouse=True)
def _input(folder):
    np.save("x.npy", np.random.default_rng(0).random((2, 3000)))


def saving(name, stat="sum"):
    how = ["--histogram"] if name.endswith(output.PICTURES) else ["--axis", 0, "--stat", stat]
    return ["x.npy", *how, "-o", name]


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_kept(name):
    before = everything()
    assert "pass --overwrite" in refusal(*saving(name))
    assert everything() == before


def write_theirs(name):
    from matplotlib.figure import Figure

    data = xr.Dataset({"a": ("x", [1, 2])})
    {
        "r.nc": data.to_netcdf,
        "r.zarr": data.to_zarr,
        "r.npy": lambda name: np.save(name, [1, 2]),
        "r.csv": lambda name: Path(name).write_text("variable,units,meaning\r\n"),
    }.get(name, Figure((1, 1)).savefig)(name)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", NAMES)
def test_only_our_own_output_is_replaced_unasked(name):
    write_theirs(name)
    assert_kept(name)
    printed(*saving(name), "--overwrite")
    printed(*saving(name, "min,max"))
    printed(*saving(name))
    assert sorted(os.listdir()) == [name, "x.npy"]


@pytest.mark.parametrize(
    ("name", "is_folder"), [("r.zarr", True), ("r.zarr", False), ("r.nc", True)]
)
def test_a_folder_or_file_of_another_kind(name, is_folder):
    notes = Path(name, "notes") if is_folder else Path(name)
    notes.parent.mkdir(exist_ok=True)
    notes.write_text("mine")
    assert_kept(name)
    printed(*saving(name), "--overwrite")
    assert Path(name).is_dir() == (name == "r.zarr")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("change", ["derived", "extended"])
@pytest.mark.parametrize("name", ["r.nc", "r.zarr"])
def test_what_a_user_made_of_our_output_is_theirs(name, change):
    printed(*saving(name))
    data = xr.load_dataset(name)
    np.testing.assert_array_equal(data["data_sum"], np.load("x.npy").sum(0))
    save = xr.Dataset.to_netcdf if name == "r.nc" else xr.Dataset.to_zarr
    if change == "derived":
        save(data.assign(data_sum=2 * data["data_sum"]), name, mode="w")
    else:
        save(xr.Dataset({"notes": 1}, attrs=data.attrs), name, mode="a")
    assert_kept(name)


def test_copies_links_empty_files_and_histogram_tables_are_replaced():
    printed(*saving("r.zarr"))
    shutil.copytree("r.zarr", "copy.zarr")
    printed(*saving("copy.zarr"))
    Path("empty").touch()
    Path("link.csv").symlink_to("empty")
    for _ in range(2):
        printed("x.npy", "--histogram", "-o", "link.csv")
    assert Path("empty").read_text().startswith("variable,")


def test_overwrite_spares_inputs_and_devices():
    os.mkfifo("pipe.csv")
    assert "would change the input" in refusal(*saving("x.npy"), "--overwrite")
    assert "neither a file nor a folder" in refusal(*saving("pipe.csv"), "--overwrite")


def test_a_file_that_appears_during_the_work_is_kept(monkeypatch):
    write = output.Destination.write
    monkeypatch.setattr(
        output.Destination, "write", lambda *args: (Path("r.npy").write_text("mine"), write(*args))
    )
    assert "--overwrite" in refusal(*saving("r.npy"))
    assert Path("r.npy").read_text() == "mine"


def test_bench_keeps_a_file_that_is_not_its_results():
    Path("mine.json").write_text("{}")
    result = CliRunner().invoke(main, ["bench", "-o", "mine.json"])
    assert (result.exit_code, Path("mine.json").read_text()) == (1, "{}")
    assert "--overwrite" in result.stderr


@contextlib.contextmanager
def files_limited_to(size):
    """As `ulimit -f`. Writes then fail as they do on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_write_names_its_cause_and_leaves_the_old_output_and_nothing_else(name):
    printed(*saving(name))
    before = everything()
    with files_limited_to(4096):
        line = refusal(*saving(name, "max"))
    assert line == f"mgreduce: error: {name}: File too large"
    assert everything() == before
