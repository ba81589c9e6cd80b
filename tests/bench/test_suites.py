"""The suites that run on one device. The emulator stands in for a GPU."""

import functools
import os
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.bench import (
    accumulators,
    accuracy,
    bandwidth,
    calls,
    isolation,
    limits,
    operations,
    strategies,
    timing,
)
from mgreduce.bench.cases import CASES, Case
from mgreduce.bench.isolation import IsolatedCase
from mgreduce.bench.options import GIB, KIB, MIB, BenchOptions
from mgreduce.bench.results import Suite
from tests.core.nvrtc import compile_source


def by_case(suite):
    assert suite.failures == []
    return {row["case"]: row for row in suite.rows}


def test_operations_on_a_cpu(in_process):
    rows = by_case(operations.run(BenchOptions("cpu", MIB, quick=True)))
    targeted = [case.label for case in CASES["cpu"] if case.target]
    for row in (rows[label] for label in targeted):
        assert row["ratio"] == pytest.approx(row["ours"] / row["peers"][row["against"]])
        assert row["share"] == pytest.approx(row["ours"] / rows["read bandwidth"]["ours"])
        assert row["met"] == (row["ratio"] >= float(row["target"].removeprefix("at least ")))
    unjudged = {limit.case for limit in limits.targets() if "met" not in rows.get(limit.case, ())}
    assert unjudged == {limits.SCRATCH_OF_MEDIAN.case}
    assert round(rows["partial of a variance"]["ours"]) == 40


