"""The files that an HDF5 array is made from are part of its content."""

import gzip

import pytest

from mgreduce import files
from tests.files.support import assert_same, load, refusal

h5py = pytest.importorskip("h5py")


def write_values(path, values, name="x"):
    with h5py.File(path, "w") as file:
        file[name] = values


def write_view(path, kind, target):
    with h5py.File(path, "w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink(target, "x")
        else:
            layout = h5py.VirtualLayout((2,), "i8")
            layout[:] = h5py.VirtualSource(target, "x", (2,))
            file.create_virtual_dataset("x", layout)


@pytest.mark.parametrize("inner", ["link", "virtual"])
@pytest.mark.parametrize("outer", ["link", "virtual"])
def test_a_part_that_is_rewritten_is_another_version(tmp_path, outer, inner):
    write_values(tmp_path / "values.h5", [1, 1])
    write_view(tmp_path / "inner.h5", inner, "values.h5")
    write_view(tmp_path / "outer.h5", outer, "inner.h5")
    before = files.open(tmp_path / "outer.h5")
    assert_same(before.compute(), [1, 1])
    write_values(tmp_path / "values.h5", [2, 2])
    after = files.open(tmp_path / "outer.h5")
    assert after.name != before.name
    assert_same(after.compute(), [2, 2])
    with pytest.raises(ValueError, match=r"values\.h5: it has changed"):
        before.compute()


def test_raw_bytes_that_are_rewritten_are_another_version(tmp_path):
    raw = tmp_path / "raw"
    raw.write_bytes(b"\1\1")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2,), "u1", external=[(raw, 0, 2)])
    before = files.open(tmp_path / "a.h5")
    assert before.compute().tolist() == [1, 1]
    raw.write_bytes(b"\2\2\2")
    with pytest.raises(ValueError, match="raw: it has changed"):
        before.compute()


def test_parts_that_cannot_be_found_are_not_read_as_zeros(tmp_path):
    write_values(tmp_path / "values.h5", [1, 1])
    write_view(tmp_path / "a.h5", "virtual", "values.h5")
    (tmp_path / "a.h5.gz").write_bytes(gzip.compress((tmp_path / "a.h5").read_bytes()))
    assert_same(load(tmp_path / "a.h5"), [1, 1])
    assert "only from a local, uncompressed file" in refusal(tmp_path / "a.h5.gz")
    write_values(tmp_path / "values.h5", [1, 1], name="renamed")
    assert "'x' in values.h5, which is not there" in refusal(tmp_path / "a.h5")
