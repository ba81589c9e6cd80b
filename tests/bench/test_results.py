"""Result files, and the command, pictures and page that are made from them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from mgreduce.bench import accuracy, operations, page, results, tables
from mgreduce.bench.results import Suite
from mgreduce.cli import main
from tests.bench.samples import every_suite, run_of

DOCS = Path(__file__).parent.parent.parent / "docs"


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)])


@pytest.fixture
def saved(tmp_path):
    results.write(tmp_path / "saved.json", [every_suite()])
    return tmp_path / "saved.json"


def test_the_page_matches_the_file():
    """If not, run `python -m mgreduce.bench.page`."""
    expected = page.page(results.read(DOCS / "results.json"))
    assert (DOCS / "performance.md").read_text(encoding="utf-8") == expected
    assert all((DOCS / name).exists() == (name in expected) for name in page.PICTURES.values())


def test_the_page_keeps_losses_and_names_gaps():
    text = page.page([every_suite()])
    assert "| at least 0.98 | NO / - |" in text
    assert "| max | - / 3.0 |" in text
    assert "| describe | at least 1.15 times the speed of torch.var |" in text
    assert "Scaling over several GPUs has not been measured." in text
    assert "These suites have no run: cluster, accumulators, script." in text


def test_publishing_replaces_only_the_same_suites_on_the_same_device(tmp_path):
    shutil.copy(DOCS / "results.json", tmp_path)
    before = results.read(tmp_path / "results.json")
    new = run_of("cpu", files=every_suite().suites["files"].rows)
    with pytest.raises(ValueError, match="quick"):
        page.publish(tmp_path, [replace(new, quick=True)])
    page.publish(tmp_path, [new])
    after = results.read(tmp_path / "results.json")

    def suites(runs):
        return {(run.device, name): run.suites[name] for run in runs for name in run.suites}

    assert suites(after) == suites(before) | {("cpu", "files"): new.suites["files"]}
    assert (tmp_path / "performance.md").read_text(encoding="utf-8") == page.page(after)
    assert (tmp_path / "speed.png").stat().st_size < 100_000


def test_a_sweep_on_many_cores_stands_beside_one_on_two():
    def sweep_on(cores):
        return replace(run_of("cpu", sweep=[]), hardware={"name": f"Xeon, {cores} cores"})

    runs = []
    for cores in (2, 8, 16):
        runs = results.updated(runs, sweep_on(cores))
    assert runs == [sweep_on(2), sweep_on(16)]


def test_saved_results_are_shown_and_drawn(saved, tmp_path):
    assert results.read(saved) == [every_suite()]
    shown = bench("--show", saved, "--plots", tmp_path / "new")
    assert shown.exit_code == 0
    assert 'True: ((math.inf, "atomic"),),' in shown.stdout
    assert "not finite (1)" in shown.stdout
    sizes = [Image.open(path).size for path in (tmp_path / "new").iterdir()]
    assert len(sizes) == 4
    assert min(min(sizes)) > 150
    only = json.loads(bench("files", "--show", saved, "--json").stdout)
    assert list(only["runs"][0]["suites"]) == ["files"]


def test_results_saved_by_an_earlier_version_are_shown_whole():
    """The file has a row of each form in the results that commit 6c6bc3e published."""
    path = Path(__file__).with_name("format_1.json")
    stored = json.loads(path.read_bytes())
    assert json.loads(bench("--show", path, "--json").stdout)["runs"] == stored["runs"]
    shown = bench("--show", path)
    assert (shown.exit_code, shown.stderr) == (0, "")
    suites = [suite for run in stored["runs"] for suite in run["suites"].values()]
    assert shown.stdout.count("== ") == len(suites)
    assert all(row["case"] in shown.stdout for suite in suites for row in suite["rows"])
    assert "0.0 a call, 0.664 a partial in a row" in shown.stdout


def test_pictures_replace_only_our_own(saved, tmp_path, monkeypatch):
    theirs, arguments = tmp_path / "accuracy-cuda.png", ("--show", saved, "--plots", tmp_path)
    Image.new("RGB", (2, 2)).save(theirs)
    for content in (theirs.read_bytes(), b"notes"):
        theirs.write_bytes(content)
        refused = bench(*arguments)
        assert (refused.exit_code, refused.stdout) == (1, "")
        assert "pass --overwrite" in refused.stderr
        assert theirs.read_bytes() == content
    assert bench("accuracy", *arguments, "--overwrite").exit_code == 0
    assert bench("accuracy", *arguments).exit_code == 0

    (tmp_path / "accuracy-cpu.png").write_text("notes")
    monkeypatch.setattr(accuracy, "run", lambda options: pytest.fail("it measured first"))
    assert "pass --overwrite" in bench("accuracy", "--device", "cpu", "--plots", tmp_path).stderr


def test_text_stays_text(tmp_path):
    run = every_suite("a|b <i> $\\oops$ \x1b[2J")
    results.write(tmp_path / "odd.json", [run])
    shown = bench("operations", "--show", tmp_path / "odd.json", "--plots", tmp_path)
    assert "\\x1b[2J" in shown.stdout
    assert r"| a\|b \<i\> \$\\oops\$" in page.page([run])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2.*upgrade"),
        (lambda text: text[:500], "not a whole result file"),
        (lambda text: "", "not a whole result file"),
        (lambda text: "[]", r"the file cannot be \[\]"),
        (lambda text: '{"machine": {}}', "lacks 'format'"),
        (lambda text: text.replace('"ours": 6.0', '"ours": NaN'), r"rows\[0\].ours cannot be NaN"),
        (lambda text: text.replace('"tries"', '"runs"'), r"accuracy.rows\[0\] lacks 'tries'"),
        (lambda text: text.replace('"files"', '"other"'), "no suite 'other'"),
    ],
)
def test_a_newer_or_broken_file_is_named(saved, change, message):
    saved.write_text(change(saved.read_text()))
    with pytest.raises(ValueError, match=f"saved.json.*{message}"):
        results.read(saved)


def test_a_failed_suite_is_reported_and_the_rest_are_kept(monkeypatch, tmp_path):
    rows = every_suite().suites["accuracy"].rows
    monkeypatch.setattr(operations, "run", lambda options: 1 / 0)
    monkeypatch.setattr(accuracy, "run", lambda options: Suite(rows))
    done = bench("operations", "accuracy", "--device", "cpu", "--json", "-o", tmp_path / "out")
    assert done.exit_code == 1
    assert done.stderr == "mgreduce: error: operations: ZeroDivisionError: division by zero\n"
    assert done.stdout == (tmp_path / "out").read_text()
    (run,) = results.read(tmp_path / "out")
    assert run.suites["accuracy"].rows == rows
    assert {"mgreduce", "numpy", "dask"} <= run.versions.keys()
    assert tables.blocks(run, "operations")[0].startswith("Failed: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--size lots", "1MiB or more"),
        ("strategies --device cpu", "needs --device cuda"),
        ("nope", "'nope' is not one of"),
        ("accuracy --scheduler scheduler.json", "accuracy uses no cluster"),
        ("accuracy --workers 2", "accuracy uses no cluster"),
        ("--scheduler scheduler.json --workers 2", "not both"),
        ("-o absent/results.json", "cannot write"),
        ("--show absent.json", "absent.json: No such file"),
        ("--show saved.json --quick", "measures nothing"),
        ("cluster --show saved.json", "has no cluster suite"),
    ],
)
def test_bad_arguments_get_one_line(saved, monkeypatch, arguments, message):
    monkeypatch.chdir(saved.parent)
    done = bench(*arguments.split())
    assert done.exit_code != 0
    (line,) = done.stderr.splitlines()
    assert message in line
