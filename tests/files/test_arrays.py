import gzip
import io
import pickle
import sys
import zipfile

import cloudpickle
import numpy as np
import pytest

from mgreduce import files
from mgreduce.files.chunking import Chunking, Storage, plan
from tests.files.support import assert_same, dataset, load, refusal, skipped

CUBE = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6) / 7
RECORDS = np.array(
    [(1, b"a", (0.5, 1.5)), (2, b"b", (2.5, 3.5))], [("n", "i2"), ("tag", "S1"), ("xy", "f8", 2)]
)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize("chunks", [None, "64B", 3])
@pytest.mark.parametrize(
    "array",
    [
        CUBE,
        np.asfortranarray(CUBE),
        CUBE.astype(">f8"),
        CUBE.astype(np.float16),
        CUBE > 3,
        CUBE * 1j,
        np.array(2**63 + 1, np.uint64),
        np.zeros((0, 3)),
        np.array(["2024-01-01", "NaT"], "M8[s]"),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_npy(tmp_path, array, chunks):
    np.save(tmp_path / "a.npy", array)
    assert_same(load(tmp_path / "a.npy", chunks=chunks), array)


@pytest.mark.parametrize(
    "key", [1, (slice(None), -1), np.s_[::2, 4:0:-2, 1:], np.s_[None, 2:2], np.s_[..., 3]]
)
def test_slices_reach_the_file_correctly(tmp_path, key):
    np.save(tmp_path / "a.npy", CUBE)
    assert_same(files.open(tmp_path / "a.npy", chunks=3)[key].compute(), CUBE[key])


def test_chunks_that_are_far_apart_in_the_file(tmp_path):
    wide = np.arange(3 * 2**17, dtype=np.float32).reshape(3, -1)
    np.save(tmp_path / "a.npy", wide)
    assert_same(load(tmp_path / "a.npy", chunks={"dim_0": 3, "dim_1": 50_000}), wide)


def test_tasks_carry_no_data_and_no_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.ones(10**6))
    array = files.open("a.npy", chunks="4MB")
    shipped = cloudpickle.dumps(array)
    assert len(shipped) < 10_000
    assert array.name == files.open("a.npy", chunks="4MB").name
    monkeypatch.chdir("/")
    assert pickle.loads(shipped)[-1].compute() == 1
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.zeros(10**6))
    assert array.name != files.open("a.npy", chunks="4MB").name


def test_chunks_are_whole_blocks_and_run_along_what_is_reduced():
    dims, shape = ("t", "y", "x"), (1000, 2000, 3000)
    assert plan(Chunking("128MiB"), dims, shape, Storage(4, (3, 100, 100))) == (3, 2000, 3000)
    assert plan(Chunking("1B"), dims, shape, Storage(4, (3, 100, 100))) == (3, 100, 100)
    assert plan(Chunking("16MB"), dims, shape, Storage(4, fortran=True)) == (1000, 2000, 2)
    assert plan(Chunking("128MiB", frozenset("t")), dims, shape, Storage(4)) == (128, 87, 3000)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    path = tmp_path / "a.npz"
    save(path, cube=CUBE, n=3, label="hello", trap=np.array([Trap()]), table=RECORDS)
    assert_same(load(path, "cube", chunks="64B"), CUBE)
    assert_same(load(path, "n"), 3)
    assert_same(load(path, "table.xy"), RECORDS["xy"])
    assert set(skipped(path)) == {"label", "trap", "table.tag"}
    assert "pickled" in refusal(path, "trap")
    assert "cube, n, table.n, table.xy" in refusal(path)
    assert "did you mean 'cube'" in refusal(path, "cub")


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_structured_npy_with_any_names(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, 2)], [("вес", "i4"), ("b", "f4")]))
    assert_same(load(tmp_path / "a.npy", "вес"), np.int32([1]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_flipped_bit_in_an_npz_is_found(tmp_path, save):
    save(tmp_path / "a.npz", a=np.random.default_rng(0).random(10_000))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[50_000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    assert "a.npz" in refusal(tmp_path / "a.npz")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap()]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(Trap()))
    assert "pickle" in refusal(tmp_path / "a.npy")
    assert "pickle" in refusal(tmp_path / "b.npy")


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, claim)
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", header.getvalue())
    for name in ("a.npy", "a.npz"):
        assert f"{name}: truncated: its header describes 8,000," in refusal(tmp_path / name)


def test_arrays_saved_one_after_another_are_not_dropped(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, CUBE)
        np.save(file, CUBE)
    assert "several arrays" in refusal(tmp_path / "a.npy")


def test_missing_names_more_fill_values(tmp_path):
    np.save(tmp_path / "a.npy", np.int16([1, -999, 3]))
    assert load(tmp_path / "a.npy", missing=[-999, 1e9, "NA"]).tolist() == [1, None, 3]
    assert "--decimal is for text" in refusal(tmp_path / "a.npy", decimal=",")


