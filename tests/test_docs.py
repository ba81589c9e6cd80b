"""The manual's examples print what it shows, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import mgreduce as mg
from mgreduce.cli import main
from tests.cluster.processes import run

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
THROUGHPUT = re.compile(r"^\S+ \S*B in .* on .*\n", re.MULTILINE)


def examples(language):
    return {
        path.name: "".join(blocks)
        for path, text in PAGES.items()
        if (blocks := re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))
    }


def shown_output(source):
    """What each `print` prints is in a comment on its line, or in those right below it."""
    calls = re.findall(r"^ *print\(.*?(?:  # (.*))?\n((?: *# .*\n)*)", source, re.MULTILINE)
    shown = [[beside] if beside else re.findall(r"# (.*)", below) for beside, below in calls]
    assert all(shown), "the page does not show what a `print` prints"
    return [line for lines in shown for line in lines]


@pytest.fixture
def _files_that_the_examples_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("years").mkdir()
    for year in (2000, 2001):
        data = xr.Dataset({"sst": (("time", "lat"), np.ones((1, 2)))}, {"time": [year]})
        data.to_netcdf(f"years/{year}.nc")
    Path("export.txt").write_text("Gauge 7\nDaily\nday;flow\n1;2,5\n2;n.d.\n")


@pytest.mark.usefixtures("_files_that_the_examples_name")
@pytest.mark.parametrize("page", examples("python"))
def test_a_pages_examples_run_in_order(page, capsys):
    source = examples("python")[page]
    assert "mg" in source
    if "__main__" in source:  # It starts processes, which import it.
        Path("example.py").write_text(source)
        result = run(sys.executable, "example.py")
        assert result.returncode == 0, result.stderr
        printed = result.stdout
    else:
        exec(compile(source, "example.py", "exec"), {})
        printed = capsys.readouterr().out
    assert printed.splitlines() == shown_output(source)


@pytest.mark.usefixtures("_files_that_the_examples_name")
@pytest.mark.parametrize("page", examples("console"))
def test_a_pages_commands_print_what_it_shows(page, monkeypatch):
    """`cat` shows a file that later commands read. Only the throughput may differ."""
    monkeypatch.setattr(sys, "argv", sys.argv)  # `mgreduce run` changes these.
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for step in re.split(r"^\$ ", examples("console")[page], flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        program, *arguments = shlex.split(command)
        if program == "cat":
            Path(*arguments).write_text(shown)
            continue
        if program == "mgreduce":
            result = CliRunner().invoke(main, arguments)
            status, printed = result.exit_code, result.output
        else:
            result = run(program, *arguments)
            status, printed = result.returncode, result.stdout
        assert status == 0, command
        assert THROUGHPUT.sub("", printed).rstrip() == THROUGHPUT.sub("", shown).rstrip()


def test_every_page_is_listed():
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    assert set(re.findall(r"\((docs/[\w-]+\.md)", PAGES[ROOT / "README.md"])) == pages


def test_every_public_name_is_in_the_api_page():
    text = PAGES[ROOT / "docs" / "api.md"]
    assert [name for name in mg.__all__ if name.removeprefix("nan") not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
