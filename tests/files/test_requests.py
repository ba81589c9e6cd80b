"""Remote files are read with many requests in flight, and a read ends once it is not wanted."""

import concurrent.futures
import contextvars
import gzip
import io
import shutil
import threading
import time

import numpy as np
import pytest

from mgreduce.backends.ahead import UNWANTED, Cancelled
from mgreduce.files import hdf5_chunks, ranges, remote
from tests.files.support import assert_same, load, reader_of, serving

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

VALUES = np.random.default_rng(0).normal(size=(24, 2048))
ROW = (1, 2048)
PART = 1 << 14  # Bytes in a request: a row.


def write_hdf5(path, **how):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=VALUES, **how)


def write_netcdf3(path):
    with pytest.importorskip("scipy.io").netcdf_file(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("n", VALUES.shape[1])
        file.createVariable("time", "d", ("time",))[:] = range(len(VALUES))
        file.createVariable("x", "d", ("time", "n"))[:] = VALUES


def write_zarr(path, **how):
    zarr.create_array(path, data=VALUES, chunks=ROW, **how)


def write_zarr_zip(path):
    write_zarr(path.with_suffix(".unpacked"))
    shutil.make_archive(path.with_suffix(""), "zip", path.with_suffix(".unpacked"))


def write_shards_zip(path):
    with zarr.storage.ZipStore(path, mode="w") as store:
        write_zarr(store, shards=(12, 2048))


WRITERS = {
    "a.npy": lambda path: np.save(path, VALUES),
    "a.nc": write_netcdf3,
    "contiguous.h5": write_hdf5,
    "deflated.h5": lambda path: write_hdf5(path, chunks=ROW, compression=1, shuffle=True),
    "lzf.h5": lambda path: write_hdf5(path, chunks=ROW, compression="lzf", fletcher32=True),
    "a.zarr": write_zarr,
    "shards.zarr": lambda path: write_zarr(path, shards=(12, 2048)),
    "bz2.zarr": lambda path: write_zarr(path, zarr_format=2, compressors=numcodecs.BZ2()),
    "a.zip": write_zarr_zip,
    "shards.zip": write_shards_zip,
    "a.parquet": lambda path: pq.write_table(pa.table({"x": VALUES.ravel()}), path, 2048),
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_WAIT", 0)
    monkeypatch.setattr(ranges, "SERVER", ranges.SERVER._replace(gap=1 << 10, most=PART))
    with serving(tmp_path) as running:
        running.describe = lambda data: {"ETag": len(data)}
        yield running


def served(server, name):
    WRITERS[name](server.folder / name)
    reader = reader_of(f"{server.url}/{name}")
    server.peak = server.requests = 0
    return reader


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def read_with_many_in_flight(server, reader, key):
    """The server waits for them, so that a slow host changes nothing."""
    server.delay, server.never_held = 0.05, 4  # Two shards' indexes come first.
    server.is_answering.clear()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        values = pool.submit(reader.read, key)
        try:
            until(lambda: values.done() or server.peak >= 16)
        finally:
            server.is_answering.set()
    assert server.peak >= 16
    return values.result()


@pytest.mark.parametrize("name", WRITERS)
def test_one_thread_has_many_requests_in_flight(server, name):
    reader = served(server, name)
    server.faults = [None] * 4 + [503, "drop", None] * 2
    assert_same(read_with_many_in_flight(server, reader, np.s_[:]).reshape(VALUES.shape), VALUES)
    assert not server.faults


def test_rows_that_lie_far_apart_are_fetched_alone_and_at_once(server):
    values = read_with_many_in_flight(server, served(server, "a.npy"), np.s_[:, 5:9])
    assert_same(values, VALUES[:, 5:9])
    assert server.requests == len(VALUES) + 1  # And one for the version.


@pytest.mark.parametrize("name", ["a.npy", "deflated.h5", "a.parquet"])
def test_what_lies_together_is_one_request_and_one_check(server, monkeypatch, name):
    monkeypatch.setattr(ranges, "SERVER", ranges.SERVER._replace(gap=1 << 18, most=1 << 22))
    assert_same(served(server, name).read(np.s_[:]).reshape(VALUES.shape), VALUES)
    assert server.requests == 2


def test_a_header_is_fetched_once(server, monkeypatch):
    monkeypatch.setattr(ranges, "SERVER", ranges.SERVER._replace(most=1 << 22))
    WRITERS["a.npy"](server.folder / "a.npy")
    reader_of(f"{server.url}/a.npy")
    assert server.requests == 5  # Its version, a trial range, its version, the header, its version.


def test_a_stream_is_fetched_in_ever_longer_parts(server, monkeypatch):
    monkeypatch.setattr(ranges, "SERVER", ranges.SERVER._replace(most=1 << 22))
    np.save(data := io.BytesIO(), values := np.arange(1 << 20))
    (server.folder / "a.npy.gz").write_bytes(gzip.compress(data.getvalue(), 0))
    assert_same(load(f"{server.url}/a.npy.gz"), values)
    assert server.requests < values.nbytes >> 18


def test_requests_are_bounded_however_many_threads_read(server):
    reader = served(server, "a.npy")
    server.is_answering.clear()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = [pool.submit(reader.read, np.s_[:]) for _ in range(4)]
        try:
            until(lambda: server.peak >= remote.MOST_IN_FLIGHT)
            time.sleep(0.1)  # For any more to arrive.
        finally:
            server.is_answering.set()
    for result in results:
        assert_same(result.result(), VALUES)
    assert server.peak == remote.MOST_IN_FLIGHT == 64


def test_servers_that_need_a_login_for_each_thread_get_few():
    urls = ("sftp://host/a", "zip://a::ftp://host/b", "s3://box/a", "https://host/?ftp://a")
    assert [ranges.of_server(url).threads for url in urls] == [4, 4, 32, 32]


def read_until(is_unwanted, reader):
    def read():
        UNWANTED.set((is_unwanted,))
        return reader.read(np.s_[:])

    return contextvars.copy_context().run(read)


def assert_no_reader_is_left():
    assert not [each for each in threading.enumerate() if each.name.startswith("mgreduce-reader")]


@pytest.mark.parametrize("name", ["a.npy", "deflated.h5", "lzf.h5", "bz2.zarr", "a.parquet"])
def test_a_read_does_not_wait_for_a_silent_server_once_it_is_not_wanted(server, name):
    reader = served(server, name)
    server.is_answering.clear()
    with pytest.raises(Cancelled):
        read_until(lambda: server.waiting > 0, reader)
    assert_no_reader_is_left()
    server.is_answering.set()
    assert_same(reader.read(np.s_[:]).reshape(VALUES.shape), VALUES)


def test_nor_does_it_wait_to_try_again(server, monkeypatch):
    reader = served(server, "a.npy")
    monkeypatch.setattr(remote, "_FIRST_WAIT", 1000)
    server.faults = [503] * len(VALUES)
    looks = iter(range(200))  # Enough for every thread to have had its answer.
    with pytest.raises(Cancelled):
        read_until(lambda: not server.faults and next(looks, None) is None, reader)
    assert server.requests == len(VALUES)


@pytest.mark.parametrize("name", ["a.npy", "deflated.h5", "a.zarr", "shards.zarr", "a.parquet"])
def test_a_read_from_a_disk_ends_between_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(ranges, "DISK", ranges.DISK._replace(most=PART))
    monkeypatch.setattr(hdf5_chunks, "_SMALLEST_CHUNK", 0)
    monkeypatch.setattr("mgreduce.files.parquet._BATCH_ROWS", 2048)
    WRITERS[name](tmp_path / name)
    reader, answers = reader_of(tmp_path / name), iter([False] * 5 + [True])
    with pytest.raises(Cancelled):
        read_until(answers.__next__, reader)


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("fate", ["corrupt", "gone"])
@pytest.mark.parametrize("name", ["a.zarr", "deflated.h5"])
def test_a_bad_block_in_mid_stream_is_one_line(server, monkeypatch, name, fate, is_remote):
    monkeypatch.setattr(hdf5_chunks, "_SMALLEST_CHUNK", 0)
    WRITERS[name](server.folder / name)
    file = server.folder / name / ("c/13/0" if name == "a.zarr" else "")
    if fate == "corrupt":
        data = file.read_bytes()
        middle = len(data) // 2
        file.write_bytes(
            data[:middle] + (b"" if name == "a.zarr" else bytes(9) + data[middle + 9 :])
        )
    reader = reader_of(f"{server.url if is_remote else server.folder}/{name}")
    assert_same(reader.read(np.s_[:2]), VALUES[:2])
    if fate == "gone":
        file.unlink()
    cause = "corrupt" if fate == "corrupt" else "has changed|No such file|404"
    with pytest.raises((ValueError, FileNotFoundError), match=cause) as caught:
        reader.read(np.s_[:])
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)
    assert_no_reader_is_left()
