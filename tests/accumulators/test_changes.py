"""Taking back, keys, and all that must leave an accumulator as it was."""

import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mgreduce as mg
from tests.oracle import assert_same, exact
from tests.samples import FLAVOURS, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MOMENTS = "count", "sum", "mean", "var", "std"


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i4"])
@pytest.mark.parametrize("skipna", [True, False])
def test_any_elements_can_be_taken_back(dtype, skipna):
    stats = (*MOMENTS, "any", "all", "count_nonzero")
    for seed, flavour in enumerate([*FLAVOURS, "special", "special"]):
        values = sample(dtype, (12, 70 if seed % 2 else 3), flavour, seed)
        new = mg.Accumulator(stats, axis=0, skipna=skipna)
        total = (new + new).update(values[:5]).update(values[5:]).remove(values[2:9])
        rest = np.delete(values, slice(2, 9), 0)
        for stat, found in total.result().items():
            assert_same(found, exact(stat, rest, 0, skipna=skipna), f"{stat} of {flavour}")
        assert total.digest() == (new + new).update(rest).digest()
        assert total.remove(da.from_array(rest, 40)).digest() == new.digest()


def test_infinities_and_nan_are_counted():
    total = mg.Accumulator("sum", skipna=False).update([np.inf, np.inf, -np.inf, np.nan, 0.1])
    for taken, left in [(np.nan, np.nan), (-np.inf, np.inf), (np.inf, np.inf), (np.inf, 0.1)]:
        assert_same(total.remove([taken]).result()["sum"], left)


@pytest.mark.parametrize("flavour", ["any bits", "special"])
def test_weights_and_groups_are_taken_back(flavour):
    values, weights = sample("f8", (2, 40), flavour, 5)
    by = np.arange(40) // 10

    def of(part):
        return {"batch": values[part], "weights": weights[part], "by": by[part]}

    total = mg.Accumulator(MOMENTS).update(**of(slice(None))).remove(**of(slice(25)))
    assert total.groups.tolist() == [2, 3]
    assert total.to_bytes() == mg.Accumulator(MOMENTS).update(**of(slice(25, None))).to_bytes()


@pytest.mark.parametrize("stat", ["min", "max", "prod"])
def test_what_cannot_be_taken_back(stat):
    with pytest.raises(ValueError, match=f"cannot be taken back from a {stat}"):
        mg.Accumulator(["sum", stat]).update([1, 2]).remove([1])


@pytest.mark.parametrize("batch", [[1.0, 2, 3, 4], [np.inf], [np.nan], [1.0, 2, 4], [100.0]])
def test_a_batch_that_was_never_added(batch):
    total = mg.Accumulator(MOMENTS).update([1.0, 2, 3])
    before = total.to_bytes()
    with pytest.raises(ValueError, match="cannot have been added"):
        total.remove(batch)
    assert total.to_bytes() == before


def test_keys(tmp_path):
    total = mg.Accumulator("sum").update([1], key=tmp_path).update([2], key=np.int64(7))
    total = mg.Accumulator.from_bytes(total.to_bytes())
    other = mg.Accumulator("sum").update([4], key="a").update([8], key=7)
    for change in (lambda: total.update([1], key=str(tmp_path)), lambda: total.merge(other)):
        with pytest.raises(ValueError, match="has been counted already"):
            change()
    with pytest.raises(ValueError, match="no batch has the key 'a'"):
        total.remove([4], key="a")
    assert total.keys == {str(tmp_path), 7}
    assert total.remove([2], key=7).merge(other).result() == {"sum": 13}


def field(**changes):
    made = {"coords": {"x": [1, 2]}, "dims": ("t", "x"), "attrs": {"units": "K"}} | changes
    return xr.DataArray(np.ones((2, 2)), **made)


