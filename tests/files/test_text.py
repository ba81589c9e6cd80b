import bz2
import gzip
import lzma
import random
import re
import struct
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from mgreduce import files
from tests.files.support import assert_same, dataset, load, refusal, skipped

pa = pytest.importorskip("pyarrow")

STRD = Path(__file__).parents[3] / "shared" / "data" / "strd"

HEADER = "name,n,x\n"
BODY = "Zoë,1200,1234.5\nBob,-35,-0.25\nEve,7,20000.75\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
N, X = [1200, -35, 7], [1234.5, -0.25, 20000.75]


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": " " + CLEAN.replace(",", "  \t ").replace("\n", " \n  "),
    "spaces and quotes": CLEAN.replace(",", " ").replace("Bob", '"Bob Stone"'),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1200", "1 200").replace("20000", "20\u00a0000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1234.5", '"1,234.5"'),
    "thousands apostrophes": CLEAN.replace("1200", "1'200"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": EUROPEAN.replace("1234", "1\u00a0234").encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "Ctrl-Z": CLEAN + "\x1a",
    "title": "Results, 2024\n\n" + CLEAN,
    "title above spaces": "My own results\n" + CLEAN.replace(",", " "),
    "padded title": "Results,,\nRows,3,\n,,\n" + CLEAN,
    "settings": "Operator,Ann\nGain,2.5\n" + CLEAN,
    "comments": "# Logged, by, hand\n" + CLEAN.replace("Bob", "# 1, 2, 3\n#paused\nBob"),
    "MATLAB's comments": "% Model: a, b\n% " + CLEAN.replace(",", " "),
    "C's comments": "// Logged\n// by, a, hand\n" + CLEAN,
    "many comments": "# note\n" * 3000 + CLEAN,
    "commented header": "# " + CLEAN,
    "rule": HEADER + "----,--,---\n" + BODY,
    "units": HEADER + ",kg,°C\n" + BODY,
    "group names": ",Readings,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("Bob", "\n  \n,,\nBob") + ",,\n\n",
    "rows of bare delimiters": CLEAN.replace("Bob", ",,\nBob"),
    "stray spaces": CLEAN.replace(",", " , "),
    "space before quotes": CLEAN.replace(",-35", ', "-35"'),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "quoted line ends": CLEAN.replace("Bob", '"Bob ""B"",\n1,2\nStone"'),
    "inch mark": CLEAN.replace("Bob", '5" disk'),
    "hash in a cell": CLEAN.replace("Bob", "#ff0000"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": HEADER + BODY.replace("\n", ",\n"),
    "R's row names": re.sub(r"(?m)^(\w+)(?=,-?\d)", r'"\1"', CLEAN.removeprefix("name,")),
    "signs and exponents": CLEAN.replace("-35", "\u221235").replace(
        "7,20000.75", "+7,2.000075D+04"
    ),
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "Zstandard": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("chunks", [None, "9B"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file(save, form, chunks):
    path = save(FORMS[form], "TABLE.CSV")
    assert_same(load(path, "n", chunks=chunks), N)
    assert_same(load(path, "x", chunks=chunks), X)


def test_zipped_text(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", CLEAN)
    assert_same(load(tmp_path / "t.zip", "x"), X)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1,2\n3,4\n", {"column1": [1, 3], "column2": [2, 4]}),
        ("0,1,2\n3,4,5\n", {"column1": [0, 3], "column2": [1, 4], "column3": [2, 5]}),
        ("100 200\n300 400\n", {"column1": [100, 300], "column2": [200, 400]}),
        ("1,5;2,5\n3,5;4,5\n", {"column1": [1.5, 3.5], "column2": [2.5, 4.5]}),
        ("a,1\nb,2\n", {"column2": [1, 2]}),
        ("5\n", {"column1": [5]}),
        ("NA\n1\n2\n", {"column1": [None, 1, 2]}),
        ("x\nNA\n1\n", {"x": [None, 1]}),
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("Air speed\n1.5\n2\n", {"Air speed": [1.5, 2]}),
        ("My results\nx\n1\n", {"x": [1]}),
        ("who,x\nAnn,\nBob,NA\nEve,3\n", {"x": [None, None, 3]}),
        ("Ann,\nEve,3\n", {"column2": [None, 3]}),
        ("x,y\n#N/A,1\n2,3\n", {"x": [None, 2], "y": [1, 3]}),
        ("Na,K\n1,2\n", {"Na": [1], "K": [2]}),
        ("m,s\n1,2\n", {"m": [1], "s": [2]}),
        ("A title\n\nm,s\n1,2\n", {"m": [1], "s": [2]}),
        ("PAR1,PAR2\n1,2\n", {"PAR1": [1], "PAR2": [2]}),
        ("x,x,\n1,2,3\n", {"x": [1], "x_2": [2], "column3": [3]}),
        (",x\n0,5\n1,6\n", {"column1": [0, 1], "x": [5, 6]}),
        (",0,1\n0,5,6\n1,7,8\n", {"column1": [0, 1], "0": [5, 7], "1": [6, 8]}),
        ("0 1\n0.5 0.75\n", {"column1": [0, 0.5], "column2": [1, 0.75]}),
        ("1,2\n0.5,0.75\n", {"column1": [1, 0.5], "column2": [2, 0.75]}),
        ('"a" "b"\n"1" 5 6\n', {"column1": [1], "a": [5], "b": [6]}),
        ("a\t\tb\n1\t\t3\n100000000\t5\n", {"a": [1, 100000000], "b": [3, 5]}),
        ("TOA5,Site\nn,u,t\nRN,Volts,Deg C\n,Smp,Avg\n1,2,3\n", {"n": [1], "u": [2], "t": [3]}),
        ("land,2020,2021\nChad,1,2\n", {"2020": [1], "2021": [2]}),
        ("2020,2021\n2022,2023\n", {"column1": [2020, 2022], "column2": [2021, 2023]}),
        ("# t v\n1 2\n", {"t": [1], "v": [2]}),
        ("Time (s) Speed (m/s)\n1 2\n", {"Time (s)": [1], "Speed (m/s)": [2]}),
        ("a,b\n12 Main St 55555 x,3\n7 Elm St 66666 y,4\n", {"b": [3, 4]}),
        ("when,v\n2024-01-01 12:00,5\n2024-01-02 12:00,6\n", {"v": [5, 6]}),
        ("x,y\n1.234,5\n", {"x": [1.234], "y": [5]}),
        ('x,y\n"1,23,456",-inf\n', {"x": [123456], "y": [-np.inf]}),
        ("Device,T1\nOperator,Ann\ntime,value\n1,2\n", {"time": [1], "value": [2]}),
        ("Points: 2\nStep: 0.5\n1 2\n3 4\n5 6\n", {"column1": [1, 3, 5], "column2": [2, 4, 6]}),
        ("%RH,T\n1,2\n", {"%RH": [1], "T": [2]}),
        ("#,x\n1,2\n", {"#": [1], "x": [2]}),
        ("x\n1 200\n35\n3 400\n", {"x": [1200, 35, 3400]}),
        ("what,x\nTotal cost,1\nTotal tax,2\n", {"x": [1, 2]}),
    ],
)
def test_headers_and_delimiters_are_told_from_data(save, text, columns):
    variables = dataset(save(text)).variables
    assert {n: v.values().tolist() for n, v in variables.items() if not v.skip} == columns


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,y\n5,1\n"1,234",2\n', ["line 3", "'1,234'", "--decimal"]),
        ("x;y\n5;1\n1.234;2\n", ["line 3", "'1.234'", "--decimal"]),
        ("x\n1,234\n2,345\n", ["line 2", "'1,234'", "--decimal"]),
        ("1,234\n2,345\n", ["line 1", "--decimal", "--delimiter"]),
        ("x,y\n1,2\n\n# note\noops,4\n5,6\n", ["line 5", "column 'x'", "--missing=oops"]),
        ('x,y\n1,"a\nb"\n2,c\n0x10,d\n', ["line 5", "'0x10' is not a number"]),
        ("0,1\n0.5,1.5\n", ["line 1", "--header or --no-header"]),
        ("x,400,410\nA,0.5,0.6\nB,0.7,0.8\n", ["line 1", "--header or --no-header"]),
        ("x y\noops A\n1 B\n2 C\n", ["line 2", "'oops'"]),
        ("x\noops\n1\n2\n", ["line 2", "'oops'"]),
        ("x,who\noops,Ann\n1,Bob\n2,Eve\n", ["line 2", "'oops'"]),
        ("x,y\noops,1\n2,3\n4,5\n", ["line 2", "'oops'"]),
        ("x,y,z\noops,1,\n2,3,4\n4,5,6\n", ["line 2", "'oops'"]),
        ("x;y\n1,5;1\n2,5;1\n3.5;1\n", ["line 4", "'3.5'"]),
        ("x,y\n1,2\n3,4\n5\n", ["line 4 has 1 cell,", "--skip-footer"]),
        ("x,y\n1,2,3\n4,5\n6,7\n", ["line 2 has 3 cells"]),
        ("x,y\n1,2,3\n\n4,5\n6,7\n", ["line 2 has 3 cells"]),
        ("x,y,z\n1,a,b\n\n2,3,4\n5,6\n7,8,9\n", ["line 5 has 2 cells"]),
        ("x,y\nstray\n4,5\n6,7\n", ["line 2 has 1 cell"]),
        ("x y\n1\n4 5\n6 7\n", ["line 2 has 1 cell"]),
        ("x,y\n1,5,2,5\n3,5,4,5\n", ["line 1 has 2 names", "4 cells"]),
        ('x,y\n1,a\n2,"b\n3,c\n', ["line 3", "quote"]),
        ('x,y\n1,a\n2,"b\n3,c\n4,"d\n5,e\n', ["line 3", "quote"]),
        ("who,x\nAnn,1\nBob,2\nTotal,3\n", ["'Total'", "--skip-footer 1"]),
        ("who,x\nAnn,1\nBob,2\nTotal sales,3\nSource: us,\n", ["'Total sales'", "--skip-footer 2"]),
        ("who,x\nAnn,1\nBob,2\nSum,3\nMean,1.5\n", ["'Sum'", "--skip-footer 2"]),
        ("id,x,y\ns1,<0.1,<0.2\ns2,1,2\ns3,3,4\n", ["line 2", "'<0.1'"]),
        ("id,x,y\ns1,ND,#DIV/0!\ns2,1,2\ns3,3,4\n", ["line 2", "'ND'"]),
        ("x,y,z\n1,2\n4,5\n", ["line 1 has 3 names", "2 cells"]),
        ("1,5\n2,05\n", ["line 2", "'2,05'", "--decimal"]),
        ("x\n1 200\n3 400\n", ["line 2", "'1 200'", "--delimiter space"]),
        ("x,y\n2024-01-01,1\n2024-01-02,2\n", ["line 2", "nor is any other cell"]),
        ('{"w": 1, "x": 2, "y": 3}\n{"w": 4, "x": 5, "y": 6}\n', ["JSON"]),
        ('"x,y"\n"1,2"\n"3,4"\n', ["line 2", "whole row", "--decimal"]),
        ("2\n100 200\n300 400\n", ["line 2", "'100 200'", "--delimiter space"]),
        ("[1, 2, 3]", ["JSON"]),
        ("<!DOCTYPE html>\n<p>Error 404 today</p>\n", ["HTML"]),
        ("x,y\n", ["no rows"]),
        ("", ["empty"]),
        (" \n\n", ["no table"]),
        (bytes(range(256)) * 4, ["not text"]),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-10], ["truncated"]),
    ],
)
def test_doubt_is_an_error_that_names_the_line_and_the_option(save, text, expected):
    message = refusal(save(text), "x")
    assert all(part in message for part in ["table.csv", *expected]), message


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('x,y\n5,1\n"1,234",2\n', {"decimal": "."}, [5, 1234]),
        ('x,y\n5,1\n"1,234",2\n', {"decimal": ","}, [5, 1.234]),
        ("x,y\n1,2\noops,4\n", {"missing": "oops"}, [1, None]),
        ("x,y\n-999,2\n-999.0,3\n1,4\n", {"missing": [-999]}, [None, None, 1]),
        ("x\n1 200\n3 400\n", {"decimal": ","}, [1200, 3400]),
        ("x:y\n1:2\n", {"delimiter": ":"}, [1]),
        ("1,2\nx,y\n3,4\n", {"skip_rows": 1}, [3]),
        ("x,400\n3,4\n", {"header": True}, [3]),
        ("x,y\n1,2\nThe end\nTotal,3\n\n", {"skip_footer": 2}, [1]),
        ("who,x\nAnn,1\nTotal,3\n", {"skip_footer": 0}, [1, 3]),
    ],
)
def test_options_settle_it(save, text, options, expected):
    values = load(save(text), "x", **options)
    assert [None if value != value else value for value in values.tolist()] == expected


