"""Which files a state counts, and what it refuses while staying as it was."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.accumulators import container
from mgreduce.cli.states import rounds
from mgreduce.cli.states.lock import StateFile
from mgreduce.files import formats
from mgreduce.files.ledger.identity import query_digest
from mgreduce.files.ledger.recognition import Recognition
from mgreduce.files.source import Source
from tests.cli import series
from tests.cli.series import day, observed
from tests.cli.support import as_json, invoke, refusal
from tests.files.support import serving

pytestmark = pytest.mark.usefixtures("folder")

STATE = ("--state", "s")


def npy(name, *values):
    Path(name).parent.mkdir(exist_ok=True)
    np.save(name, np.array(values, float))
    return name


def total(*names, state="s"):
    return as_json(*names, "--stat", "sum", "--state", state)["data"]["sum"]


def refused(*arguments):
    """The one line, if nothing in the folder has changed."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}

    before, line = contents(), refusal(*arguments)
    assert contents() == before
    return line


@pytest.fixture
def opened(monkeypatch):
    names, read = [], formats.read
    monkeypatch.setattr(formats, "read", lambda s, how: names.append(s.name) or read(s, how))
    return names


@pytest.fixture
def small_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "FIRST_ROUND_BYTES", 1)
    monkeypatch.setattr(rounds, "SAVE_SECONDS", 0)
    monkeypatch.setattr(rounds, "_WORK_FOR_A_SAVE", 0)


def test_only_new_files_are_read_and_an_idle_run_saves_nothing(opened):
    as_json(*series.days(2), *STATE)
    opened.clear()
    day(3)
    found, saved = as_json("day*.nc", *STATE), os.stat("s")
    assert as_json("day*.nc", *STATE) == found
    assert (opened, os.stat("s").st_ino) == (["day3.nc"], saved.st_ino)


def test_deleted_files_may_still_be_named():
    assert total(npy("in/a.npy", 1), npy("in/b.npy", 2)) == 3
    os.remove("in/a.npy")
    assert total("in/a.npy", "in/b.npy") == 3
    os.remove("in/b.npy")
    assert total("in/*.npy") == 3
    assert "No such file" in refused("in/c.npy", "--stat", "sum", *STATE)
    assert "no file matches" in refused("in/*.nc", "--stat", "sum", *STATE)


def test_a_file_counts_once_under_any_name(monkeypatch):
    assert total(npy("in/a.npy", 1), "./in/../in/a.npy") == 1
    os.symlink("in/a.npy", "soft.npy")
    os.link("in/a.npy", "hard.npy")
    assert total("hard.npy") == total("soft.npy", "in/a.npy", "hard.npy") == 1
    os.link(npy("b.npy", 2), "twin.npy")
    assert total("b.npy", "twin.npy") == 3
    os.utime("b.npy")
    os.chmod("in/a.npy", 0o400)
    assert total("twin.npy", "in/a.npy") == 3
    os.rename("in", "moved")
    assert total("moved/a.npy") == 3
    shutil.copytree("moved", "other_disk")
    shutil.rmtree("moved")
    monkeypatch.chdir("other_disk")
    assert total("a.npy", state="../s") == 3


def test_a_move_through_tar_keeps_only_the_seconds():
    os.utime(npy("in/a.npy", 1), ns=(0, 10**18 + 123456789))
    total("in/a.npy")
    shutil.copytree("in", "unpacked")
    os.utime("unpacked/a.npy", ns=(0, 10**18))
    shutil.rmtree("in")
    assert total("unpacked/a.npy") == 1


def test_a_new_file_may_take_the_name_of_one_that_was_moved():
    total(npy("today.npy", 1))
    os.rename("today.npy", "monday.npy")
    assert total(npy("today.npy", 2), "monday.npy") == 3


def test_another_file_of_the_same_bytes_counts_with_a_note():
    total(npy("a.npy", 1))
    os.remove("a.npy")
    result = invoke(npy("b.npy", 1), "--stat", "sum", *STATE, "--json")
    assert "2.0" in result.stdout
    assert "b.npy has the same bytes as" in result.stderr


def test_a_changed_file_is_refused_even_with_its_old_size_and_time():
    as_json(npy("a.npy", 1), *STATE)
    before = os.stat("a.npy")
    os.utime(npy("a.npy", 2), ns=(before.st_atime_ns, before.st_mtime_ns))
    os.link("a.npy", "b.npy")
    for name in ("a.npy", "b.npy"):
        assert f"{name}: it has changed since it was counted" in refused(name, *STATE)


