"""Failures that are not the file's fault: their true cause, with no password in it."""

import fcntl
import gc
import resource
import traceback

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.files import remote
from mgreduce.files.redaction import redacted_url
from tests.files.support import assert_same, load, refusal, serving

VALUES = np.arange(1000)
SECRET = "hunter" + "2"  # Tracebacks quote this file.


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_WAIT", 0)
    np.save(tmp_path / "a.npy", VALUES)
    pytest.importorskip("zarr").create_array(tmp_path / "a.zarr", data=VALUES)
    with serving(tmp_path) as running:
        yield running


@pytest.mark.parametrize("faults", [[503, 429], ["drop"]], ids=str)
@pytest.mark.parametrize(("name", "ranges"), [("a.npy", True), ("a.npy", False), ("a.zarr", True)])
def test_any_request_may_fail_for_a_moment(server, name, ranges, faults):
    server.ranges, server.faults = ranges, [None] * 100
    load(f"{server.url}/{name}")
    for request in range(100 - len(server.faults)):
        server.faults = [None] * request + faults
        assert_same(load(f"{server.url}/{name}"), VALUES)


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_a_server_that_stays_down_is_the_cause(server, name):
    array = mg.open(f"{server.url}/{name}")
    server.faults = [503] * 1000
    assert "the server answered 503" in refusal(f"{server.url}/{name}")
    with pytest.raises(ValueError, match="the server answered 503"):
        array.compute()
    server.faults = []
    assert_same(array.compute(), VALUES)


def all_that_shows(error):
    """Its traceback, and the errors behind it, even those that Python would not print."""
    behind = filter(None, (error.__cause__, error.__context__))
    return "".join([repr(error), *traceback.format_exception(error), *map(all_that_shows, behind)])


@pytest.mark.parametrize("form", ["http://me:{0}@{1}/{2}", "http://{1}/{2}?sig=a%2F{0}&se=1"])
def test_passwords_and_signatures_are_hidden(server, tmp_path, form):
    def url(name):
        return form.format(SECRET, server.url.removeprefix("http://"), name)

    def check(action):
        with pytest.raises((OSError, ValueError), match=r"127\.0\.0\.1") as caught:
            action()
        assert SECRET not in all_that_shows(caught.value)

    (tmp_path / "bad.npy").write_bytes(b"\x93NUMPY damaged")
    np.savez(tmp_path / "two", a=[1], b=[2])
    (tmp_path / "t.csv").write_text("x\n1\n")
    for name in ("absent.npy", "absent.zarr", "bad.npy", "two.npz", "*.nc"):
        check(lambda name=name: load(url(name)))
    check(lambda: load(f"zip://a.npy::{url('absent.zip')}"))
    for name in ("a.npy", "a.zarr", "t.csv"):
        array = mg.open(url(name))
        assert array.compute()[-1] in (1, 999)
        assert SECRET not in repr(dict(array.dask))
    array = mg.open(url("a.npy"))
    for status in (403, 500):
        server.faults = [status] * 1000
        check(array.compute)
        check(lambda: load(url("a.npy")))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss?#@host/a.nc", "https://***@host/a.nc"),
        ("https://token@host/a.nc?signature", "https://***@host/a.nc?***"),
        ("s3://KEY:se/cret@bucket/a?.nc", "s3://***@bucket/a?.nc"),
        ("az://box/a.nc?sv=1&sig=x", "az://box/a.nc?***"),
        ("zip://a.csv::ftp://me:pw@host/a.zip", "zip://a.csv::ftp://***@host/a.zip"),
        ("http://host:80/a@2x/k=1/a.nc", "http://host:80/a@2x/k=1/a.nc"),
    ],
)
def test_what_is_hidden(url, shown):
    assert redacted_url(url) == shown


def test_a_password_may_hold_spaces():
    assert redacted_url("ftp://ann lee:open sesame@host/a b.nc") == "ftp://***@host/a b.nc"


def test_no_garbage_is_collected_while_h5py_waits_for_a_server(server, tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = VALUES
    collecting, opened = [], h5py.File.__init__

    def watched(*args, **options):
        collecting.append(gc.isenabled())
        opened(*args, **options)

    monkeypatch.setattr(h5py.File, "__init__", watched)
    assert_same(load(f"{server.url}/a.h5"), VALUES)
    assert set(collecting) == {False}
    assert gc.isenabled()


def test_a_file_that_its_writer_has_locked(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["x"] = VALUES
    with open(tmp_path / "a.h5", "rb") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        assert "a.h5: locked by a program that is writing it" in refusal(tmp_path / "a.h5")
    assert_same(load(tmp_path / "a.h5"), VALUES)


def test_a_full_temporary_folder_is_the_cause_until_there_is_room(tmp_path):
    values = np.zeros(1 << 19)
    np.savez_compressed(tmp_path / "a.npz", values)
    array, limits = mg.open(tmp_path / "a.npz"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))
    try:
        with pytest.raises(ValueError, match=r"a\.npz: no room for a temporary copy.*TMPDIR"):
            array.compute()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(array.compute(), values)
