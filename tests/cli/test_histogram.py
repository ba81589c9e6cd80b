import io
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from mgreduce.cli import bars
from mgreduce.files.model import Variable
from mgreduce.files.results import BinCounts
from tests.cli.support import PLACES, as_json, printed, refusal, table

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("flags", "how"),
    [
        ("--histogram", {"bins": 20}),
        ("--bins 7 --range -1,0.5", {"bins": 7, "range": (-1, 0.5)}),
        ("--bins -9,0,0.1,1", {"bins": [-9, 0, 0.1, 1]}),
    ],
)
def test_counts_and_edges_are_numpys(flags, how, place):
    values = np.random.default_rng(0).normal(size=(20, 50))
    np.save("a.npy", np.vstack([values, np.full(50, np.nan)]))
    counts, edges = np.histogram(values, **how)
    found = as_json("a.npy", *flags.split(), *place, "--chunks", "2kB")
    assert found == {"data": {"counts": counts.tolist(), "edges": edges.tolist()}}


def test_weights_are_summed_exactly_on_a_cluster(scheduler):
    path = table("x,w\n0,1e17\n0,3\n0,-1e17\n0,\n2,0\n")
    found = as_json(
        path, "--bins", "2", "--weights", "w", "--chunks", "9B", "--scheduler", scheduler
    )
    assert found == {"x": {"counts": [3, 0], "edges": [0, 1, 2]}}


def test_default_bins_suit_any_finite_values():
    np.savez("a.npz", n=np.arange(41), b=[True], c=[1e17], gaps=[np.nan], wide=[-1e308, 1e308])
    assert as_json("a.npz", "--histogram") == {
        "n": {"counts": [3] * 13 + [2], "edges": list(range(0, 43, 3))},
        "b": {"counts": [1], "edges": [1, 2]},
        "c": {"counts": [1], "edges": [1e17, 1e17]},
        "gaps": {"counts": [0], "edges": [0, 1]},
        "wide": {"counts": [2], "edges": [-1e308, 1e308]},
    }


def test_a_pipe_gets_plain_text():
    path = table('"[b]\x1b[2J"\n(m)\n' + "0.1\n" * 1000 + "0.7\nNA\n9\n")
    assert printed(path, "--bins", "3", "--range", "0,0.75").splitlines()[:6] == [
        "[b]\\x1b[2J (m), 1 missing",
        "from    to  count",
        "0.00  0.25   1000  " + "#" * 61,
        "0.25  0.50      0",
        "0.50  0.75      1  .",
        "",
    ]
    assert "it runs from 0.1 to 9.0, and values outside" in printed(path, "--range", "0,1")


@pytest.mark.parametrize(
    ("encoding", "drawn"), [("utf-8", ["█" * 10, "██▌", "▏"]), ("ascii", ["#" * 10, "##", "."])]
)
def test_a_terminal_gets_blocks_if_it_has_them(encoding, drawn, monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("COLUMNS", "27")
    bars.show([BinCounts(Variable("é"), np.array([400, 100, 1]), np.arange(4), 0, None)])
    lines = screen.buffer.getvalue().decode(encoding).splitlines()
    assert [line.split()[-1] for line in lines[2:5]] == drawn


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ([0.25, 600], "0.25 600.00"),
        ([0, 0.1 + 0.2], "0.0 0.3"),
        ([1e6 + 1 / 3, 1e6 + 2], "1000000.33 1000002.00"),
        ([1e-300, 7e-300 / 3], "1e-300 2.33e-300"),
    ],
)
def test_edges_are_short_but_told_apart(edges, expected, capsys):
    bars.show([BinCounts(Variable("x"), np.array([0]), np.array(edges), 0, None)])
    assert capsys.readouterr().out.splitlines()[2].split()[:2] == expected.split()


def test_saved_as_a_table():
    printed(table("x\n1\n2\n2\n"), "--histogram", "-o", "o.csv")
    rows = ["variable,units,bin,from,to,count", "x,,0,1,2,1", "x,,1,2,3,2"]
    assert Path("o.csv").read_text().splitlines() == rows
    printed("t.csv", "--histogram", "-o", "o.npy")
    assert np.load("o.npy").tolist() == [(1, 2, 1), (2, 3, 2)]


def test_names_stay_text_in_a_picture():
    matplotlib = pytest.importorskip("matplotlib")
    path = table("$x^2$ <b>,$\\bad{$\x07\n1,2\n")
    with matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": True}):
        printed(path, "-o", "o.svg")
    texts = {node.text for node in ElementTree.parse("o.svg").iter()}
    assert {"$x^2$ <b>", "$\\bad{$\\x07", "count"} <= texts
    printed(path, "-o", "o.PNG")
    assert Path("o.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_picture_needs_its_extra_and_never_replaces_an_input(monkeypatch):
    pytest.importorskip("matplotlib")
    Path("link.png").symlink_to(table("x\n1\n"))
    assert "would change the input" in refusal("t.csv", "-o", "link.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install '.[plot]'" in refusal("t.csv", "-o", "o.png")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--histogram --var inf", "inf: it has infinite values; pass --range"),
        ("--bins 3 --var one", "one: 1e+17 to 1e+17 cannot be cut into 3 bins"),
        ("--histogram --var day", "times have no histogram"),
        ("--histogram --stat mean", "so it takes no --stat"),
        ("--bins 3 --by day", "so it takes no --by"),
        ("--bins 0", "not a count from 1 to 1000000"),
        ("--bins 2,1", "greater than the one before"),
        ("--bins 1,2 --range 1,2", "not both"),
        ("--range 5", "not two numbers"),
        ("--range 0,inf", "'--range': 'inf' is not finite"),
        ("--range 0,x", "'--range': 'x' is not a valid float"),
    ],
)
def test_refusals(flags, expected):
    np.savez("a.npz", inf=[np.inf], one=[1e17], day=np.array([0], "M8[D]"))
    assert expected in refusal("a.npz", *flags.split())