def test_no_header_and_encoding_options(save):
    assert_same(load(save("0,1\n0.5,1.5\n"), "column2", header=False), [1.0, 1.5])
    assert_same(load(save("вес,рост\n1,2\n".encode("cp1251")), "вес", encoding="cp1251"), [1])
    assert "--encoding" in refusal(save(CLEAN), encoding="klingon")


def test_what_is_skipped_or_guessed_is_said(save):
    with pytest.warns(UserWarning, match="the table starts on line 3"):
        files.open(save("Results\n\nx\n1\n"))
    with pytest.warns(UserWarning, match="line 1 is read as data"):
        files.open(save("1\n2\n"))
    with pytest.warns(UserWarning, match=r"as comments \(2, from line 2\)"):
        files.open(save("what,x\n# cats,1\ndogs,2\n#\n"))
    with pytest.warns(UserWarning, match="thousands separator"):
        files.open(save("x;y\n1.200;0,5\n"), "x")
    with pytest.warns(UserWarning, match="rounded to float64"):
        files.open(save(f"x\n{2**53 + 1}\n0.5\n"))
    assert dataset(save(FORMS["units"])).variables["x"].units == "°C"


def test_text_columns_are_skipped_with_their_reason(save):
    rows = [f"{n},2024-01-{n:02},{'A-' * (n % 3 == 0)}{n},,{10**25 + n}" for n in range(1, 60)]
    reasons = skipped(save("\n".join(["x,date,ticket,notes,id", *rows])))
    assert reasons == {
        "date": "text",
        "ticket": "text such as 'A-3'; 40 of 59 cells are numbers",
        "notes": "empty",
        "id": "integers that need more than 64 bits",
    }


