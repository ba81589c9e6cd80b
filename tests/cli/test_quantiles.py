import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations.group_quantiles import GroupQuantiles
from mgreduce.execute import disk_rechunk
from tests.cli.support import as_json, netcdf, printed, refusal, table

pytestmark = pytest.mark.usefixtures("folder")


def test_each_has_the_bits_that_python_gives_alone():
    values = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    np.save("a.npy", values)
    found = as_json("a.npy", "--stat", "p99.9,max,median,p0", "--chunks", "1kB")["data"]
    assert list(found.items()) == [
        ("p99.9", float(mg.percentile(values, 99.9))),
        ("max", float(values.max())),
        ("median", float(mg.median(values))),
        ("p0", float(values.min())),
    ]


def test_more_quantiles_and_columns_take_no_more_readings(monkeypatch):
    path = table("a,b\n" + "".join(f"{n},{-n}\n" for n in range(101)))
    from mgreduce.files.text.blocks import Block

    reads, cells = [], Block.cells
    monkeypatch.setattr(Block, "cells", lambda block: reads.append(block.offset) or cells(block))
    assert as_json(path, "--var", "a", "--stat", "median", "--chunks", "200B") == {
        "a": {"median": 50}
    }
    alone, reads[:] = len(reads), []
    found = as_json(path, "--var", "a", "--stat", "mean,median,p25", "--chunks", "200B")
    assert (found["a"], len(reads)) == ({"mean": 50, "median": 50, "p25": 25}, alone)
    reads.clear()
    assert as_json(path, "--stat", "p25", "--chunks", "200B") == {
        "a": {"p25": 25},
        "b": {"p25": -75},
    }
    assert len(reads) <= alone


def test_a_large_array_goes_through_files_that_are_then_removed(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "tmp")
    sizes, read = [], disk_rechunk._Written.read
    monkeypatch.setattr(
        disk_rechunk._Written, "read", lambda *how: sizes.append(read(*how).nbytes) or read(*how)
    )
    values = np.arange(5 * 6 * 7).reshape(5, 6, 7)
    values[0, 0, 0] = values[:, 1, 1] = -1
    netcdf("a.nc", {"x": (("t", "y", "z"), values, {"_FillValue": -1})})
    found = as_json("a.nc", "--dim", "t", "--stat", "median", "--chunks", "200B")["x"]["median"]
    assert found == np.ma.median(np.ma.masked_less(values, 0), axis=0).tolist()
    assert (max(sizes), sum(sizes), list(Path("tmp").iterdir())) == (200, values.nbytes, [])


def test_a_full_disk_names_the_remedy(monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwrite", fill_the_disk)
    np.save("a.npy", np.zeros((8, 8)))
    line = refusal("a.npy", "--axis", "0", "--stat", "median", "--chunks", "64B")
    assert line.endswith("No space left on device; set TMPDIR to a folder with room for 512 B")


def test_quantiles_keep_their_units_when_saved():
    xr = pytest.importorskip("xarray")
    printed(netcdf("a.nc", {"x": ("t", [1, 2], {"units": "K"})}), "--stat", "p12.5", "-o", "o.nc")
    with xr.open_dataset("o.nc") as saved:
        assert (saved["x_p12.5"].item(), saved["x_p12.5"].attrs["units"]) == (1.125, "K")


def test_refusals():
    np.savez("a.npz", z=[1j, 2], k=[1, 1], x=[1, 2])
    assert "beyond the last percentile" in refusal("a.npz", "--stat", "p100.1")
    assert "or a percentile such as" in refusal("a.npz", "--stat", "p-1")
    assert "complex numbers have no order" in refusal("a.npz", "--stat", "median", "--var", "z")


def test_groups_larger_than_a_chunk_take_passes(monkeypatch):
    monkeypatch.setattr(GroupQuantiles, "most_gathered", 0)
    np.savez("a.npz", k=[1, 2, 1, 1], x=[1.0, 5, 2, np.nan])
    found = as_json("a.npz", "--stat", "median", "--by", "k", "--chunks", "8B")
    assert found == {"x": {"median": {"1": 1.5, "2": 5}}}
