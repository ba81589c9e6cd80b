import functools
import http.server
import os
import threading

import numpy as np
import pytest

from mgreduce import files
from tests.files.support import assert_same, dataset, load, refusal
from tests.files.test_arrays import CUBE, write_climate


def write(path, values, dims=("time", "x"), units="K", **coordinates):
    xr = pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    data = xr.Dataset({"v": (dims, np.array(values), {"units": units})}, coordinates)
    data.to_netcdf(path, engine="h5netcdf")


def test_a_glob_is_joined_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        np.save(tmp_path / f"part{number}.npy", np.full((number, 2), number))
    assert load(tmp_path / "part*.npy")[:, 0].tolist() == [1, 2, 2] + [10] * 10
    assert load([tmp_path / "part2.npy", tmp_path / "part1.npy"], chunks=1).shape == (3, 2)


def test_a_file_given_twice_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    assert "a.npy: given twice" in refusal([tmp_path / "a.npy", tmp_path / "*.npy"])
    (tmp_path / "latest.npy").symlink_to("a.npy")
    assert f"latest.npy: the same file as {tmp_path}/a.npy" in refusal(tmp_path / "*.npy")


def test_names_that_look_like_globs_and_globs_that_match_nothing(tmp_path):
    np.save(tmp_path / "a[1].npy", CUBE)
    assert_same(load(tmp_path / "a[1].npy"), CUBE)
    with pytest.raises(FileNotFoundError, match="no file matches"):
        files.open(tmp_path / "*.nc")
    assert "neither Zarr nor Parquet" in refusal(tmp_path)


def test_a_pipe_is_refused_unopened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "save it to a file" in refusal(tmp_path / "pipe")


def test_shapes_that_differ_name_both_files(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    np.save(tmp_path / "b.npy", np.ones((2, 4)))
    message = refusal(tmp_path / "*.npy")
    assert f"b.npy: 'data' has shape (2, 4), but (2, 3) in {tmp_path}/a.npy" in message


def test_types_widen_but_never_round(tmp_path):
    np.save(tmp_path / "a.npy", np.float32([0.5]))
    np.save(tmp_path / "b.npy", np.int64([2**53]))
    assert_same(load(tmp_path / "*.npy"), [0.5, 2**53])
    np.save(tmp_path / "c.npy", np.int64([2**53 + 1]))
    assert "c.npy: 'data' holds 9007199254740993" in refusal(tmp_path / "*.npy")


def test_tables_are_joined_by_column_name(tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "a.csv").write_text(f"x,n,m,only\n1,{2**60 + 1},1,5\nNA,2,1,6\n")
    (tmp_path / "b.csv").write_text("n;m;x\n;oops;0,5\n")
    assert_same(load(tmp_path / "*.csv", "x"), [1, np.nan, 0.5])
    assert load(tmp_path / "*.csv", "n").tolist() == [2**60 + 1, 2, None]
    assert "b.csv: line 2, column 'm'" in refusal(tmp_path / "*.csv", "m")
    with pytest.warns(UserWarning, match=r"in 1 of 2 files; not in .*b\.csv"):
        files.open(tmp_path / "*.csv", "only")


def test_files_join_along_the_coordinate_that_differs(tmp_path):
    write(tmp_path / "a.nc", [[1, 2]], time=[0], x=[0, 1])
    write(tmp_path / "later.nc", [[3, 4]], time=[1], x=[0, 1])
    write(tmp_path / "beside.nc", [[5]], time=[0], x=[2])
    write(tmp_path / "again.nc", [[6, 7]], time=[0], x=[0, 1])
    joined = {
        n: load([tmp_path / "a.nc", tmp_path / f"{n}.nc"]) for n in ("later", "beside", "again")
    }
    assert joined["later"].tolist() == [[1, 2], [3, 4]]
    assert joined["beside"].tolist() == [[1, 2, 5]]
    assert joined["again"].tolist() == [[[1, 2]], [[6, 7]]]


def test_files_on_other_grids_or_in_other_units_are_refused(tmp_path):
    write(tmp_path / "a.nc", [[1, 2]], time=[0], x=[0, 1])
    write(tmp_path / "b.nc", [[1, 2]], time=[1], x=[5, 6])
    write(tmp_path / "c.nc", [[1, 2]], units="degC", time=[1], x=[0, 1])
    assert "b.nc: 'v' has other coordinates along 'x'" in refusal(tmp_path / "[ab].nc")
    assert "c.nc: 'v' has units 'degC', but 'K'" in refusal(tmp_path / "[ac].nc")


def test_each_file_may_count_time_from_its_own_start(tmp_path):
    pytest.importorskip("cftime")
    for year in (2000, 2001):
        time = ("time", [0], {"units": f"days since {year}-01-01", "calendar": "360_day"})
        write(tmp_path / f"{year}.nc", [[1, 2]], time=time)
    assert dataset(tmp_path / "*.nc").variables["time"].values().tolist() == [0, 360]


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


class RangeHandler(Handler):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            part = file.read()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)


@pytest.fixture(params=["memory", Handler, RangeHandler])
def publish(request, tmp_path):
    """Makes the folder's files available at a URL."""
    fsspec = pytest.importorskip("fsspec")
    if request.param == "memory":
        memory = fsspec.filesystem("memory")

        def upload():
            memory.put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
            return f"memory://{tmp_path.name}"

        yield upload
        memory.rm(f"/{tmp_path.name}", recursive=True)
        return
    pytest.importorskip("aiohttp")
    handler = functools.partial(request.param, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield lambda: f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls(tmp_path, publish):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for name in ("a1.npy", "a2.npy"):
        np.save(tmp_path / name, CUBE)
    np.savez_compressed(tmp_path / "a.npz", CUBE)
    (tmp_path / "t.csv").write_text("x\n1\n2\n")
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "t.parquet")
    kinds = ("scipy", "h5netcdf", "zarr2")
    for kind in kinds:
        write_climate(tmp_path / kind, kind)
    url = publish()
    assert_same(load(f"{url}/a*.npy", chunks="200B"), np.concatenate([CUBE, CUBE]))
    assert_same(load(f"{url}/a.npz"), CUBE)
    assert_same(load([f"{url}/t.csv", f"{url}/t.parquet"]), [1, 2, 1, 2])
    for kind in kinds:
        slash = "/" * (kind == "zarr2")
        assert_same(load(f"{url}/{kind}{slash}", "packed"), load(tmp_path / kind, "packed"))
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        files.open(f"{url}/absent.npy")


def test_members_of_an_archive(tmp_path):
    pytest.importorskip("fsspec")
    np.savez(tmp_path / "a.zip", a=[1], b=[2])
    assert load(f"zip://*.npy::{tmp_path}/a.zip.npz").tolist() == [1, 2]
