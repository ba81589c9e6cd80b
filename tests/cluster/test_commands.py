"""`mgreduce cluster`, `doctor` and `demo`, and `reduce` on a cluster, as real processes."""

import contextlib
import json
import os
import pty
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import distributed
import numpy as np
import psutil
import pytest

import mgreduce as mg
from mgreduce.backends.cuda import probe
from mgreduce.cli import doctor
from mgreduce.clusters.credentials import credentials
from tests.cluster.processes import (
    MGREDUCE,
    PATIENCE,
    ROOT,
    alive,
    listening_hosts,
    run,
    running,
    wait_until,
)
from tests.cluster.samples import SUM, VALUES

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

# What `reduce` does, on work that lasts until the test ends it.
HELD_WORK = """
import pathlib, sys
import mgreduce as mg
from mgreduce.cli.connect import connect
from tests.cluster.samples import Gate, lazy
folder, place = sys.argv[1:]
workers, scheduler = (int(place), None) if place.isdigit() else (None, place or None)
try:
    with connect(workers=workers, scheduler=scheduler, device="cpu") as session:
        print(session.compute(mg.sum(Gate(pathlib.Path(folder)).hold(lazy())), progress=True))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    file = tmp_path_factory.mktemp("served") / "scheduler.json"
    options = ("--workers", "2", "--device", "cpu", "--scheduler-file", file)
    with running(*MGREDUCE, "cluster", *options, **PIPES) as process:
        yield SimpleNamespace(process=process, file=file, address=process.stdout.readline().strip())


def interrupt(process):
    """Press Ctrl-C, which reaches the whole group, and wait until all of it has gone."""
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=PATIENCE)
    wait_until(lambda: not any(map(alive, family)))
    return output


def test_cluster_prints_its_address_and_listens_on_loopback(served):
    assert served.address.startswith("tls://127.0.0.1:")
    assert listening_hosts(served.process.pid) == {"127.0.0.1"}


def test_reduce_on_a_running_cluster(served, tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    options = ("--stat", "sum", "--json", "--chunks", "4KiB", "--scheduler", served.file)
    result = run(*MGREDUCE, "reduce", "x.npy", *options, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (0, "")
    assert list(json.loads(result.stdout).values()) == [{"sum": SUM}]


def test_doctor_lists_the_workers(served):
    result = run(*MGREDUCE, "doctor", "--scheduler", served.address)
    workers = [line for line in result.stdout.splitlines() if line.split()[:2] == ["ok", "worker"]]
    assert (result.returncode, len(workers)) == (0, 2)
    assert all(f"mgreduce {mg.__version__}, Python 3." in line for line in workers)


def test_long_work_shows_progress_on_a_terminal(served, gate):
    screen, terminal = pty.openpty()
    program = (sys.executable, "-c", HELD_WORK, gate.folder, served.address)
    with running(*program, stdout=subprocess.PIPE, stderr=terminal, TERM="xterm") as process:
        os.close(terminal)
        shown = b""
        while b"Reducing" not in shown:
            shown += os.read(screen, 4096)
        gate.open()
        with contextlib.suppress(OSError):  # Raised when the other end closes.
            while os.read(screen, 4096):
                pass
        os.close(screen)
        assert float(process.stdout.read()) == SUM


def test_ctrl_c_cancels_the_work_on_a_running_cluster(served, gate):
    with running(sys.executable, "-c", HELD_WORK, gate.folder, served.address, **PIPES) as process:
        wait_until(gate.reached)
        assert interrupt(process) == ("", "")
    with distributed.Client(served.address, security=credentials(served.file)) as client:
        wait_until(lambda: not any(client.processing().values()))
        assert len(client.nthreads()) == 2


def test_ctrl_c_ends_a_served_cluster(served):
    """After the other tests of `served`."""
    output, messages = interrupt(served.process)
    assert (served.process.returncode, output, messages.count("\n")) == (0, "", 2)
    assert not served.file.exists()


def test_cluster_does_not_overwrite_another_kind_of_file(tmp_path):
    (file := tmp_path / "results.json").write_text('{"mean": 1}')
    result = run(*MGREDUCE, "cluster", "--scheduler-file", file)
    assert (result.returncode, file.read_text()) == (2, '{"mean": 1}')
    assert "not a scheduler file" in result.stderr


def test_a_stale_scheduler_file_is_replaced_and_goes_when_the_terminal_closes(tmp_path):
    (file := tmp_path / "scheduler.json").write_text('{"address": "tcp://127.0.0.1:1"}')
    options = ("--workers", "1", "--device", "cpu", "--scheduler-file", file)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    (private := tmp_path / "private").mkdir()
    places = dict.fromkeys(["TMPDIR", "XDG_STATE_HOME"], str(private))
    with running(*MGREDUCE, "cluster", *options, **PIPES, **places) as process:
        signal.signal(signal.SIGHUP, before)
        address = process.stdout.readline().strip()
        assert json.loads(file.read_text()) == {"address": address}
        assert len(list(private.rglob("*.pem"))) == 1
        os.killpg(process.pid, signal.SIGHUP)
        assert process.communicate(timeout=PATIENCE)[1].count("\n") == 2
    assert not file.exists()
    assert [path.name for path in private.rglob("*")] == ["mgreduce", socket.gethostname()]


@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_leaves_nothing_of_a_local_cluster(gate, moment):
    with running(sys.executable, "-c", HELD_WORK, gate.folder, "1", **PIPES) as process:
        if moment == "starting":  # The first child is multiprocessing's resource tracker.
            wait_until(lambda: len(psutil.Process(process.pid).children()) > 1)
        else:
            wait_until(gate.reached)
        assert interrupt(process) == ("", "")
        assert process.returncode == 130


def test_doctor_passes_on_this_machine():
    result = run(*MGREDUCE, "doctor")
    assert result.returncode == 0, result.stdout
    assert "a trial sum was exact" in result.stdout


@pytest.mark.parametrize(("driver", "extra"), [((12, 4), "cuda12"), ((13, 0), "cuda13")])
def test_doctor_names_the_extra_that_fits_the_driver(monkeypatch, driver, extra):
    monkeypatch.setattr(probe, "driver_version", lambda: driver)
    monkeypatch.setattr(probe, "gpu_problem", lambda: "CuPy is not installed")
    monkeypatch.setitem(sys.modules, "cupy", None)
    finding = list(doctor._gpu_findings())[-1]
    assert finding.status == "absent"
    assert finding.fix.endswith(f"-m pip install '{ROOT}[{extra}]'")


def test_doctor_reports_a_package_that_fails_to_load(tmp_path):
    (tmp_path / "cftime.py").write_text("raise ImportError('built for another NumPy')")
    result = run(*MGREDUCE, "doctor", cwd=tmp_path)
    assert result.returncode == 1
    assert "built for another NumPy" in result.stdout
    assert f"pip install '{ROOT}[files]'" in result.stdout


def test_demo():
    result = run(*MGREDUCE, "demo", "--device", "cpu")
    assert result.returncode == 0, result.stderr
    assert "cpu, 2 workers" in result.stdout
    assert "mgreduce 6 of 6" in result.stdout
    assert result.stderr.count("\n") == 1