def test_operations_on_a_gpu(cupy, monkeypatch):
    def broken(*_, **__):
        raise MemoryError("no room")

    torch = SimpleNamespace(
        cuda=SimpleNamespace(is_available=lambda: True, empty_cache=lambda: None),
        from_dlpack=lambda array: array.get(),
        sum=broken,
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    cases = [CASES["cuda"][0], Case("sum", 0.9, ("cupy.sum", "torch.sum"), remark="of two")]
    monkeypatch.setitem(CASES, "cuda", cases)
    monkeypatch.setattr(limits, "MEASURED", limits.MEASURED[:1])
    suite = operations.run(BenchOptions("cuda", 16 * KIB, quick=True))
    rows = by_case(suite)
    # Ours is one launch, and the stand-in's sum is none.
    assert rows["sum"]["ratio"] == pytest.approx(1 / 2)
    assert rows["sum"]["met"] is False
    assert rows["sum of 1,000 elements"]["ours"] == pytest.approx(2000)
    assert 0 < rows[limits.SCRATCH.case]["ours"] < 1
    assert "met" not in rows["sum, of two"]  # Half of the peers cannot judge it.
    assert "torch.sum failed, and is left out: MemoryError: no room" in suite.notes


def test_accumulators(in_process):
    rows = by_case(accumulators.run(BenchOptions("cpu", 256 * KIB, quick=True)))
    update, saved = rows["update of float32"], rows["saved mean and variance of float32"]
    assert update["ratio"] == pytest.approx(update["ours"] / update["baseline"])
    assert (len(rows), saved["met"]) == (len(accumulators.CASES) + 1, True)


def test_a_broken_peer_is_left_out(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(sum=np.sum))
    calls.release_memory("cuda")
    assert calls.peers("sum", "cuda") == ["cupy.sum"]


def test_a_wrong_answer_costs_only_its_own_row(in_process, monkeypatch):
    monkeypatch.setitem(CASES, "cpu", [Case("min"), Case("max")])
    monkeypatch.setattr(limits, "MEASURED", [])
    monkeypatch.setattr(mg, "min", np.max)
    suite = operations.run(BenchOptions("cpu", MIB))
    assert [failure.split(": ")[:2] for failure in suite.failures] == [
        [f"min, {dtype}", "ArithmeticError"] for dtype in ("float32", "float64")
    ]
    assert [row["case"] for row in suite.rows[:3]] == ["read bandwidth", "max", "max"]


def job(how, options):
    if how == "raises":
        raise ValueError("no\ngood")
    if how == "dies":
        os._exit(3)
    if how == "hangs":
        threading.Event().wait()
    return Suite([{"process": os.getpid()}])


def jobs(*hows):
    return [IsolatedCase(how, functools.partial(job, how)) for how in hows]


def test_a_failure_gets_the_next_case_a_new_process():
    suite = isolation.run_jobs(
        jobs("works", "works", "raises", "dies", "works"), BenchOptions("cpu")
    )
    first, second, last = (row["process"] for row in suite.rows)
    assert os.getpid() != first == second != last
    assert suite.failures[0] == "raises: ValueError: no good"
    assert suite.failures[1].startswith("dies: BrokenProcessPool")


def test_a_case_that_hangs_is_ended(monkeypatch):
    monkeypatch.setitem(isolation.PATIENCE_SECONDS, "cuda", 0.2)
    monkeypatch.setattr(isolation, "core_count", lambda: 4)
    isolation.compile_ahead(jobs("raises", "hangs"), BenchOptions("cuda"))
    suite = isolation.run_jobs(jobs("hangs"), BenchOptions("cuda"))
    assert suite.failures == ["hangs: TimeoutError: it did not finish in 0.2 s"]


def test_calls_take_turns_and_a_slow_one_is_run_once(monkeypatch):
    order = []

    def clock(call, count):
        order.append(call)
        return [call] * count

    monkeypatch.setattr(timing, "_with_clock", clock)
    found = timing.time_calls({"a": 0.125, "b": 0.25, "slow": 9}, BenchOptions("cpu"))
    assert order == [0.125, 0.25, 9, *[0.125, 0.25] * 3]
    assert found == {"a": (0.125, 0), "b": (0.25, 0), "slow": (9, None)}
    assert timing.Timing.of([1, 3, 4, 5, 100]) == (4, 0.5)


def test_a_host_that_changes_speed_midway_favours_no_call(monkeypatch):
    # A first run of each, then five rounds. The host slows between the turns of the third.
    slowness = iter([1, 1, *[1] * 5, *[2] * 5])
    monkeypatch.setattr(timing, "_with_clock", lambda call, count: [call * next(slowness)] * count)
    found = timing.time_calls({"a": 0.125, "b": 0.125}, BenchOptions("cpu"), rounds=5)
    assert found["a"].seconds == found["b"].seconds == 0.1875
    assert found["a"].spread == 1


@pytest.mark.parametrize("packs", [1, 1023, 5000])
def test_the_bandwidth_kernel_reads_everything(cuda, packs):
    words = np.random.default_rng(packs).integers(2**32, size=4 * packs, dtype=np.uint32)
    read = bandwidth.gpu_reader(cuda.put(words))
    assert bandwidth.runtime.current().read(read(), 1)[0] == words.sum(dtype=np.uint32)


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_the_bandwidth_kernel_compiles(target):
    assert compile_source(bandwidth.kernel_source(), target)[1] == ""


def test_strategies(cupy, monkeypatch):
    monkeypatch.setattr(strategies, "CASES", strategies.CASES[::2])
    rows = by_case(strategies.run(BenchOptions("cuda", 3 * KIB, quick=True)))
    assert list(rows) == ["sum, 1 KiB", "sum, 3 KiB", "prod, 1 KiB", "prod, 3 KiB"]
    assert [row["atomics"] for row in rows.values()] == [True, True, False, False]
    times = {"recursive": 4000, "atomic": 3000, "grid-stride": 4000}
    assert all(row["times"] == times and row["met"] for row in rows.values())


def test_strategies_stop_where_memory_does(cupy, monkeypatch):
    monkeypatch.setattr(strategies, "run_jobs", lambda jobs, _: [job.case for job in jobs])
    assert strategies.run(BenchOptions("cuda"))[11] == "sum, 2 GiB, float32"


def test_the_table_for_auto():
    def row(size, atomics, atomic, stride):
        return {"bytes": size, "atomics": atomics, "times": {"atomic": atomic, "other": stride}}

    rows = [
        row(KIB, True, 101, 100),  # noise
        row(GIB, True, 100, 104),
        row(KIB, False, 80, 100),
        row(MIB, False, 90, 100),
        row(MIB, False, 200, 100),  # another statistic, which loses more
        row(GIB, False, 150, 100),
    ]
    assert strategies.best_table(rows).splitlines()[1:3] == [
        '    True: ((math.inf, "atomic"),),',
        '    False: ((1 << 10, "atomic"), (math.inf, "other")),',
    ]


@pytest.mark.parametrize(("device", "peer"), [("cpu", "numpy"), ("cuda", "cupy")])
def test_accuracy(request, in_process, monkeypatch, device, peer):
    if device == "cuda":
        request.getfixturevalue("cupy")
    monkeypatch.setattr(accuracy, "CASES", accuracy.CASES[1:2])
    monkeypatch.setattr(accuracy, "CHUNKINGS", (1, 3, 7))
    suite = accuracy.run(BenchOptions(device, 16 * KIB, quick=True))
    rows = {row["library"]: row for row in suite.rows}
    assert (suite.failures, suite.notes) == ([], ["The data is 16 KiB."])
    assert rows["mgreduce"]["answers"] == 1
    assert rows["mgreduce"]["ulps"] <= 0.5
    assert all(rows[name]["answers"] > 1 < rows[name]["ulps"] for name in ("dask.array", peer))


@pytest.mark.gpu
@pytest.mark.parametrize("suite", [operations, strategies, accuracy, accumulators])
def test_on_a_real_gpu(suite):
    found = suite.run(BenchOptions("cuda", 16 * MIB, quick=True))
    assert found.rows
    assert found.failures == []
