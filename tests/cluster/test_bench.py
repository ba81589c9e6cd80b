"""The cluster benchmarks, and the answers that they and the demo check against."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from mgreduce.bench import crew, results
from mgreduce.bench.readings import Readings
from mgreduce.cli import main
from mgreduce.clusters.workers import Worker
from tests.oracle import assert_same


def test_readings_are_the_same_in_any_chunks_and_know_their_answer():
    data = Readings(4 * 25_000, on_gpu=False)
    values = data.array(1).compute(scheduler="sync")
    assert_same(data.array(7).compute(scheduler="sync"), values)
    total = np.float32(float(sum(map(Fraction, values.tolist()))))
    data.check({"sum": total, "max": values.max()})
    for wrong in (*np.nextafter(total, np.float32([-np.inf, np.inf])), np.nan):
        with pytest.raises(ArithmeticError, match="wrong"):
            data.check({"sum": wrong})


def test_workers_with_a_gpu_of_their_own_come_first(monkeypatch):
    gpus = {"a": "0", "b": "0", "c": "1"}
    found = {name: Worker("H", ("host", gpu), None, 1, None, {}) for name, gpu in gpus.items()}
    monkeypatch.setattr(crew, "survey", lambda client: found)
    with crew.crew(crew.Options("cuda", client=object()), 1) as everyone:
        assert everyone.first(2).label == "cuda (H), 2 workers"
        assert everyone.label == "cuda (H), 3 workers sharing 2 GPUs"


def test_a_slow_call_does_not_cut_the_runs_of_a_quick_one(monkeypatch):
    now = [0]

    def taking(seconds):
        now[0] += seconds
        return now[0]

    monkeypatch.setattr(crew, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(crew.Crew, "settle", lambda _: None)
    found = crew.Crew(None, False, {}, []).take_turns([lambda: taking(1), lambda: taking(4)], 4)
    assert found == [[1, 6, 11, 12], [5, 10]]


def test_both_suites_on_a_running_cluster(client, monkeypatch, tmp_path):
    monkeypatch.setattr(crew, "ENOUGH_SECONDS", 0)
    flags = [
        "--scheduler",
        client.scheduler.address,
        "--device",
        "cpu",
        "--quick",
        "--size",
        "1MiB",
    ]
    done = CliRunner().invoke(main, ["bench", "scaling", "cluster", *flags, "-o", tmp_path / "out"])
    assert (done.exit_code, done.stderr) == (0, "")
    assert "Predicted ms, by CPU workers" in done.stdout
    (run,) = results.read(tmp_path / "out")
    assert run.hardware["workers"] == "2"
    assert [row["unit"] for row in run.suites["cluster"].rows] == ["ms"] * 5 + ["MiB"]
    rows = run.suites["scaling"].rows
    assert [(row["workers"], row["bytes"]) for row in rows[:4]] == [
        *[(1, 2**20), (2, 2**20)],  # strong
        *[(1, 2**19), (2, 2**20)],  # weak
    ]
    assert all(row["kernel"] > 0 and row["merge"] > 0 for row in rows)
