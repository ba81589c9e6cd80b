"""The stored format: as the manual specifies it, for ever, and proof against damage."""

import hashlib
import json
import os
import struct
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from mgreduce.accumulators import container
from tests.oracle import assert_same, exact
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

VALUES = np.array([[0.1, 1e300, np.nan], [-2.5, 5e-324, np.inf], [7, -1e300, 1]])
CUBES = "wxx", "wxx.low", "wxx.high"
MOMENTS = "count", "sum", "mean", "var", "std"

# What each file in format_1/ was made from. Neither these nor the files may ever change.
FORMAT_1 = {
    "plain": (
        {"stats": (*MOMENTS, "min", "max", "any"), "axis": 0, "skipna": False, "ddof": 1},
        {"batch": VALUES, "key": "first"},
    ),
    "weighted": (
        {"stats": (*MOMENTS, "min"), "axis": -1},
        {"batch": VALUES, "weights": np.array([0.3, 1e-300, 2]), "by": ["é", "a", "é"], "key": 1},
    ),
    "integers": (
        {"stats": ("sum", "prod", "max"), "axis": 0, "groups": [5, 2, 9]},
        {"batch": np.array([[-3, 0], [2**40 + 1, 7], [1, 1]]), "by": [2, 2, 5]},
    ),
    "labelled": (
        {"stats": "sum", "axis": "t"},
        {"batch": xr.DataArray(VALUES, {"x": [0.5, 1, 2]}, ("t", "x"), attrs={"units": "K"})},
    ),
    "complex": ({"stats": ("mean", "var", "min")}, {"batch": np.array([1 + 2j, 0.1j], "c8")}),
    "dates": (
        {"stats": ("mean", "max")},
        {"batch": np.array(["2001", "NaT", "1950"], "M8[s]"), "by": np.array([0, 0, 1], "m8[h]")},
    ),
}


@pytest.mark.parametrize("name", FORMAT_1)
def test_files_of_version_1_open_and_go_on(name):
    (asked, given), path = FORMAT_1[name], Path(__file__).parent / "format_1" / f"{name}.mgr"
    stored, made = mg.Accumulator.load(path), mg.Accumulator(**asked).update(**given)
    assert stored.keys == made.keys
    assert stored.digest() == json.loads(path.with_name("digests.json").read_text())[name]
    for _ in range(2):
        assert stored.digest() == made.digest()
        for stat in set(stored.stats) - {"prod"}:
            found, right = (each.result([stat])[stat] for each in (stored, made))
            assert_same(np.ma.filled(found, 0), np.ma.filled(right, 0))
        for each in (stored, made):
            each.update(**given | {"key": None})


def parts_of(data):
    """A reader that follows the manual, and uses nothing of the package."""
    magic, version, count, length = struct.unpack_from("<8sIIQ", data)
    assert (magic, version) == (b"\x89MGR\r\n\x1a\n", 1)
    assert hashlib.sha256(data[:-32]).digest() == data[-32:]
    start, parts = 24 + 8 * count, []
    for size in (length, *struct.unpack_from(f"<{count}Q", data, 24)):
        parts.append(data[start : start + size])
        start += size
    return json.loads(parts[0]), parts[1:]


def sums_in(blob, rows):
    start, found = 2 * rows, []
    for first, size in zip(blob[:rows], blob[rows : 2 * rows], strict=True):
        whole = int.from_bytes(blob[start : start + 4 * size], "little", signed=True)
        found.append(whole * Fraction(2) ** (32 * (first - 68)))
        start += 4 * size
    return found


def test_another_program_can_read_it():
    values, weights = VALUES[:, :2], np.array([0.3, 1e-300, 2e200])
    data = mg.Accumulator(("var", "max"), axis=0).update(values, weights=weights).to_bytes()
    header, blobs = parts_of(data)
    columns = dict(zip(header["arrays"]["columns"], blobs, strict=True))
    assert (columns["terms"], columns["wx.nan"]) == (b"\3\3", b"")
    assert struct.unpack("<2d", columns["max"]) == (7, 1e300)
    for row, own in enumerate(values.T):
        pairs = [(Fraction(x), Fraction(w)) for x, w in zip(own, weights, strict=True)]
        found = {name: sums_in(columns[name], 2)[row] for name in ("w", "wx", *CUBES)}
        cubes = found["wxx"] + found["wxx.low"] / 2**2176 + found["wxx.high"] * 2**2176
        assert [found["w"], found["wx"], cubes] == [
            sum(w * x**power for x, w in pairs) for power in range(3)
        ]