def test_a_table_that_had_only_its_header_counts_once_it_has_rows():
    as_json(*series.tables("v 1", "v"), *STATE)
    files = series.tables("v 1", "v 0.1")
    assert "has counted 2 files, 1 of them now" in invoke(*files, *STATE).stdout
    assert as_json(*files, *STATE) == as_json(*files)


def test_a_store_changes_with_any_chunk():
    [first] = series.stores(1)
    found = as_json(first, *STATE)
    os.rename(first, "moved.zarr")
    assert as_json("moved.zarr", *STATE) == found
    pytest.importorskip("zarr").open("moved.zarr")["v"][1, 1] = 5
    assert "has changed since it was counted" in refused("moved.zarr", *STATE)


def test_files_that_do_not_continue_the_deleted_ones():
    flags = ["--var", "sst", "--stat", "mean", *STATE]
    as_json(*(files := series.days(4)), *flags)
    for name in files:
        os.remove(name)
    for cause, how in {
        "its time 60.0 days since 2000-01-01 is also in": {"n": 3, "seed": 9},
        "other coordinates along 'lon'": {"grid": {**series.GRID, "lon": [10.0, 21.0]}},
        "has units 'degC', but 'K' in": {"units": "degC"},
        "float32 cannot be widened to complex64": {"dtype": "c8"},
    }.items():
        assert cause in refused(day(**{"n": 9, "name": "new.nc", **how}), *flags)


def test_an_overlap_is_found_in_other_units_and_in_scalar_times():
    as_json(*(files := series.snapshots(4)), *STATE)
    xr = pytest.importorskip("xarray")
    again = xr.load_dataset(files[3], decode_times=False)
    again["time"] = ((), 24.0, {"units": "hours since 2000-02-29"})
    again.to_netcdf("again.nc", engine="h5netcdf")
    assert "s3.nc, so 'sst' would count twice" in refused("again.nc", *STATE)


def test_times_may_lie_between_counted_ones():
    as_json(*(files := series.days()), *STATE)
    between = day(2.025, seed=7)
    assert as_json(between, *STATE) == as_json(*files, between)


def test_a_copy_of_a_member_is_refused_in_any_precision():
    as_json(*(files := series.members()), *STATE)
    copy = pytest.importorskip("xarray").load_dataset(files[2], decode_times=False)
    copy.assign(sst=copy.sst.astype("f8").drop_encoding()).to_netcdf("copy.nc", engine="h5netcdf")
    os.remove(files[2])
    assert "the same times and values as" in refused("copy.nc", *STATE)


def test_observations_of_the_same_times_are_compared_row_by_row():
    files = [observed(0, [1, 2, 3]), observed(1, [2.5, 3, 4])]
    as_json(files[0], *STATE)
    assert as_json(files[1], *STATE) == as_json(*files)
    repeat = observed(2, [0, 3, 9], values=series.noise(1, 3))
    assert "would count twice" in refused(repeat, *STATE)
    os.remove(files[0])
    os.remove(files[1])
    assert "times overlap" in refused(repeat, *STATE)
    as_json(observed(3, [20, 21]), *STATE)


def test_other_flags():
    [name] = series.tables("k,v 1,2")
    as_json(name, *STATE, "--chunks", "1MiB")
    for flags in [
        *("--var v", "--stat mean", "--dim row", "--axis 0", "--by k", "--weights k", "--ddof 1"),
        *("--missing 7", "--no-valid-range", "--delimiter ,", "--decimal .", "--header"),
        *("--skip-rows 0", "--skip-footer 0", "--encoding utf-8"),
    ]:
        assert f"and this run has {flags};" in refused(name, *flags.split(), *STATE)


