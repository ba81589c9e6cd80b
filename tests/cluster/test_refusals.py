"""A cluster that cannot do the work is refused before any is sent, with the cause."""

import contextlib
import socket

import dask
import distributed
import numpy as np
import pytest
from click.testing import CliRunner

import mgreduce as mg
from mgreduce.backends.cuda.probe import gpu_available
from mgreduce.cli import main
from mgreduce.cli.connect import connect
from tests.cluster.processes import DASK, ON_LOOPBACK, address_in, running, wait_until
from tests.cluster.samples import lazy

IMPATIENT = {"distributed.comm.timeouts.connect": "1s"}


def enter(scheduler, **options):
    with connect(**{"workers": None, "scheduler": scheduler, "device": None, **options}) as session:
        return session.description


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    file = tmp_path_factory.mktemp("scheduler") / "scheduler.json"
    with running(*DASK, "scheduler", *ON_LOOPBACK, "--port", "0", "--scheduler-file", file):
        yield address_in(file)


@contextlib.contextmanager
def worker(scheduler, folder):
    """A worker that imports from `folder` before anywhere else."""
    with distributed.Client(scheduler) as client:
        with running(*DASK, "worker", scheduler, *ON_LOOPBACK, "--no-nanny", cwd=folder):
            (address,) = wait_until(client.nthreads)
            yield address
        wait_until(lambda: not client.nthreads())


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_an_unreachable_scheduler(listens):
    with socket.socket() as server, dask.config.set(IMPATIENT):
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"cannot reach a scheduler at {address}"):
            enter(address)


@pytest.mark.parametrize("text", [None, "", "[]", "{}", "\xff"])
def test_a_missing_or_bad_scheduler_file(tmp_path, text):
    path = tmp_path / "scheduler.json"
    if text is not None:
        path.write_text(text, encoding="latin-1")
    with pytest.raises(ValueError, match="scheduler file"):
        enter(str(path))


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1", "tcp://127.0.0.1:port", "127.0.0.1:99999", "http://127.0.0.1:1"]
)
def test_a_malformed_address(address):
    with pytest.raises(ValueError, match="an address such as tcp://HOST:8786"):
        enter(address)


def test_a_scheduler_without_workers(scheduler):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        pytest.raises(RuntimeError, match="the scheduler has no workers; start one"),
    ):
        enter(scheduler)
    result = CliRunner().invoke(main, ["doctor", "--scheduler", scheduler])
    assert result.exit_code == 1
    assert f"dask worker {scheduler}" in result.stdout


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ModuleNotFoundError(\"No module named 'mgreduce'\")", "cannot import mgreduce"),
        ("__version__ = '0.0.1'", f"has mgreduce 0.0.1, and this client has {mg.__version__}"),
    ],
    ids=["missing", "other-version"],
)
def test_a_worker_without_this_mgreduce(scheduler, tmp_path, source, words):
    (tmp_path / "mgreduce.py").write_text(source)
    with worker(scheduler, tmp_path) as address:
        for call in (
            lambda: enter(scheduler),
            lambda: mg.submit(mg.sum, np.ones(3)),
            lambda: mg.sum(lazy()).compute(),
        ):
            with pytest.raises(RuntimeError, match=f"worker {address} {words}"):
                call()
        result = CliRunner().invoke(main, ["doctor", "--scheduler", scheduler])
        assert result.exit_code == 1
        assert words in result.stdout


def test_a_worker_without_the_file_or_a_gpu(scheduler, tmp_path, monkeypatch):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir()
    there.mkdir()
    monkeypatch.chdir(here)
    path = "/proc/self/cwd/x.npy"  # One path, and another file for each process.
    np.save(path, np.ones(3))
    with worker(scheduler, there) as address:
        with pytest.raises(FileNotFoundError, match=f"worker {address} cannot see {path}"):
            enter(scheduler, paths=[path])
        np.save(there / "x.npy", np.ones(4))
        with pytest.raises(FileNotFoundError, match="has a different file"):
            enter(scheduler, paths=[path])
        assert enter(scheduler, paths=["x.npy", str(here)], device="cpu") == "cpu, 1 worker"
        if not gpu_available():
            with pytest.raises(RuntimeError, match=f"'cuda' cannot be used on worker {address}"):
                enter(scheduler, device="cuda")


def test_a_scheduler_without_mgreduce(tmp_path):
    (tmp_path / "mgreduce.py").write_text("raise ModuleNotFoundError('mgreduce')")
    file = tmp_path / "scheduler.json"
    options = (*ON_LOOPBACK, "--port", "0", "--scheduler-file", file)
    with (
        running(*DASK, "scheduler", *options, cwd=tmp_path),
        distributed.Client(address_in(file)),
        pytest.raises(RuntimeError, match="the scheduler cannot import mgreduce"),
    ):
        mg.submit(mg.sum, lazy())