@pytest.mark.parametrize(
    ("stat", "batch", "weights", "columns"),
    [
        ("count", 1.0, None, "count"),
        ("all", 1.0, None, "count nonzero"),
        ("max", 1.0, 1, "count max min"),
        ("prod", 1, None, "count prod.sign prod.size"),
        ("sum", 1.0, None, "count x x.+inf x.-inf x.nan"),
        ("std", 1, None, "count x xx"),
        ("sum", 1, 1.0, "terms w.+inf w.-inf w.nan wx wx.+inf wx.-inf wx.nan"),
        ("count", 1, 1, "terms w wx"),
        ("var", 1, 1, "terms w wx wxx wxx.high wxx.low"),
    ],
)
def test_each_statistic_keeps_the_columns_of_version_1(stat, batch, weights, columns):
    header, _ = parts_of(mg.Accumulator(stat).update(batch, weights=weights).to_bytes())
    assert header["arrays"]["columns"] == columns.split()


def test_the_digest_takes_labels_by_their_values():
    def digest(*labels):
        return sum(mg.Accumulator().update([1.0], by=each) for each in labels).digest()

    day = np.datetime64("2020-01-01")
    assert digest(1, 2) == digest(2.0, True, np.nan) != digest(1, 2.5)
    assert digest(day) == digest(day.astype("M8[ns]")) == digest(day.item())


def test_the_digest_is_of_the_data_and_the_statistics():
    def digest(values, key=None, **asked):
        return mg.Accumulator(**asked).update(values, key=key).digest()

    same = {digest([1.0, 2]), digest([[2.0], [1], [np.nan]], "k"), digest([2.0, 1], axis=0)}
    others = {digest([1.0, 2, 0]), digest([1, 2]), digest([1.0, 2], ddof=1), digest([3.0, 0])}
    assert (len(same), len(same | others)) == (1, 5)


def test_a_mean_and_a_variance_are_small():
    values = sample("f8", (3000, 100))
    total = mg.Accumulator(("mean", "var"), axis=0).update(values)
    assert len(total.to_bytes()) <= 64 * 100
    assert_same(
        mg.Accumulator.from_bytes(total.to_bytes()).result()["var"], exact("var", values, 0)
    )


@pytest.fixture
def data():
    asked, given = FORMAT_1["weighted"]
    return mg.Accumulator(**asked).update(**given).to_bytes()


def test_any_change_or_cut_is_refused(data):
    for at in range(len(data)):
        for broken in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(ValueError, match="damaged"):
                mg.Accumulator.from_bytes(broken)


def resealed(data):
    return data[:-32] + hashlib.sha256(data[:-32]).digest()


def test_a_newer_version(data, tmp_path):
    (tmp_path / "new").write_bytes(resealed(data[:8] + b"\2" + data[9:]))
    with pytest.raises(ValueError, match=r"new: .* version 2, which is newer than 1; upgrade"):
        mg.Accumulator.load(tmp_path / "new")


def test_claims_are_refused_before_memory_is_taken(data):
    header, blobs = parts_of(data)
    header["arrays"]["shape"] = [10**9]
    claims = [resealed(data[:at] + b"\x7f" + data[at + 1 :]) for at in (15, 20, 28)]
    tracemalloc.start()
    try:
        for each in (*claims, container.sealed(header, blobs)):
            with pytest.raises(ValueError, match="header claims"):
                mg.Accumulator.from_bytes(each)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_nonsense_behind_a_right_checksum_is_refused(data):
    header, blobs = parts_of(data)
    broken = [(header, [*blobs, b""]), (header | {"arrays": None}, blobs[:2])]
    broken += [
        (header, [blobs[0], b"", *blobs[2:]]),
        (header, blobs[:-1]),
        (header, [*blobs[:-1], b"\xff" * len(blobs[-1])]),
    ]
    broken += [(header, [*blobs[:at], b"\1" * 7, *blobs[at + 1 :]]) for at in range(len(blobs))]
    for name in header.keys() - {"kind"}:
        broken += [({key: header[key] for key in header.keys() - {name}}, blobs)]
        broken += [(header | {name: [[]]}, blobs)]
    for name in header["arrays"]:
        for value in ("object", [-1], [7, 7]):
            broken += [(header | {"arrays": header["arrays"] | {name: value}}, blobs)]
    for each in broken:
        with pytest.raises(ValueError, match="the state is damaged"):
            mg.Accumulator.from_bytes(container.sealed(*each))


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    total, path = mg.Accumulator("sum").update([1]), tmp_path / "state"
    total.save(path)

    def full(_):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        total.update([2]).save(path)
    assert (mg.Accumulator.load(path).result(), list(tmp_path.iterdir())) == ({"sum": 1}, [path])


def test_only_a_state_is_replaced(tmp_path):
    total, path, link = mg.Accumulator("sum").update([1]), tmp_path / "data", tmp_path / "link"
    path.write_text("a,b")
    with pytest.raises(FileExistsError, match="not a state"):
        total.save(path)
    with pytest.raises(ValueError, match="not a state"):
        mg.Accumulator.load(path)
    assert path.read_text() == "a,b"
    path.write_text("")
    link.symlink_to(path)
    total.save(link)
    total.update([2]).save(link)
    assert mg.Accumulator.load(path).result() == {"sum": 3}
