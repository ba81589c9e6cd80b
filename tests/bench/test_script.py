"""The suite that times an xarray script."""

import numpy as np
import pytest

from mgreduce.bench import script, script_data
from mgreduce.bench.options import KIB, BenchOptions


def test_the_rows_and_a_peer_that_would_take_too_long(monkeypatch):
    monkeypatch.setattr(script, "layouts", lambda shape: {"halves": (400, *shape[1:])})
    monkeypatch.setattr(script, "MOST_PEER_TASKS", 1000)
    suite = script.run(BenchOptions("cpu", 64 * KIB, quick=True))
    rows = {row["case"]: row for row in suite.rows}
    assert not suite.failures
    assert [*rows] == [
        f"{s}, {h}" for s in ("series", "maps") for h in (script.UNCHUNKED, "halves")
    ]
    row = rows["series, halves"]
    assert row["ratio"] == pytest.approx(row["baseline"] / row["ours"])
    assert row["target"] == "at least 1"
    assert "ratio" not in rows["maps, halves"]
    assert "For the maps in halves, flox was not run" in suite.notes[-1]


def test_an_error_of_one_ulp_in_any_result_is_caught():
    field = script_data.labelled(script_data.values((500, 3, 6)))
    right = script.exactly(field, maps=True)
    script_data.check(field, right)
    for name, values in right.items():
        wrong = right.assign({name: np.nextafter(values, np.inf)})
        with pytest.raises(ArithmeticError):
            script_data.check(field, wrong)
        with pytest.raises(ArithmeticError):
            script_data.check_same(right, wrong)