@pytest.mark.parametrize(
    ("what", "asked", "batch", "operands"),
    [
        ("statistics", {"stats": "sum"}, field(), {}),
        ("statistics", {"ddof": 1}, field(), {}),
        ("statistics", {"skipna": False}, field(), {}),
        ("axes", {"axis": 1}, np.ones((2, 2)), {}),
        ("axes", {"axis": None}, None, {}),
        ("groups", {"groups": [1]}, None, {}),
        ("dtypes", {}, field().astype("f4"), {}),
        ("shapes", {}, np.ones((2, 3)), {}),
        ("groups", {}, field(), {"by": [1, 2]}),
        ("weights", {}, field(), {"weights": 2}),
        ("weights", {}, field(), {"weights": 0.5}),
        ("units", {}, field(attrs={"units": "°C"}), {}),
        ("dimensions", {}, field().T, {}),
        ("coordinates", {}, field(coords={"x": [2, 1]}), {}),
        ("coordinates", {}, pd.DataFrame({2: [1.0], 1: [1.0]}), {}),
    ],
)
def test_unlike_states(what, asked, batch, operands):
    total, other = mg.Accumulator(axis=0).update(field()), mg.Accumulator(**{"axis": 0} | asked)
    before = total.to_bytes()
    if batch is not None:
        other.update(batch, **operands)
    changes = [lambda: total.merge(other), lambda: other + total]
    changes += [lambda: total.update(batch, **operands)] * (not asked)
    for change in changes:
        with pytest.raises(ValueError, match=f"^the {what}"):
            change()
    assert total.to_bytes() == before


def test_one_grid_in_other_dtypes_is_alike():
    total = mg.Accumulator("count", axis=0)
    for dtype in ("f4", "f8"):
        total.update(field(coords={"x": np.array([0.1, 2], dtype)}))
    assert total.result()["count"].tolist() == [4, 4]
    total = mg.Accumulator(axis=0).update(field(coords={"x": [5000000.1, 5000000.2]}))
    for other in ([5000000.2, 5000000.1], ["5000000.1", "5000000.2"]):
        with pytest.raises(ValueError, match="coordinates differ along x"):
            mg.Accumulator.from_bytes(total.to_bytes()).update(field(coords={"x": other}))


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "no argmax", lambda: mg.Accumulator("argmax")),
        (ValueError, "unknown statistic", lambda: mg.Accumulator("mode")),
        (ValueError, "needs all the elements", lambda: mg.Accumulator("median")),
        (TypeError, "rounds", lambda: mg.Accumulator("prod").update([1.0])),
        (ValueError, "no weighted form", lambda: mg.Accumulator("any").update([1], weights=1)),
        (ValueError, "no batch yet", lambda: mg.Accumulator().result()),
        (ValueError, "has no var", lambda: mg.Accumulator().update([1]).result(["var"])),
        (ValueError, "needs by=", lambda: mg.Accumulator(groups=[1]).update([1])),
        (ValueError, "twice", lambda: mg.Accumulator(groups=[1, 1])),
        (ValueError, "by has shape", lambda: mg.Accumulator().update([1, 2], by=[1, 2, 3])),
        (ValueError, "labels are numbers", lambda: mg.Accumulator(groups=[1]).update(1, by="a")),
        (TypeError, "cannot store", lambda: mg.Accumulator(groups=[1, "a"])),
        (ValueError, "is a name", lambda: mg.Accumulator(axis="t").update([1])),
        (ValueError, "no dimension 'y'", lambda: mg.Accumulator(axis="y").update(field())),
        (TypeError, "a key is", lambda: mg.Accumulator().update([1], key=1.5)),
    ],
)
def test_bad_input(error, words, call):
    with pytest.raises(error, match=words):
        call()


def interrupted(change, line):
    """Raise KeyboardInterrupt at that line of the package's that runs. Returns whether it did."""
    lines = iter(range(line, -1, -1))

    def trace(frame, event, _):
        if "mgreduce" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines, None) == 0:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with np.errstate():  # An interruption can come just before an inner one's exit.
            change()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("by", [None, np.arange(8) % 3])
def test_an_interruption_at_any_point_changes_all_or_nothing(by):
    values = sample("f8", (8, 70), "wide")
    start = mg.Accumulator(axis=0).update(values, by=by)
    before, after = start.to_bytes(), sum([start]).update(values, by=by, key="k").to_bytes()
    found = []
    for line in range(0, 10**5, 13):
        total = sum([start])
        if not interrupted(lambda: total.update(values, by=by, key="k"), line):  # noqa: B023
            break
        found.append(total.to_bytes())
    # The last few lines only return.
    assert (set(found[:-2]), total.to_bytes(), start.to_bytes()) == ({before}, after, before)
    assert set(found) <= {before, after}


def test_a_chunk_that_fails_changes_nothing():
    total = mg.Accumulator("sum").update([1.0])
    with pytest.raises(ZeroDivisionError):
        total.update(da.ones(4, chunks=2).map_blocks(lambda _: 1 / 0, meta=np.ones(0)), key="k")
    assert (total.result(), total.keys) == ({"sum": 1}, set())


def test_threads_may_share_one():
    total = mg.Accumulator("sum")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: total.update(np.full(9999, n), key=n), range(100)))
    assert total.result() == {"sum": 9999 * 4950}
