"""The cluster benchmark and the answers that it and the demo check against."""

from fractions import Fraction

import numpy as np
import pytest

from mgreduce.bench import cluster as bench
from tests.oracle import assert_same


def test_readings_are_the_same_in_any_chunks_and_know_their_answer():
    data = bench.Readings(4 * 25_000, on_gpu=False)
    values = data.array(1).compute(scheduler="sync")
    assert_same(data.array(7).compute(scheduler="sync"), values)
    total = np.float32(float(sum(map(Fraction, values.tolist()))))
    assert data.is_right("sum", total)
    assert data.is_right("max", values.max())
    for end in np.float32([-np.inf, np.inf]):
        assert not data.is_right("sum", np.nextafter(total, end))
    assert not data.is_right("sum", np.nan)


def test_a_wrong_answer_is_not_timed():
    with pytest.raises(ArithmeticError, match="wrong"):
        bench._check(bench.Readings(400, on_gpu=False), {"sum": np.float32(1)})


def test_a_small_run():
    rows = bench.run("cpu", workers=(1,), nbytes=2**20, repeats=1)
    assert [row["unit"] for row in rows] == ["ms"] * 5 + ["MiB"]
    assert all(row["cluster"] == "cpu, 1 worker" and row["ratio"] > 0 for row in rows)
