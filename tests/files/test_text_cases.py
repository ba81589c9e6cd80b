"""Text that could be misread: encodings, short headers, dates, amounts and wide tables."""

import numpy as np
import pytest

from mgreduce.files.labels import By
from tests.files.support import assert_same, dataset, load, refusal

pytest.importorskip("pyarrow")

ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def labels(path, by, **options):
    found = dataset(path, **options)
    return By.parsed(by, found, (), None).labels(found, found.variables["x"]).values().tolist()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["£5", "±", "µg/m³", "°C", "Größe", "“a”"])
def test_a_tiny_table_is_read_in_each_encoding(save, name, encoding):
    assert_same(load(save(f"{name}\n59\n0.36\n".encode(encoding)), name), [59, 0.36])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("words", [["Oslo"] * 20_000 + ["Köln"], ["ÅÄÖ€é"] * 9000])
def test_one_encoding_serves_the_whole_file(save, words, encoding):
    text = "k,x\n" + "".join(f"{word},1\n" for word in words)
    assert labels(save(text.encode(encoding)), "k") == words


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_bytes_decide_and_not_their_looks_or_a_comment(save, encoding):
    assert_same(load(save("m²\n0.70\n0.41\n\n".encode(encoding)), "m²"), [0.7, 0.41])
    assert labels(save("# coding: cp1252\nk,x\nKöln,1\n".encode(encoding)), "k") == ["Köln"]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Genève", "mac_roman"),
        ("Zürich", "cp850"),
        ("Příšťany", "cp1250"),
        ("Вінниця", "cp1251"),
        ("東京、大阪", "shift_jis"),
        ("CAFÉ…", "cp1252"),
        ("Å³ at 5 °C", "cp1252"),
    ],
)
def test_the_numbers_of_any_code_page_are_read(save, word, encoding):
    path = save(f"k,x\n{word},1\nb,2\n".encode(encoding))
    assert dataset(path).variables["x"].values().tolist() == [1, 2]
    assert labels(path, "k", encoding=encoding) == [word, "b"]


def test_zero_bytes_that_pad_text_do_not_make_it_utf16(save):
    assert labels(save("k,x\nKöln,1\n" + "\0" * 4000), "k") == ["Köln"]
    assert labels(save("k,x\nKöln\0,1\nBonn,2\n"), "k") == ["Köln", "Bonn"]


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "f4", "f8"])
def test_raw_numbers_are_not_text(save, dtype):
    assert "not text" in refusal(save(np.arange(100, dtype=dtype).tobytes()))


@pytest.mark.parametrize("chunks", [None, "4kB"])
@pytest.mark.parametrize("place", [0, 3000, 9000])
@pytest.mark.parametrize(
    ("word", "usual", "odd"),
    [("Zürich", "utf-8", "latin-1"), ("Zürich", "latin-1", "utf-8"), ("Ávila", "utf-8", "cp1252")],
)
def test_a_line_in_another_encoding_is_named(save, word, usual, odd, place, chunks):
    rows = [f"{word},1\n".encode(usual)] * 9000
    rows.insert(place, f"{word},1\n".encode(odd))
    message = refusal(save(b"k,x\n" + b"".join(rows)), "x", chunks=chunks)
    assert f"line {place + 2} is" in message
    assert "--encoding" in message


@pytest.mark.parametrize("word", ["Iași", "Việt", "東", "😀", "Киев", "it\u2019s"])
def test_a_line_of_utf8_in_any_script_is_named(save, word):
    path = save("k,x\nKöln,1\n".encode("cp1252") + f"{word},2\n".encode())
    assert "but line 3 is" in refusal(path, "x")


def test_a_byte_that_does_not_fit_the_named_encoding_is_named(save):
    start = "k,x\n" + "a,1\n" * 5000
    for encoding, bad in {"utf-8": b"\xfc", "cp1251": b"\x98", "utf-16-le": b"\0\xdc"}.items():
        path = save(start.encode(encoding) + bad + ",2\n".encode(encoding))
        assert "line 5002 is not in" in refusal(path, "x", encoding=encoding)
    assert labels(save("k,x\nÃ¼,1\nü,2\n".encode("cp1252")), "k", encoding="cp1252") == ["Ã¼", "ü"]


@pytest.mark.parametrize(
    "text",
    [
        "month,ppm\n2001-01,370.5,30\n2001-02,371.5,28\n",
        "month;ppm\nJan;370,5;30\nFeb;371,5;28\n",
        "month,ppm\n1,370.5,30\n2,371.5,28\n3,372.5,31\n",
        "month ppm\n2001-01 370.5 30\n2001-02 371.5 28\n",
        "  month  ppm\n  2001-01  370.5  30\n  2001-02  371.5  28\n",
        '"month","ppm"\n"2001-01","370.5","30"\n"2001-02","371.5","28"\n',
        '"month","ppm"\n"Jan",370.5,30\n"Jan",371.5,28\n',
    ],
)
def test_a_header_that_lacks_a_name_is_refused(save, text):
    assert "line 1 has 2 names, but line" in refusal(save(text), "ppm")


@pytest.mark.parametrize(
    "text",
    [
        '"n","ppm"\n"2001-01",30,370.5\n"2001-02",28,371.5\n',
        '"n"\t"ppm"\n"7"\t30\t370.5\n"4"\t28\t371.5\n',
        '"n" "ppm"\n"a b" 30 370.5\n"c" 28 371.5\n',
        "      n    ppm\nJan  30  370.5\nFeb  28  371.5\n",
        "    n    ppm\n0  30  370.5\n1  28  371.5\n",
    ],
)
def test_row_names_need_no_name(save, text):
    assert_same(load(save(text), "ppm"), [370.5, 371.5])