def test_hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["plain"] = CUBE.astype(">f4")
        file.create_dataset("deep/packed", data=CUBE, chunks=(1, 5, 2), compression="gzip")
        file.create_dataset("unwritten", (2,), "i2", fillvalue=-99)
        file.create_dataset("triples", (2,), np.dtype(("f4", 3)))[...] = np.ones((2, 3))
        file["table"], file["scalar"], file["note"] = RECORDS, 2.5, "hello"
        file["flags"], file["nothing"] = CUBE > 3, h5py.Empty("f4")
        file["alias"], file["broken"] = h5py.SoftLink("/plain"), h5py.SoftLink("/gone")
        file["deep/loop"] = file["deep"]
    for name in ("plain", "/deep/packed", "alias"):
        assert_same(load(path, name, chunks="100B"), CUBE)
    assert_same(load(path, "table.xy", chunks=1), RECORDS["xy"])
    assert_same(load(path, "triples", chunks=1), np.ones((2, 3), "f4"))
    assert_same(load(path, "scalar"), 2.5)
    assert_same(load(path, "flags"), CUBE > 3)
    assert set(skipped(path)) == {"table.tag", "note", "nothing", "alias", "broken"}
    with pytest.warns(UserWarning, match="--missing=-99"):
        assert files.open(path, "unwritten").compute().tolist() == [-99, -99]


@pytest.mark.parametrize("shuffle", [False, True])
def test_large_deflated_hdf5_chunks(tmp_path, shuffle):
    h5py = pytest.importorskip("h5py")
    path, values = tmp_path / "a.h5", np.arange(250 * 230, dtype=">i4").reshape(250, 230)
    values[200:] = 1
    with h5py.File(path, "w") as file:
        how = {"chunks": (100, 100), "compression": "gzip", "shuffle": shuffle, "fillvalue": 1}
        array = file.create_dataset("a", values.shape, values.dtype, **how)
        array[:200] = values[:200]
        array.id.write_direct_chunk((0, 0), values[:100, :100].tobytes(), filter_mask=3)
        damage = array.id.get_chunk_info_by_coord((100, 0)).byte_offset + 50
    for chunks in (None, 70):
        assert_same(load(path, chunks=chunks), values)
    with open(path, "r+b") as file:
        file.seek(damage)
        file.write(b"damage")
    assert "a.h5: cannot read 'a'" in refusal(path)


def climate():
    xr = pytest.importorskip("xarray")
    grid = ("time", "y", "x")
    holed = np.where(CUBE > 3, CUBE, np.nan)
    data = xr.Dataset(
        {
            "holed": (grid, holed, {"units": "K", "grid_mapping": "crs"}),
            "packed": (grid, holed),
            "counts": ("time", np.int32([5, -1, 2**30 + 1, 7]), {"_FillValue": np.int32(-1)}),
            "lag": ("time", np.int16([1, 2, 3, 4]), {"units": "days"}),
            "scalar": 2.5,
            "crs": np.int32(0),
            "time_bnds": (("time", "nv"), np.zeros((4, 2))),
        },
        {
            "time": ("time", np.arange(4.0), {"units": "eons since then", "bounds": "time_bnds"}),
            "height": ("y", np.arange(5.0)),
        },
    )
    data["holed"].encoding["_FillValue"] = np.float32(1e20)
    packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(5), "_FillValue": -9}
    data["packed"].encoding.update(dtype="int16", **packing)
    return data


def write_climate(path, kind):
    if kind.startswith("zarr"):
        pytest.importorskip("zarr")
        climate().to_zarr(path, zarr_format=int(kind[4]), consolidated=kind == "zarr2")
        return "zarr"
    pytest.importorskip(kind)
    climate().to_netcdf(path, engine=kind.lower(), unlimited_dims=["time"])
    return kind.lower()


@pytest.mark.parametrize("kind", ["scipy", "h5netcdf", "netCDF4", "zarr2", "zarr3"])
def test_cf_conventions(tmp_path, kind):
    xr = pytest.importorskip("xarray")
    path = tmp_path / "climate"
    engine = write_climate(path, kind)
    quiet = {"consolidated": False} if engine == "zarr" else {}
    with xr.open_dataset(path, engine=engine, decode_times=False, **quiet) as reference:
        for name in ("holed", "packed", "scalar"):
            assert_same(load(path, name, chunks="100B"), reference[name].values)
    assert_same(load(path, "counts"), np.ma.masked_equal(np.int32([5, -1, 2**30 + 1, 7]), -1))
    assert_same(load(path, "lag"), np.int16([1, 2, 3, 4]))
    assert dataset(path).variables["holed"].dims == ("time", "y", "x")
    assert skipped(path) == {
        "time": "coordinate",
        "height": "coordinate",
        "crs": "grid mapping",
        "time_bnds": "cell bounds",
    }


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF4"])
def test_netcdf_as_its_own_library_writes_it(tmp_path, kind):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "a.nc", "w", format=kind) as file:
        file.mode = "fast"
        file.createDimension("n", 3)
        file.createVariable("unwritten", "f4", "n")[:2] = [1, 2]
        file.createVariable("température", "f4", "n")[:] = [1, 2, -999.9]
        file["température"].setncattr("missing_value", [np.float32(-999.9), np.float32(1)])
        file["température"].setncattr("dimensions", "n")
        file.createVariable("bytes", "i1", "n", fill_value=-1)[:] = [1, -2, -1]
        file["bytes"].setncattr("_Unsigned", "true")
    assert_same(load(tmp_path / "a.nc", "unwritten"), np.float32([1, 2, np.nan]))
    assert_same(load(tmp_path / "a.nc", "température"), np.float32([np.nan, 2, np.nan]))
    assert load(tmp_path / "a.nc", "bytes").tolist() == [1, 254, None]


