"""A signal ends a command with that signal's status, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from mgreduce.cli import job
from mgreduce.files import writers
from tests.cli.support import invoke, printed
from tests.cluster.processes import PATIENCE, running, wait_until

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]

# The command, with threads that go on writing temporary data after the signal has come.
SLOW_MEDIAN = """
import pathlib, time
from mgreduce.cli import main
from mgreduce.execute.scratch import ScratchFile
append = ScratchFile.append
ScratchFile.append = lambda *how: (append(*how), pathlib.Path("begun").touch(), time.sleep(0.4))[0]
main("reduce x.npy --stat median --axis 0 --chunks 16kB".split())
"""


@pytest.fixture(autouse=True)
def _input_and_default_signals(folder):
    np.save("x.npy", np.ones((200, 200)))
    # The tests may run in the background or under nohup, where some are ignored.
    before = {number: signal.signal(number, signal.SIG_DFL) for number in SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", SIGNALS)
def test_during_a_median_through_temporary_files(number):
    Path("tmp").mkdir()
    how = {"stderr": subprocess.PIPE, "TMPDIR": os.path.abspath("tmp")}
    with running(sys.executable, "-c", SLOW_MEDIAN, **how) as process:
        wait_until(Path("begun").exists)
        process.send_signal(number)
        messages = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, messages.strip()) == (128 + number, "mgreduce: error: interrupted")
    assert os.listdir("tmp") == []


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("name", ["r.nc", "r.zarr", "r.csv"])
def test_during_output(monkeypatch, name, number):
    pytest.importorskip("xarray")
    printed("x.npy", "-o", name)
    before = sorted(Path().rglob("*"))
    for step in ("_to_xarray", "_inert"):
        monkeypatch.setattr(writers, step, lambda _: signal.raise_signal(number))
    assert invoke("x.npy", "-o", name).exit_code == 128 + number
    assert sorted(Path().rglob("*")) == before


def test_a_second_signal_lets_the_cleaning_finish_even_if_a_library_renames_the_first(monkeypatch):
    def run(query):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt as error:
            signal.raise_signal(signal.SIGHUP)
            Path("cleaned").touch()
            raise RuntimeError("something went wrong") from error

    monkeypatch.setattr(job, "run", run)
    assert (invoke("x.npy").exit_code, Path("cleaned").exists()) == (143, True)


def test_a_signal_that_lands_in_a_finalizer_is_not_lost(monkeypatch):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(job, "run", lambda query: (bool(Garbage()), time.sleep(PATIENCE)))
    assert invoke("x.npy").exit_code == 143


def test_nohup_is_respected(monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr(job, "run", lambda query: signal.raise_signal(signal.SIGHUP))
    assert invoke("x.npy").exit_code == 0
