"""`mgreduce run` is Python, but for the reductions."""

import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mgreduce.cli import main
from tests.cli.support import refusal
from tests.cluster.processes import MGREDUCE, run

pytestmark = pytest.mark.usefixtures("folder")

START = """\
import sys, warnings
from dask.array import from_array, sum
warnings.simplefilter("ignore")
x = from_array([1e17, 3, -1e17, 5], 2)
"""


@pytest.fixture
def invoke(monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def invoke(source, *arguments):
        Path("script.py").write_text(START + source)
        return CliRunner().invoke(main, ["run", *arguments])

    return invoke


def test_a_script_has_its_arguments_its_neighbours_and_its_children():
    Path("job").mkdir()
    Path("job/neighbour.py").write_text("WORD = 'near'")
    Path("job/script.py").write_text(
        """
import multiprocessing, sys
from neighbour import WORD
def double(n):
    return 2 * n
if __name__ == "__main__":
    from dask.array import from_array, sum
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sum(from_array([1e17, 3, -1e17, 5], 2)).compute(), WORD, pool.map(double, [2]))
    print(sys.argv)
    sys.exit(3)
"""
    )
    result = run(*MGREDUCE, "run", "job/script.py", "--help", "--", "a b")
    assert (result.returncode, result.stderr) == (3, "")
    assert result.stdout == "8.0 near [4]\n['job/script.py', '--help', '--', 'a b']\n"


def test_inexact_calls_are_listed_though_warnings_are_off(invoke):
    result = invoke("x.cumprod(0); sum(x); sys.exit()", "script.py")
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.splitlines() == [
        "mgreduce: 1 call was not exact:",
        f"  {Path('script.py').absolute()}:5: Array.cumprod: mgreduce has no exact form of it",
    ]


def test_the_report_lists_exact_calls(invoke):
    result = invoke("sum(x); sum(x)", "--report", "script.py")
    assert result.stderr.splitlines() == [
        "mgreduce: 2 calls were exact:",
        "  dask.array.sum (2 times)",
        "0 calls were not exact",
    ]


def test_an_error_has_the_scripts_traceback(invoke):
    result = invoke("x.cumprod(0)\nprint('too far')", "--strict", "script.py")
    assert (result.exit_code, result.stdout) == (1, "")
    lines = result.stderr.splitlines()
    assert lines[1] == f'  File "{Path("script.py").absolute()}", line 5, in <module>'
    assert "InexactError: Array.cumprod cannot be made exact" in lines[-1]
    assert "SyntaxError" in invoke("def", "script.py").stderr


def test_a_missing_script_is_one_line(invoke):
    assert "'absent.py' does not exist" in refusal("", "absent.py", command=invoke)
