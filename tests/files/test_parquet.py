import datetime
import json
from decimal import Decimal

import numpy as np
import pytest
from click.testing import CliRunner

from mgreduce import files
from mgreduce.cli import main
from tests.files.support import assert_same, load, refusal, skipped

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def path(tmp_path):
    columns = {
        "id": [2**62 + 1, None, 3, 4, 5],
        "n": pa.array([1, 2, 3, 4, 5], pa.uint8()),
        "x": pa.array([0.5, 1.5, None, 2.5, 3.5], pa.float32()),
        "ok": [True, None, False, True, True],
        "price": [Decimal("0.07"), Decimal("1234567.89"), None, Decimal("4.35"), Decimal("1")],
        "when": pa.array([0, None, 2, 3, 4], pa.timestamp("ms", "UTC")),
        "day": pa.array([0, None, 2, 3, 4], pa.date32()),
        "place": [{"lat": 1.0, "name": "a"}, None, *[{"lat": 2.0, "name": "b"}] * 3],
        "kind": pa.array(list("abaab")).dictionary_encode(),
        "tags": [[1], [], [2], None, [3]],
        "void": pa.nulls(5),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=2)
    return tmp_path / "t.parquet"


@pytest.mark.parametrize("chunks", [None, "1B", 3])
def test_columns_keep_their_types_and_nulls(path, chunks):
    expected = {
        "id": np.ma.array([2**62 + 1, 0, 3, 4, 5], mask=[0, 1, 0, 0, 0]),
        "n": np.uint8([1, 2, 3, 4, 5]),
        "x": np.float32([0.5, 1.5, np.nan, 2.5, 3.5]),
        "ok": np.ma.array([True, False, False, True, True], mask=[0, 1, 0, 0, 0]),
        "price": [0.07, 1234567.89, np.nan, 4.35, 1],
        "when": np.array([0, "NaT", 2, 3, 4], "M8[ms]"),
        "day": np.array([0, "NaT", 2, 3, 4], "M8[D]"),
        "place.lat": [1, np.nan, 2, 2, 2],
    }
    for name, values in expected.items():
        assert_same(load(path, name, chunks=chunks), values)


def test_other_columns_are_skipped(path):
    assert set(skipped(path)) == {"when", "day", "place.name", "kind", "tags", "void"}


def test_chunks_follow_row_groups(path):
    assert files.open(path, "x", chunks="20B").chunks == ((4, 1),)


def test_a_folder_of_parts_is_one_table(tmp_path):
    for name, values in {"year=1": [1, 2], "year=2": [None, 4], "_temporary": [9]}.items():
        (tmp_path / name).mkdir()
        pq.write_table(pa.table({"n": values}), tmp_path / name / "part.parquet")
    assert load(tmp_path).tolist() == [1, 2, None, 4]
    assert skipped(tmp_path) == {"year": "only in folder names"}


def test_the_index_that_pandas_writes_is_not_data(tmp_path):
    pd = pytest.importorskip("pandas")
    pd.DataFrame({"x": [0.5, 1.5]}, index=[7, 3]).to_parquet(tmp_path / "t.parquet")
    assert_same(load(tmp_path / "t.parquet"), [0.5, 1.5])


def test_truncated(path):
    path.write_bytes(path.read_bytes()[:-20])
    assert "t.parquet: cannot read" in refusal(path, "x")


def test_wide_decimals_that_are_integers_stay_integers(tmp_path):
    columns = {"id": [2**60 + 1, None], "vast": [2**70 + 1, 1]}
    table = pa.table({name: pa.array(v, pa.decimal128(38, 0)) for name, v in columns.items()})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=1)
    assert load(tmp_path / "t.parquet", "id").tolist() == [2**60 + 1, None]
    assert_same(load(tmp_path / "t.parquet", "vast"), [2.0**70, 1])


def write_int96(path, times):
    table = pa.table({"t": times, "in": pa.StructArray.from_arrays([times], ["t"])})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, row_group_size=2)


@pytest.mark.parametrize("name", ["t", "in.t"])
@pytest.mark.parametrize(
    "times",
    [
        np.array(["2024-01-01", "NaT", "9999-12-31T23:59:59.999999", "0001-01-01"], "M8[us]"),
        np.array(["2024-01-01", "NaT", "1969-12-31T23:59:59.999999999"], "M8[ns]"),
    ],
    ids=["far", "fine"],
)
def test_int96_keeps_every_date_and_digit(tmp_path, times, name):
    write_int96(tmp_path / "t.parquet", pa.array(times))
    assert_same(load(tmp_path / "t.parquet", name, chunks="1B"), times)