def test_the_order_of_a_list_may_change():
    as_json(npy("a.npy", 1, 3), "--stat", "min,max", *STATE)
    assert [*as_json("a.npy", "--stat", "max,min", *STATE)["data"]] == ["max", "min"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--stat mean,median --state s", "median needs all the values"),
        ("--stat p99 --state s", "p99 needs all the values"),
        ("--stat argmax --state s", "argmax needs all the positions"),
        ("--stat prod --state s", "a prod of float64 rounds"),
        ("--histogram --state s", "a histogram cannot be kept"),
        ("--axis 1 --state s", "joined along 'dim_0', which --state must reduce"),
        ("--state notes.txt --overwrite", "notes.txt: this is not a state"),
        ("--state a.npy", "a.npy: this is not a state"),
        ("empty --state empty", "would change the input"),
        ("--state r.npy -o ./r.npy", "-o would replace the state"),
        ("--state .", "it is not a file"),
        ("--state new/", "must name a file"),
        ("--state no/s", "its folder does not exist"),
        ("--state s3://bucket/s", "a local path"),
        ("--state taken", "its lock needs the name .taken.lock"),
        ("--state own", "of the kind 'accumulator'"),
    ],
)
def test_what_cannot_be_kept(flags, cause):
    Path("notes.txt").write_text("mine")
    Path("empty").touch()
    Path(".taken.lock").touch()
    mg.Accumulator().save("own")
    assert cause in refused(npy("a.npy", [1, 2]), npy("b.npy", [3, 4]), *flags.split())


def test_damaged_and_newer_states():
    as_json(npy("a.npy", 1), *STATE)
    whole = Path("s").read_bytes()
    header, blobs = container.opened(whole)
    for data, cause in [
        (whole[:-1], "damaged"),
        (whole.replace(b'"repeats":1', b'"repeats":2'), "damaged"),
        (container.sealed(header, blobs[:1]), "damaged"),
        (container.sealed({**header, "flags": {"new": 1}}, blobs), "damaged"),
        (container.sealed({**header, "version": 2}, blobs), "newer"),
    ]:
        Path("s").write_bytes(data)
        assert cause in refused("a.npy", *STATE)


def test_flags_that_come_to_mean_other_dimensions():
    first, second = series.snapshots(2)
    flags = ["--var", "sst", "--axis", "0", *STATE]
    as_json(first, *flags)
    assert "has reduced it over lat" in refused(second, *flags)


def test_text_in_a_counted_column_and_dates_that_turn_round():
    first, second, third = series.tables(
        "on,v 05.01.2024,1", "on,v 1.1.2024,x", "on,v 01.17.2024,2"
    )
    flags = ["--by", "on.month", *STATE]
    as_json(first, *flags)
    assert "t1.csv" in refused(second, *flags)
    assert "has its month first" in refused(third, *flags)


def test_a_sum_that_outgrows_64_bits():
    first, second = series.tables(*[f"id {2**62}", f"id {2**62} 1"])
    for flags in (STATE, ("--stat", "sum", "--state", "asked")):
        as_json(first, *flags)
    assert as_json(second, *STATE) == as_json(first, second)
    assert "leave it out of --stat" in refused(second, "--stat", "sum", "--state", "asked")


def test_a_second_run_is_refused_under_any_name():
    as_json(npy("a.npy", 1), *STATE)
    os.symlink("s", "link")
    with StateFile.named("s").locked():
        assert "link: another run is using this state" in refused("a.npy", "--state", "link")
    as_json(npy("b.npy", 1), "--state", "link")
    assert (Path("link").is_symlink(), sorted(os.listdir())) == (
        True,
        ["a.npy", "b.npy", "link", "s"],
    )


def test_rounds_wait_for_a_variable_that_only_later_files_have(small_rounds):
    flags = [*series.tables("u 1", "u 2", "u,v 1,2", "v 4", "v 0.5"), "--var", "v"]
    assert as_json(*flags, *STATE) == as_json(*flags)


KILLED_WHILE_SAVING = """
import os, signal, sys
from mgreduce.cli import main
from mgreduce.cli.states import rounds
rounds.FIRST_ROUND_BYTES, rounds.SAVE_SECONDS, rounds._WORK_FOR_A_SAVE = 1, 0, 0
saves = iter([os.fsync, os.fsync, lambda _: os.kill(os.getpid(), signal.SIGKILL)])
os.fsync = lambda descriptor: next(saves)(descriptor)
main(sys.argv[1:])
"""


def test_a_killed_run_resumes_to_the_same_bits_and_leaves_nothing(opened):
    files = [npy(f"in/{n}.npy", *series.noise(n, 50)) for n in range(6)]
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, "reduce", *files, *STATE]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list(Path(".s.lock").glob(".mgreduce-*/new"))
    found = as_json(*files, *STATE)
    assert (opened, sorted(os.listdir())) == (files[3:], ["in", "s"])
    assert found == as_json(*files)


