"""The manual's examples run, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from tests.cluster.processes import run

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLES = {
    path.name: "\n".join(blocks)
    for path, text in PAGES.items()
    if (blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}


@pytest.fixture
def _files_that_the_examples_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("years").mkdir()
    for year in (2000, 2001):
        data = xr.Dataset({"sst": (("time", "lat"), np.ones((1, 2)))}, {"time": [year]})
        data.to_netcdf(f"years/{year}.nc")
    Path("export.txt").write_text("Gauge 7\nDaily\nday;flow\n1;2,5\n2;n.d.\n")


@pytest.mark.usefixtures("_files_that_the_examples_name")
@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run_in_order(page):
    source = EXAMPLES[page]
    assert "mg" in source
    if "__main__" in source:  # It starts processes, which import it.
        Path("example.py").write_text(source)
        result = run(sys.executable, "example.py")
        assert result.returncode == 0, result.stderr
    else:
        exec(compile(source, page, "exec"), {})


def test_every_page_is_listed():
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    assert set(re.findall(r"\((docs/\w+\.md)", PAGES[ROOT / "README.md"])) == pages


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
