"""A file is what it was when it was opened."""

import gzip
import io
import os
import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.files import ranges, zarr_bytes
from mgreduce.files.locate import locate
from mgreduce.files.version import Version
from tests.files.support import assert_same, load, serving

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

CHANGED = "has changed since it was opened"


def write_gzip(path, values):
    np.save(data := io.BytesIO(), values)
    path.write_bytes(gzip.compress(data.getvalue(), 0))


def write_hdf5(path, values, **how):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **how)


def write_netcdf3(path, values):
    with pytest.importorskip("scipy.io").netcdf_file(path, "w") as file:
        file.createDimension("n", len(values))
        file.createVariable("x", "d", ("n",))[:] = values


def write_zarr(path, values, **how):
    zarr.create_array(path, data=values, chunks=(2,), overwrite=True, **how)


def write_zarr_zip(path, values):
    write_zarr(path.with_suffix(""), values)
    shutil.make_archive(path.with_suffix(""), "zip", path.with_suffix(""))


def write_parts(path, values):
    path.mkdir(exist_ok=True)
    pq.write_table(pa.table({"x": values}), path / "part.parquet")


WRITERS = {
    "a.npy": np.save,
    "a.npy.gz": write_gzip,
    "a.npz": np.savez_compressed,
    "a.csv": lambda path, values: np.savetxt(path, values, header="x", comments=""),
    "a.nc": write_netcdf3,
    "a.h5": write_hdf5,
    "chunked.h5": lambda path, values: write_hdf5(path, values, chunks=(2,)),
    "a.parquet": lambda path, values: pq.write_table(pa.table({"x": values}), path),
    "parts": write_parts,
    "a.zarr": write_zarr,
    "two.zarr": lambda path, values: write_zarr(path, values, zarr_format=2),
    "shards.zarr": lambda path, values: write_zarr(path, values, shards=(4,)),
    "a.zip": write_zarr_zip,
}
ONES, TWOS = np.full(8, 1.5), np.full(8, 2.5)


@pytest.fixture(params=["disk", "web"])
def place(request, tmp_path):
    if request.param == "disk":
        yield tmp_path
        return
    with serving(tmp_path) as server:
        yield server.url


def assert_stale(array):
    with pytest.raises(ValueError, match=CHANGED):
        array.compute(scheduler="synchronous")


@pytest.mark.parametrize("name", WRITERS)
def test_a_rewritten_file_is_an_error_and_gets_a_new_name(tmp_path, place, name):
    if name == "parts" and place != tmp_path:
        pytest.skip("this server lists no folders")
    WRITERS[name](tmp_path / name, ONES)
    old = mg.open(f"{place}/{name}")
    assert_same(pickle.loads(pickle.dumps(old)).compute(), ONES)
    assert mg.open(f"{place}/{name}").name == old.name
    WRITERS[name](tmp_path / name, TWOS)
    assert_stale(old)
    new = mg.open(f"{place}/{name}")
    assert new.name != old.name
    assert_same(new.compute(), TWOS)


def test_a_file_that_keeps_its_size_and_date_or_is_replaced(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.ones(4))
    np.save(tmp_path / "b.npy", np.ones(4))
    old, status = mg.open(path), path.stat()
    np.save(path, np.ones(4, np.int64))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_stale(old)
    old = mg.open(path)
    (tmp_path / "b.npy").replace(path)
    assert_stale(old)