@pytest.mark.parametrize("cell", ["(12.5)", "12.5-", "($12.50)", "(.5)", "12.5 kg", "<0.1", "$3"])
@pytest.mark.parametrize("rows", ["1\n{}\n2\n", "{}\n1\n2\n"])
def test_advice_never_drops_a_value(save, cell, rows):
    message = refusal(save("x,y\n" + rows.format(cell).replace("\n", ",a\n")), "x")
    assert repr(cell) in message
    assert "--missing" not in message


@pytest.mark.parametrize(
    "text", ["(12.5)\n1\n2\n", "x,y\n1-,2-\n3,4\n", "x,y\n1,(2)\n3,(4)\n5,6\n"]
)
def test_negative_amounts_are_not_passed_over(save, text):
    assert "minus sign" in refusal(save(text))


def test_a_count_is_not_a_comment(save):
    assert_same(load(save("what,x\n# of cats,1\ndogs,2\n"), "x"), [1, 2])


@pytest.mark.parametrize("words", [["007", "7", "1.5"], [str(2**60), str(2**60 + 1), "0.5"]])
def test_labels_that_differ_stay_apart_beside_fractions(save, words):
    assert labels(save("k,x\n" + "".join(f"{word},1\n" for word in words)), "k") == words


def test_partitions_that_are_numbers_label_as_numbers(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_to_dataset(pa.table({"month": [1, 2, 10], "x": [1, 2, 4]}), tmp_path, ["month"])
    assert sorted(labels(tmp_path, "month")) == [1, 2, 10]


def dated(save, cells, name="table.csv"):
    return save("d,x\n" + "".join(f'"{cell}",1\n' for cell in cells), name)


@pytest.mark.parametrize("chunk_bytes", [None, 9])
@pytest.mark.parametrize(
    ("cells", "field", "expected"),
    [
        (["05/01/2024", "NA", "17/01/2024"], "month", [1, None, 1]),
        (["5/1/2024", "1/17/2024 3:04 PM", "2/3/2024"], "month", [5, 1, 2]),
        (["05-01-2024 10:00", "17-01-2024 11:00"], "day", [5, 17]),
        (["05.01.2024", "06.01.2024"], "month", [1, 1]),
        (["05.01.2024", "06.17.2024"], "month", [5, 6]),
        (["05/01/2023", "06/01/2024"], "year", [2023, 2024]),
        (["1/17/2024 12:04:00 AM", "1/17/2024 12:04 PM", "1/17/2024 3:04 pm"], "hour", [0, 12, 15]),
        (["2024/01/05 23:00:01.5", "2024-1-5 7:00+05:00", "2024.01.05"], "hour", [23, 7, 0]),
        (["2024/01/05", "2024-2-5", "2024.03.05", "2024-04"], "month", [1, 2, 3, 4]),
        (["5 May 2024", "5 June 2024", "05-JAN-2024", "Feb 3, 2024"], "month", [5, 6, 1, 2]),
        (["Mon, 05 Feb 2024 10:00:00 GMT", "January 5, 2024 3:04 PM"], "hour", [10, 15]),
        (["0001-01-01", "9999-12-31", "31/12/9999"], "year", [1, 9999, 9999]),
    ],
)
def test_a_column_of_dates_is_read_in_one_way(save, cells, field, expected, chunk_bytes):
    assert labels(dated(save, cells), f"d.{field}", chunk_bytes=chunk_bytes) == expected


def test_one_file_shows_the_order_of_anothers_dates(save):
    paths = [dated(save, ["05/01/2024"], "a.csv"), dated(save, ["17/01/2024"], "b.csv")]
    assert labels(paths, "d.month") == [1, 1]


@pytest.mark.parametrize("chunk_bytes", [None, 9])
@pytest.mark.parametrize(
    "cells",
    [
        ["05/01/2024", "06/01/2024"],
        ["17/01/2024", "01/17/2024"],
        ["17/01/24"],
        ["31/02/2024"],
        ["12:30"],
        ["today"],
        ["5 Jan"],
    ],
)
def test_dates_in_doubt_are_refused(save, cells, chunk_bytes):
    with pytest.raises(ValueError, match="--date-format"):
        labels(dated(save, cells), "d.month", chunk_bytes=chunk_bytes)


def test_columns_that_are_surveyed_together_keep_their_own_types(save):
    kinds = [("1", "2"), ("0.5", "NA"), ("a", "b"), ("", "-3"), (str(2**64 - 1), "0"), ("", "")]
    rows = [[f"c{n}" for n in range(12_000)], *(row * 2000 for row in zip(*kinds, strict=True))]
    variables = list(dataset(save("\n".join(map(",".join, rows + rows[1:])))).variables.values())
    expected = [("i", None), ("f", None), ("O", "text"), ("i", None), ("u", None), ("i", "empty")]
    assert [(each.dtype.kind, each.skip) for each in variables] == expected * 2000


def test_like_columns_are_read_as_one_array(save):
    found = dataset(save("a,b,c\n1,0.5,NA\n,2,4\n5,3,6\n"), chunk_bytes=9)
    a, b, c = (variable.build for variable in found.variables.values())
    assert a.kind == c.kind != b.kind
    expected = np.ma.array([[1, 0, 5], [0, 4, 6]], mask=[[0, 1, 0], [1, 0, 0]])
    assert_same(a.stacked([c]).compute(), expected)
