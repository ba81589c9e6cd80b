"""`mgreduce merge`, and the stored form of states."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import mgreduce as mg
from tests.cli import series
from tests.cli.series import day
from tests.cli.support import as_json, merge, netcdf, refusal

pytestmark = pytest.mark.usefixtures("folder")

HERE = Path(__file__).parent


def merged(*arguments):
    result = merge(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refused(*arguments):
    return refusal(*arguments, command=merge)


def test_a_joined_state_knows_the_files_of_all_and_goes_on():
    files = series.arrays()
    for name in files[:3]:
        as_json(name, "--state", f"{name}.state")
    assert merged("a0.npy.state", "a1.npy.state", "--state", "s") == as_json(*files[:2])
    assert merged("s", "a2*.state", "--state", "s") == as_json(*files[:3])
    assert merged("*.state", "--state", "s") == merged("s")
    assert as_json(*files, "--state", "s") == as_json(*files)
    before = Path("s").read_bytes()
    assert "s: it holds a state of other data" in refused("*.state", "--state", "s")
    assert "not a state" in refused("s", "--state", "a0.npy", "--overwrite")
    assert "would change the input" in refused(shutil.copy("s", "s.npy"), "-o", "s.npy")
    assert Path("s").read_bytes() == before
    assert merged("*.state", "--state", "s", "--overwrite") == merged("s") == as_json(*files[:3])


def test_what_is_counted_in_both_and_other_flags():
    first, second, *_ = series.arrays()
    as_json(first, "--state", "a")
    as_json(second, "--state", "ddof", "--ddof", "1")
    os.rename(first, "moved.npy")
    as_json("moved.npy", second, "--state", "b")
    assert "b: it has counted" in refused("a", "b")
    assert "it has counted" in refused("a", shutil.copy("a", "copy"))
    assert "the same file as a" in refused("a", "./a")
    assert "made with --ddof 1, and the first state with the default" in refused("a", "ddof")
    assert "not a state" in refused("a", second)


def test_states_may_share_a_file_of_weights():
    area, flags = netcdf("area.nc", {"area": series.AREA}), ["--weights", "area"]
    maps = [{"v": (("time", "lat", "lon"), series.noise(n, 1, 3, 2))} for n in range(2)]
    files = [netcdf(f"{n}.nc", each, {"time": [n]}) for n, each in enumerate(maps)]
    for n, name in enumerate(files):
        as_json(area, name, *flags, "--state", f"{name}.state")
        as_json(shutil.copy(area, f"area{n}.nc"), name, *flags, "--state", f"{name}.copy")
    assert merged("*.state") == merged("*.copy") == as_json(area, *files, *flags)


def test_a_copy_counts_with_a_note_and_is_not_lost():
    files = [series.arrays()[0], shutil.copy("a0.npy", "copy.npy")]
    for name in files:
        as_json(name, "--state", f"{name}.state")
    result = merge("*.state", "--state", "s", "--json")
    assert json.loads(result.stdout) == as_json(*files)
    assert "copy.npy has the same bytes as" in result.stderr
    assert "it holds a state of other data" in refused("a0.npy.state", "--state", "s")


def test_states_may_share_a_table_with_no_rows():
    rowless, *files = series.tables("v", "v 1", "v 0.1")
    for name in files:
        as_json(rowless, name, "--state", f"{name}.state")
    assert merged("*.state") == as_json(*files)


def test_times_that_are_counted_in_both():
    as_json(*series.days(4), "--state", "a")
    as_json(day(3, name="again.nc", seed=9), "--state", "b")
    for order in ("ab", "ba"):
        assert "would count twice" in refused(*order)


def test_each_host_may_have_its_own_file_of_one_name(monkeypatch):
    for n, name in enumerate(files := series.arrays()[:2]):
        monkeypatch.setattr("socket.gethostname", lambda n=n: f"host{n}")
        os.replace(shutil.copy(name, "draft"), "shard.npy")
        as_json("shard.npy", "--state", f"{n}.state")
    assert merged("*.state") == as_json(*files)


def test_states_whose_times_have_other_epochs():
    files = series.own_epochs()[:2]
    for flags, name in (["--by", "time.month"], "month"), (["--var", "time"], "time"):
        for n in range(2):
            as_json(files[n], *flags, "--state", f"{name}{n}")
    assert merged("month?") == as_json(*files, "--by", "time.month")
    assert "one state has dates in the units" in refused("time?")


def test_saved_accumulators():
    values, labels = series.noise(0, 6, 2), np.array(list("abaabb"))
    for n, part in enumerate([slice(2), slice(2, 6)]):
        mg.Accumulator(axis=0).update(values[part], by=labels[part], key=n).save(f"{n}.state")
    whole = mg.Accumulator(axis=0).update(values, by=labels)
    found = merged("*.state", "--state", "s", "-o", "r.csv")["data"]
    assert found["mean"] == dict(zip("ab", whole.result()["mean"].tolist(), strict=True))
    assert mg.Accumulator.load("s").digest() == whole.digest()
    header, first, *_ = Path("r.csv").read_text().splitlines()
    assert header.startswith("variable,units,group,dim_1,count")
    assert first.endswith(f",{np.isnan(values[labels == 'a', 0]).sum()}")
    assert "counted already" in refused("s", "1.state")
    mg.Accumulator().update(values).save("flat")
    assert "flat: the" in refused("s", "flat")
    as_json(series.arrays()[0], "--state", "files")
    assert "not one accumulator" in refused("s", "files")
    assert "of the kind 'accumulator'" in refused("files", "s")


def maps():
    def one(n):
        time = ("time", [2 * n, 2 * n + 1], {"units": "days since 2000-01-01"})
        sst = (("time", "lat", "lon"), (np.arange(12, dtype="f4") + n).reshape(2, 3, 2) / 3)
        variables = {"sst": sst, "area": series.AREA, "basin": series.BASIN}
        return netcdf(f"v{n}.nc", variables, {"time": time, **series.GRID})

    return [one(n) for n in range(4)]


# Each has counted the first three files, under /data. Never write them again.
VERSION_1 = {
    "maps": (maps, ["--by", "basin", "--weights", "area"]),
    "tables": (series.codes, ["--by", "k"]),
}


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_opens_and_can_be_continued(name):
    write, flags = VERSION_1[name]
    files, state = write(), shutil.copy(HERE / f"version_1_{name}.state", "s")
    assert merged(state) == as_json(*files[:3], *flags)
    assert as_json(files[3], *flags, "--state", state) == as_json(*files, *flags)
    if name == "maps":
        assert "the bytes of /data/v2.nc" in refusal(files[2], *flags, "--state", state)
        renamed = shutil.copy(files[2], "renamed.nc")
        assert "also in /data/v2.nc" in refusal(renamed, *flags, "--state", state)