def test_a_write_during_a_read_is_found(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    [source] = locate(tmp_path / "a")
    with pytest.raises(ValueError, match=CHANGED), source.open():
        (tmp_path / "a").write_bytes(b"new")


def test_chunks_that_were_read_do_not_follow_the_file(tmp_path):
    np.save(tmp_path / "a.npy", ONES)
    held = mg.open(tmp_path / "a.npy").persist(scheduler="synchronous")
    np.save(tmp_path / "a.npy", TWOS)
    assert_same(held.compute(), ONES)


def test_narrow_chunks_are_read_in_slabs(tmp_path, monkeypatch):
    values = np.arange(7 * 5 * 20).reshape(7, 5, 20)
    np.save(tmp_path / "a.npy", values)
    monkeypatch.setattr(ranges, "DISK", ranges.DISK._replace(gap=400, most=500))
    assert_same(load(tmp_path / "a.npy", chunks=(7, 5, 3)), values)


def test_hosts_need_not_agree_on_device_or_inode(tmp_path):
    ours = tmp_path.stat()
    times = {key: getattr(ours, key) for key in ("st_ctime", "st_ctime_ns", "st_mtime_ns")}
    theirs = os.stat_result((ours.st_mode, 1, 2, *ours[3:]), times)
    assert Version.of_status(theirs) == Version.of_status(ours)


def test_a_stamp_in_whole_seconds_is_waited_out(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 100.25)
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    for written in ("Thu, 01 Jan 1970 00:01:40 GMT", "Thu, 01 Jan 1970 00:01:39 GMT"):
        Version.of_info({"size": 1, "Last-Modified": written}).settle()
    assert len(waits) == 1
    assert 0.75 < waits[0] < 1


@pytest.mark.parametrize(("before", "after"), [(1, 2), (1, 0), (0, 1)])
def test_one_zarr_chunk_rewritten_removed_or_added(tmp_path, place, before, after):
    write_zarr(tmp_path / "a.zarr", np.array([5, 5, before, before]))
    old = mg.open(f"{place}/a.zarr")
    zarr.open_array(tmp_path / "a.zarr", mode="r+")[2:] = after
    assert_stale(old)
    assert mg.open(f"{place}/a.zarr").name != old.name
    assert load(f"{place}/a.zarr").tolist() == [5, 5, after, after]


@pytest.mark.parametrize("version", [2, 3])
def test_only_a_zarr_array_s_own_metadata_matters(tmp_path, version):
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=version)
    array = group.create_array("x", data=ONES)
    old = mg.open(tmp_path / "a.zarr", "x")
    group.create_array("y", data=TWOS)
    group.attrs["history"] = "y added"
    assert_same(old.compute(), ONES)
    array.attrs["scale_factor"] = 2.0
    assert_stale(old)


def test_a_remote_store_of_too_many_chunks_to_ask_about(tmp_path, monkeypatch):
    monkeypatch.setattr(zarr_bytes, "_MOST_ASKED", 1)
    array = zarr.create_array(f"memory://{tmp_path.name}", data=ONES, chunks=(2,))
    old = mg.open(f"memory://{tmp_path.name}")
    assert_same(old.compute(), ONES)
    array[:2] = 7
    assert_stale(old)


def test_a_rewritten_store_is_persisted_anew_on_a_live_cluster(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("mgreduce.files.stored._MOST_INLINED", 0)
    write_zarr(tmp_path / "a.zarr", ONES)
    with distributed.Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0"):
        old = mg.open(tmp_path / "a.zarr").persist()
        assert mg.sum(old).compute() == 12
        zarr.open_array(tmp_path / "a.zarr", mode="r+")[:] = TWOS
        assert mg.sum(mg.open(tmp_path / "a.zarr").persist()).compute() == 20


@pytest.mark.parametrize("header", [None, "ETag"])
def test_a_server_with_no_steady_version_is_known_by_its_bytes(tmp_path, header):
    with serving(tmp_path) as server:
        server.describe = lambda data: {header: time.time_ns()} if header else {}
        np.save(tmp_path / "a.npy", ONES)
        old = mg.open(f"{server.url}/a.npy")
        np.save(tmp_path / "a.npy", TWOS)
        new = mg.open(f"{server.url}/a.npy")
        assert new.name != old.name
        assert_same(old.compute(), ONES)  # From the copy that this process holds.
        assert_same(new.compute(), TWOS)
        for number in range(8):  # Now it has to fetch it again, as a worker would.
            load(f"{server.url}/a.npy?other={number}")
        assert_stale(old)


FORKS = """
import gc, os, sys, numpy as np, mgreduce as mg
arrays = [mg.open(path, chunks="1MB") for path in sys.argv[1:]]
def check():
    for array in arrays:
        assert np.array_equal(array.compute(scheduler="synchronous"), np.arange(500_000))
check()
children = []
for _ in range(4):
    if not (child := os.fork()):
        gc.collect()
        check()
        sys.exit()
    children.append(child)
assert not any([os.waitpid(child, 0)[1] for child in children])
check()
"""


def test_forked_children_share_nothing(tmp_path):
    values = np.arange(500_000)
    write_gzip(tmp_path / "a.npy.gz", values)
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(125_000,))
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a.zarr")
    with serving(tmp_path) as server:
        names = ("a.npy.gz", "a.zarr", "a.zip")
        paths = [f"{place}/{name}" for place in (tmp_path, server.url) for name in names]
        subprocess.run([sys.executable, "-c", FORKS, *paths], check=True, timeout=120)