def test_int96_never_drops_late_nanoseconds(tmp_path, monkeypatch):
    monkeypatch.setattr("mgreduce.files.parquet._BATCH_ROWS", 2)
    write_int96(tmp_path / "t.parquet", pa.array([0, 0, 1], pa.timestamp("ns")))
    assert "'t' has nanoseconds" in refusal(tmp_path / "t.parquet", "t")


@pytest.mark.parametrize(
    ("log", "inner", "kind"),
    [
        ("_delta_log/0.json", "year=1", "Delta"),
        (".hoodie/hoodie.properties", "2024/01", "Hudi"),
        ("metadata/v1.metadata.json", "data/year=1", "Iceberg"),
    ],
)
def test_a_table_s_log_decides_its_files(tmp_path, log, inner, kind):
    table, memory = tmp_path / "lake/t", pytest.importorskip("fsspec").filesystem("memory")
    for folder in (table / inner, (table / log).parent):
        folder.mkdir(parents=True)
    (table / log).write_text("{}")
    for name, values in {"old": [1, 2, 3], "new": [3, 4]}.items():
        pq.write_table(pa.table({"x": values}), table / inner / f"{name}.parquet")
    memory.put(str(tmp_path / "lake"), f"/{tmp_path.name}/lake", recursive=True)
    for root in (tmp_path, f"memory://{tmp_path.name}"):
        for given in ("lake", "lake/t/", f"lake/t/{inner}", "lake/t/**/*.parquet"):
            assert f"{kind} table, whose log" in refusal(f"{root}/{given}")
        assert load(f"{root}/lake/t/{inner}/new.parquet").tolist() == [3, 4]
    (table / log).rename(table / "notes.json")
    (table / log).parent.rename(table / "metadata")
    assert load(table).tolist() == [3, 4, 1, 2, 3]


@pytest.mark.parametrize(
    "keys",
    [
        [-10, -2, 1, 2, 10, 2**60 + 1, 2**60 + 2],
        [-1.5, 2.5, 10.25],
        ["01", "02", "10"],
        ["1.1", "1.10"],
        ["1", "all"],
        [datetime.date(2024, 1, 2), datetime.date(2024, 10, 1)],
    ],
    ids=lambda keys: str(keys[1]),
)
def test_partitions_group_in_their_own_order(tmp_path, keys):
    table = pa.table({"k": [*keys, None], "x": range(len(keys) + 1)})
    pq.write_to_dataset(table, tmp_path, ["k"])
    arguments = ["reduce", str(tmp_path), "--by", "k", "--stat", "sum", "--json", "--device", "cpu"]
    sums = json.loads(CliRunner().invoke(main, arguments).stdout)["x"]["sum"]
    assert list(sums.items()) == [(str(key), place) for place, key in enumerate(keys)]


def test_ordered_categories_group_in_their_own_order(tmp_path):
    pd = pytest.importorskip("pandas")
    for part, words in enumerate([["hi", None, "very low"], ["mid", "hi", "hi"]]):
        labels = pd.Categorical(words, ["very low", "unused", "mid", "hi"], ordered=True)
        pd.DataFrame({"k": labels, "x": [1, 2, 4]}).to_parquet(tmp_path / f"{part}.parquet")
    arguments = ["reduce", str(tmp_path), "--by", "k", "--stat", "sum", "--json", "--device", "cpu"]
    sums = json.loads(CliRunner().invoke(main, arguments).stdout)["x"]["sum"]
    assert list(sums.items()) == [("very low", 4), ("mid", 1), ("hi", 7)]


def test_a_far_date_does_not_wrap_to_another_file_s_nanoseconds(tmp_path):
    write_int96(tmp_path / "a.parquet", pa.array([1], pa.timestamp("ns")))
    write_int96(tmp_path / "b.parquet", pa.array(np.array(["9999-12-31"], "M8[us]")))
    assert "b.parquet: 't' holds 9999-12-31" in refusal(tmp_path, "t")


@pytest.mark.parametrize("prefix", ["", "local://"])
def test_a_folders_parts_count_whatever_their_suffix(tmp_path, prefix):
    (tmp_path / ".staging").mkdir()
    (tmp_path / "README").write_text("Sales")
    names = ["000000_0", "a.parquet", "b.parq", "c.PARQUET", "d.parquet.gzip"]
    for n, name in enumerate([*names, ".staging/a.parquet", "_metadata", "a.parquet.bak"]):
        pq.write_table(pa.table({"x": [n]}), tmp_path / name)
    assert_same(load(f"{prefix}{tmp_path}", "x"), np.arange(len(names)))
