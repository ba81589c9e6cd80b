"""The benchmark checks before it times, and reports what it measured."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import mgreduce as mg
from mgreduce.bench import operations, timing
from mgreduce.bench.dataset import Dataset
from mgreduce.cli import main


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", *arguments])


@pytest.mark.parametrize(
    ("axis", "stat"), [(None, "sum"), (0, "nanstd"), (1, "mean"), (None, "max")]
)
def test_an_answer_one_ulp_off_is_refused(axis, stat):
    data = Dataset((512, -1), "normal", "float32", 3 << 20, "cpu")
    right = np.atleast_1d(getattr(mg, stat)(data.array, axis))
    data.check(stat, axis, right)
    right[-1] = np.nextafter(right[-1], np.inf)
    with pytest.raises(ArithmeticError, match="not the exact value"):
        data.check(stat, axis, right)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_small_run(monkeypatch, device):
    monkeypatch.setattr(timing, "MOST_RUNS", 3)
    result = bench("--device", device, "--size", "1MiB", "--json")
    rows = json.loads(result.stdout)["suites"]["operations"]
    assert len(rows) == 2 * len(operations.CASES[device])
    assert all(row["ratio"] == pytest.approx(row["ours"] / row["baseline"]) for row in rows)


def test_the_table(monkeypatch):
    monkeypatch.setitem(operations.CASES, "cpu", operations.CASES["cpu"][:1])
    lines = bench("--device", "cpu", "--size", "1MiB").stdout.splitlines()
    assert lines[-3].split()[:3] == ["case", "unit", "ours"]
    assert lines[-1].startswith("sum, float64  GB/s")


@pytest.mark.parametrize(
    "arguments", [["--size", "lots"], ["strategies", "--device", "cpu"], ["nope"]]
)
def test_bad_arguments_get_one_line(arguments):
    result = bench(*arguments)
    assert result.exit_code != 0
    assert len(result.stderr.splitlines()) == 1
