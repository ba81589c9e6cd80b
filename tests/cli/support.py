import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from mgreduce.cli import main

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data is absent")
PLACES = [
    pytest.param([], id="threads"),
    pytest.param(["--device", "cuda"], id="gpu", marks=pytest.mark.gpu),
    pytest.param(["--device", "cuda", "--workers", "1"], id="gpu-worker", marks=pytest.mark.gpu),
]


def invoke(*arguments):
    return CliRunner().invoke(main, ["reduce", *map(str, arguments)])


def merge(*arguments):
    return CliRunner().invoke(main, ["merge", *map(str, arguments)])


def printed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def as_json(*arguments):
    return json.loads(printed(*arguments, "--json"), parse_constant=pytest.fail)


def table(text):
    pytest.importorskip("pyarrow")
    Path("t.csv").write_text(text, encoding="utf-8")
    return "t.csv"


def refusal(*arguments, command=invoke):
    result = command(*arguments)
    assert (result.exit_code > 0, result.stdout) == (True, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("mgreduce: error: ")
    return line


def netcdf(name, variables, coordinates=None, **how):
    xr = pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    xr.Dataset(variables, coordinates).to_netcdf(name, **{"engine": "h5netcdf", **how})
    return name