def test_large_integers_stay_integers_beside_missing_cells(save):
    path = save(f"i,u\n{2**63 - 1},{2**64 - 1}\nNA,0\n{-(2**63)},\n")
    assert_same(load(path, "i"), np.ma.array([2**63 - 1, 0, -(2**63)], mask=[0, 1, 0]))
    assert_same(load(path, "u"), np.ma.array([2**64 - 1, 0, 0], np.uint64, mask=[0, 0, 1]))


def test_the_last_row_can_change_a_type(save):
    start = "x,y\n" + "1,2\n" * 5000
    assert_same(load(save(start + "0.5,2\n"), "x", chunks="4kB"), [1.0] * 5000 + [0.5])
    assert "line 5002" in refusal(save(start + "n.d.,2\n"), "x", chunks="4kB")
    assert load(save("x,y\n" + "a,\n" * 5000 + "b,7\n"), "y").compressed().tolist() == [7]


@pytest.mark.parametrize("mark", ".,")
def test_numbers_are_rounded_correctly(save, mark):
    rng = random.Random(0)
    cells = ["2.2250738585072011e-308", "4.9e-324", "1.7976931348623158e308", "9007199254740993.0"]
    for _ in range(500):
        low = struct.unpack("d", struct.pack("Q", rng.randrange(1000 << 52, 1075 << 52)))[0]
        halfway = (Fraction(low) + Fraction(np.nextafter(low, np.inf))) / 2
        digits = str(int(halfway * 10**90) + rng.choice([-1, 0, 1])).zfill(91)
        cells.append(f"{digits[:-90]}.{digits[-90:]}")
    text = "x;y\n" + "".join(f"{cell.replace('.', mark)};0\n" for cell in cells)
    assert_same(load(save(text), "x"), [float(Fraction(cell)) for cell in cells])


def test_limits_are_stated(save):
    assert "16 MiB" in refusal(save(b"x\n1\n" + b"2" * (17 << 20)))
    assert "100,000" in refusal(save("1," * 100_001 + "1\n"), delimiter=",")


@pytest.mark.skipif(not STRD.exists(), reason="the public data is absent")
def test_nist_files_read_as_they_are():
    paths = sorted(STRD.glob("*.dat"))
    assert len(paths) == 9
    for path in paths:
        cells = " ".join(path.read_text().splitlines()[60:]).split()
        assert load(path).tolist() == list(map(float, cells))


def test_a_column_that_is_mostly_gaps_is_not_passed_over(save):
    assert "--missing=-" in refusal(save("x,y\n1,-\n2,-\n3,7\n"))
    assert "--missing=n.d." in skipped(save("x,y\n1,n.d.\n2,n.d.\n3,7\n"))["y"]


def test_a_file_with_only_a_header_adds_no_rows(save):
    paths = [save("x,y\n", "a.csv"), save("x,y\n1,2\n", "b.csv"), save("x,y\n3,4\n", "c.csv")]
    with pytest.warns(UserWarning, match="a.csv: no rows"):
        assert_same(files.open(paths, "x").compute(), [1, 3])