def test_a_variable_that_begins_in_one_snapshot():
    xr, files = pytest.importorskip("xarray"), series.snapshots(4)
    for name in files[2:]:
        dataset = xr.load_dataset(name, decode_times=False)
        dataset.assign(ice=dataset.sst / 3).to_netcdf(name, engine="h5netcdf")
    as_json(*files[:3], "--dim", "time", *STATE)
    assert as_json(*files, "--dim", "time", *STATE) == as_json(*files, "--dim", "time")


def test_a_scalar_that_gets_an_axis_from_a_second_file_is_read_again():
    for n in range(2):
        np.savez(f"{n}.npz", v=np.arange(2.0) + n, scalar=0.1 + n)
    as_json("0.npz", "--axis", "0", *STATE)
    assert as_json("?.npz", "--axis", "0", *STATE) == as_json("?.npz", "--axis", "0")


def test_urls_are_known_without_their_secrets():
    npy("a.npy", 1)
    with serving(Path.cwd()) as server:
        assert total(f"{server.url}/a.npy?X-Amz-Signature=hush1&day=1") == 1
        assert total(f"{server.url}/a.npy?day=1&X-Amz-Signature=hush2") == 1
        assert total(f"{server.url.replace('//', '//me:hush3@')}/a.npy?day=1") == 1
        flags = ["--stat", "sum", *STATE]
        assert "another query" in refused(f"{server.url}/a.npy?day=2", *flags)
        npy("a.npy", 2)
        assert "has changed" in refused(f"{server.url}/a.npy?day=1", *flags)
        assert total(f"{server.url}/a.npy?day=2") == 3
        os.remove("a.npy")
        assert total(f"{server.url}/a.npy?day=2&token=hush4") == 3
        assert "a.npy" in refused(f"{server.url}/a.npy?day=3", *flags)
    assert b"hush" not in Path("s").read_bytes()


def test_which_parameters_choose_a_file():
    def digests(*queries):
        return {query_digest(f"https://example.org/a?{each}") for each in queries}

    choosing = ["pass", "skip", "src", "st", "sigma", "author", "user", "key", "account_id"]
    assert len(digests(*(f"{name}={n}" for name in choosing for n in "12"))) == 2 * len(choosing)
    assert digests(
        "day=1&sv=2&st=3&se=4&sr=b&sp=r&spr=https&skoid=5&sig=6",
        "AWSAccessKeyId=1&Expires=2&Signature=3&x-amz-security-token=4&day=1",
        "Policy=1&Key-Pair-Id=2&Signature=3&day=1",
        "api_key=1&access_token=2&password=3&day=1",
    ) == {hashlib.sha256(b"day=1").hexdigest()[:16]}


def test_urls_of_other_versions_in_one_run_all_count():
    first, second = (Source(f"https://example.org/a?token={n}", "a", f"8 {n}") for n in "12")
    found = Recognition([], [first, second, first]).unfamiliar
    assert [source for source, _ in found] == [first, second]


def test_a_member_of_an_archive_counts_once_from_any_folder(monkeypatch):
    pytest.importorskip("fsspec")
    npy("in/a.npy", 1)
    shutil.make_archive("all", "zip", "in")
    assert total("zip://a.npy::all.zip") == 1
    monkeypatch.chdir("in")
    assert total("zip://*.npy::../all.zip", state="../s") == 1


def test_a_store_at_a_url_changes_with_any_chunk():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.put(series.stores(1)[0], "/states/z.zarr", recursive=True)
    try:
        assert as_json("memory://states/z.zarr", *STATE) == as_json(
            "memory://states/z.zarr", *STATE
        )
        memory.rm("/states/z.zarr/v/0.0")
        assert "has changed" in refused("memory://states/z.zarr", *STATE)
    finally:
        memory.rm("/states", recursive=True)


def test_a_copy_in_the_place_of_a_counted_file_is_not_counted_again():
    for folder in ("first", "again"):
        os.mkdir(folder)
        with open(f"{folder}/day.csv", "w") as file:
            file.write("v\n1\n2\n")
    as_json("first/day.csv", *STATE)
    assert "has the name and the bytes of" in refused("again/day.csv", *STATE)
    both = "first/day.csv", "again/day.csv"
    assert as_json(*both, *STATE) == as_json(*both)
