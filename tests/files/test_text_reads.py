"""A text column from `mg.open`, which each reduction reads for itself."""

import weakref

import dask
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.execute import coalesce
from mgreduce.execute.reads import reads_files
from tests.files.support import assert_same

pytest.importorskip("pyarrow")

NUMBERS = np.ma.masked_equal(np.arange(200) % 7 * 100, 300)


@pytest.fixture
def path(tmp_path):
    rows = [f"{'NA' if n is None else n},{at / 8}\n" for at, n in enumerate(NUMBERS.tolist())]
    rows[50] += "\n" * 300  # Some blocks have no rows.
    (tmp_path / "a.csv").write_text("n,x\n" + "".join(rows))
    return tmp_path / "a.csv"


@pytest.mark.parametrize(
    "key",
    [np.s_[:], 57, -2, np.s_[5:150:7], np.s_[150:5:-7], np.s_[9:9], np.s_[None, 3:80], (4, None)],
    ids=str,
)
def test_any_slice_of_a_column(path, key):
    from mgreduce.files.text.table import _ColumnReader

    array = mg.open(path, "n", chunks="100B")
    assert reads_files(array)
    assert 0 in array.chunks[0]
    (reader,) = (each for each in array.dask.values() if isinstance(each, _ColumnReader))
    for found in (reader[key], array[key].compute(scheduler="sync")):
        assert_same(np.ma.asarray(found), np.ma.asarray(NUMBERS[key]))


def test_anomalies_read_twice_and_hold_one_block(path, monkeypatch):
    from mgreduce.files.text.table import _Parse

    x, parse, parsed, held = mg.open(path, "x", chunks="100B"), _Parse.__call__, [], []

    def counted(self, columns):
        values = parse(self, columns).copy()
        held.append(sum(each() is not None for each in parsed))
        parsed.append(weakref.ref(values))
        return values

    monkeypatch.setattr(coalesce, "SMALL_BYTES", 0)  # Blocks of real size are not joined.
    monkeypatch.setattr(_Parse, "__call__", counted)
    values = np.arange(200) / 8
    with dask.config.set(scheduler="sync"):
        assert_same(mg.max(x - mg.mean(x)).compute(), mg.max(values - mg.mean(values)))
    assert len(parsed) == 2 * np.count_nonzero(x.chunks[0]) > 30
    assert max(held) <= 1