def test_netcdf_groups(tmp_path):
    pytest.importorskip("h5netcdf")
    climate().to_netcdf(tmp_path / "a.nc", engine="h5netcdf", group="model/run")
    assert_same(load(tmp_path / "a.nc", "model/run/lag"), np.int16([1, 2, 3, 4]))
    assert skipped(tmp_path / "a.nc")["model/run/time_bnds"] == "cell bounds"


@pytest.mark.parametrize("kind", ["scipy", "h5netcdf"])
def test_netcdf_compressed_or_truncated(tmp_path, kind):
    write_climate(tmp_path / "a.nc", kind)
    data = (tmp_path / "a.nc").read_bytes()
    (tmp_path / "a.nc.gz").write_bytes(gzip.compress(data))
    assert_same(load(tmp_path / "a.nc.gz", "packed"), load(tmp_path / "a.nc", "packed"))
    for length in (2, 40, len(data) - 100):
        (tmp_path / "cut.nc").write_bytes(data[:length])
        assert "cut.nc: " in refusal(tmp_path / "cut.nc", "holed")


@pytest.mark.parametrize("version", [2, 3])
def test_bare_zarr(tmp_path, version):
    zarr = pytest.importorskip("zarr")
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=CUBE, chunks=(1, 5, 6), zarr_format=version)
    assert files.open(path, chunks="300B").chunks == ((2, 2), (5,), (6,))
    assert_same(load(path), CUBE)  # Its zero is data, though that is the fill value.
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for part in filter(lambda part: part.is_file(), path.rglob("*")):
            archive.write(part, part.relative_to(path))
    assert_same(load(tmp_path / "a.zip"), CUBE)
    (path / ("0.0.0" if version == 2 else "c/0/0/0")).write_bytes(b"damaged")
    assert "a.zarr: cannot read" in refusal(path)


def test_zarr_that_is_pickled_or_absurd(tmp_path):
    zarr, numcodecs = pytest.importorskip("zarr"), pytest.importorskip("numcodecs")
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    group.create_array("trap", shape=1, dtype="f8", filters=[numcodecs.Pickle()], compressors=None)
    (tmp_path / "a.zarr/trap/0").write_bytes(pickle.dumps(Trap()))
    group.create_array("vast", shape=10**17, chunks=10, dtype="f8")
    assert "pickle" in refusal(tmp_path / "a.zarr", "trap")
    assert "1,000,000 chunks" in refusal(tmp_path / "a.zarr", "vast")


def test_a_missing_library_names_the_file_and_the_extra(tmp_path, monkeypatch):
    (tmp_path / "a.nc").write_bytes(b"\x89HDF\r\n\x1a\n")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"a\.nc: needs h5py.*\[files\]"):
        files.open(tmp_path / "a.nc")


def test_zeros_that_zarr_2_makes_missing_are_pointed_out(tmp_path):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array(tmp_path / "a.zarr", data=np.int32([0, 1]), zarr_format=2)
    array.attrs["_ARRAY_DIMENSIONS"] = ["x"]
    with pytest.warns(UserWarning, match="zeros count as missing"):
        assert files.open(tmp_path / "a.zarr").compute().tolist() == [None, 1]


def test_odd_packing_attributes(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["bands"], file["x"] = [1, 2], [1, -99.9, np.float32(-99.9)]
        file["bands"].attrs["scale_factor"] = [0.5, 2]
        file["x"].attrs["missing_value"] = np.float32(-99.9)
    assert_same(load(tmp_path / "a.h5"), [1, np.nan, np.nan])
    assert "scale" in skipped(tmp_path / "a.h5")["bands"]


def test_a_virtual_array_needs_all_its_files(tmp_path):
    h5py = pytest.importorskip("h5py")
    layout = h5py.VirtualLayout((2, 2), "i8")
    for n in range(2):
        with h5py.File(tmp_path / f"{n}.h5", "w") as file:
            file["x"] = [n + 1, 5]
        layout[n] = h5py.VirtualSource(f"{n}.h5", "x", (2,))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert_same(load(tmp_path / "all.h5"), [[1, 5], [2, 5]])
    (tmp_path / "1.h5").unlink()
    assert "1.h5, which is not there" in refusal(tmp_path / "all.h5")
