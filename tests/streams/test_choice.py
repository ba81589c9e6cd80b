"""Where `device="auto"` takes host data, and when the command starts the GPUs."""

import contextlib
import importlib.machinery
import sys
from types import SimpleNamespace

import dask
import dask.array as da
import pytest

import mgreduce as mg
from mgreduce.backends.cuda import runtime
from mgreduce.cli import gpu_choice
from mgreduce.cli.connect import Session
from mgreduce.execute import device_choice
from tests.cli.support import printed
from tests.custom.samples import peaks
from tests.oracle import assert_same
from tests.samples import sample
from tests.streams.support import saved

LARGE = sample("f4", (600, 512))  # too large for a remembered plan

CALLS = {
    "sum": (mg.sum, False),
    "argmax": (mg.argmax, False),
    "prod": (mg.prod, False),
    "scan": (mg.cumsum, False),
    "custom": (peaks, False),
    "std": (mg.std, False),
    "columns": (lambda x, **how: mg.sum(x, 0, **how), False),
    "where": (lambda x, **how: mg.sum(x, where=LARGE > 0, **how), False),
    "complex sum": (lambda x, **how: mg.sum(x.view("c8"), **how), False),
    "complex std": (lambda x, **how: mg.std(x.view("c8"), **how), True),
    "complex columns": (lambda x, **how: mg.sum(x.view("c8"), 0, **how), True),
    "groups": (lambda x, **how: mg.groupby(x, [0, 1] * 300, "sum", axis=0, **how)[0], False),
    "median": (mg.median, True),
}


@pytest.fixture
def sends(monkeypatch):
    calls, send = [], runtime.Runtime.send
    monkeypatch.setattr(runtime.Runtime, "send", lambda *given: calls.append(1) or send(*given))
    return calls


@pytest.mark.parametrize("call", CALLS)
def test_a_started_gpu_takes_what_it_is_faster_at(cuda, monkeypatch, sends, call):
    function, goes = CALLS[call]
    monkeypatch.setattr(runtime, "_started", {0})
    expected = function(LARGE)
    assert not sends  # It is small.
    monkeypatch.setattr(device_choice, "LEAST_BYTES", 1000)
    assert_same(function(LARGE), expected)
    assert bool(sends) == goes


def test_a_gpu_that_is_full_or_not_started_is_left_alone(cuda, monkeypatch, sends):
    monkeypatch.setattr(device_choice, "LEAST_BYTES", 1000)
    monkeypatch.setattr(runtime, "_started", {0})
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "ROOM_BYTES", 1 << 50)
        mg.median(LARGE)
    with dask.config.set(scheduler="threads"):
        mg.std(da.from_array(LARGE, 300)).compute()
    monkeypatch.setattr(runtime, "_started", set())
    mg.median(LARGE)
    assert not sends


@pytest.fixture
def host_with_gpus(monkeypatch):
    """Notes each cluster that is asked for, and computes on threads."""
    asked = []

    def connect(workers, scheduler, device, *_):
        asked.append((workers, device))
        return contextlib.nullcontext(Session("three GPUs"))

    probe = SimpleNamespace(gpu_available=lambda: True, device_count=lambda: 3)
    found = SimpleNamespace(__spec__=importlib.machinery.ModuleSpec("dask_cuda", None))
    monkeypatch.setitem(sys.modules, "dask_cuda", found)
    monkeypatch.setattr(gpu_choice, "probe", probe)
    monkeypatch.setattr(gpu_choice, "connect", connect)
    # Between what the file's plain statistics and its others would save.
    saving = LARGE.nbytes / gpu_choice.CPU_COUNT / gpu_choice.PLAIN_BYTES
    monkeypatch.setattr(gpu_choice, "START_SECONDS", 2 * saving)
    return asked


@pytest.mark.parametrize(
    ("flags", "starts"),
    [("", False), ("--axis 0", True), ("--stat median", True), ("--axis 0 --device cpu", False)],
)
def test_the_command_starts_every_gpu_if_that_pays(host_with_gpus, tmp_path, flags, starts):
    last_line = printed(saved(tmp_path, LARGE), *flags.split()).splitlines()[-1]
    assert host_with_gpus == [(3, "cuda")] * starts
    assert ("on three GPUs" if starts else "on cpu, ") in last_line


def test_threads_do_the_work_if_the_gpus_do_not_start(host_with_gpus, tmp_path, monkeypatch):
    def refuse(*_):
        raise RuntimeError("all devices are busy")

    monkeypatch.setattr(gpu_choice, "connect", refuse)
    output = printed(saved(tmp_path, LARGE), "--stat", "median")
    assert "no GPU workers were used: all devices are busy" in output
    assert str(mg.median(LARGE)) in output


@pytest.mark.gpu
def test_the_command_says_that_it_used_the_gpus(tmp_path, monkeypatch):
    path = saved(tmp_path, LARGE)
    *on_threads, _ = printed(path, "--axis", "0").splitlines()
    monkeypatch.setattr(gpu_choice, "START_SECONDS", 0)
    *on_gpus, last_line = printed(path, "--axis", "0").splitlines()
    assert on_gpus == on_threads
    assert " on cuda (" in last_line
