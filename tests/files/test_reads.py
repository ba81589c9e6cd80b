"""Each reader fills the memory that it is given, with the bits that the format's library reads."""

import gzip
import zlib

import numpy as np
import pytest

from mgreduce.files import hdf5_chunks, ranges, zarr_chunks
from tests.files.support import assert_same, load, reader_of, refusal

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CUBE = np.random.default_rng(0).normal(size=(7, 10, 12)).astype("f4")
CUBE[2:4] = 0  # Zarr leaves these chunks out.
KEYS = [np.s_[:], np.s_[2:6], np.s_[1:6, 3:9, 5:], np.s_[6, :, 11], np.s_[:, 4:5]]


def assert_reads_in_place(reader, expected, keys=KEYS):
    for key in keys:
        given = []

        def allocate(nbytes, given=given):
            given.append(np.full(nbytes, 0xAB, np.uint8))
            return given[-1]

        values = reader.read(key, allocate)
        assert_same(values, expected[key])
        [memory] = given
        assert (values.ctypes.data, values.nbytes) == (memory.ctypes.data, memory.nbytes)
        assert values.flags.forc


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("gap", "most"), [(1 << 16, 1 << 23), (1, 1 << 23), (30, 100), (1, 1)])
def test_npy(tmp_path, monkeypatch, order, gap, most):
    monkeypatch.setattr(ranges, "DISK", ranges.Reach(gap, most, 1))
    np.save(tmp_path / "a.npy", np.asarray(CUBE, order=order))
    assert_reads_in_place(reader_of(tmp_path / "a.npy"), CUBE)


def test_memory_is_not_taken_for_what_is_not_returned(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["plain"], file["packed"] = CUBE, np.arange(6, dtype="i2")
        file["packed"].attrs["scale_factor"] = np.float32(0.5)
    assert_same(reader_of(tmp_path / "a.h5", "plain").read(np.s_[::2], pytest.fail), CUBE[::2])
    unpacked = reader_of(tmp_path / "a.h5", "packed").read(np.s_[:], pytest.fail)
    assert_same(unpacked, np.arange(6, dtype="f4") / 2)


codecs = zarr.codecs
ZARRS = {
    "2-raw": {"zarr_format": 2, "compressors": None},
    "2-blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "2-zstd-fortran": {"zarr_format": 2, "compressors": numcodecs.Zstd(), "order": "F"},
    "2-gzip": {"zarr_format": 2, "compressors": numcodecs.GZip(), "fill_value": None},
    "2-lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    "2-shuffle-zlib": {
        "zarr_format": 2,
        "compressors": numcodecs.Zlib(),
        "filters": numcodecs.Shuffle(4),
    },
    "3-raw": {"compressors": None},
    "3-zstd": {},
    "3-blosc-checksum": {"compressors": [codecs.BloscCodec(), codecs.Crc32cCodec()]},
    "3-big": {"compressors": codecs.GzipCodec(), "serializer": codecs.BytesCodec(endian="big")},
    "3-fortran": {"filters": codecs.TransposeCodec(order=(2, 1, 0))},
    "3-shards": {"shards": (4, 10, 24)},
    "3-index-first": {"shards": {"shape": (2, 10, 24), "index_location": "start"}},
}


def write_zarr(path, chunks=(2, 10, 12), **how):
    zarr.create_array(path, shape=CUBE.shape, dtype=CUBE.dtype, chunks=chunks, **how)[:] = CUBE
    return path


@pytest.mark.parametrize("chunks", [(2, 10, 12), (2, 5, 8)], ids=str)
@pytest.mark.parametrize("kind", ZARRS)
def test_usual_zarr_is_decoded_without_its_library(tmp_path, monkeypatch, kind, chunks):
    monkeypatch.setattr(zarr_chunks, "_Library", pytest.fail)
    assert_reads_in_place(reader_of(write_zarr(tmp_path / "a.zarr", chunks, **ZARRS[kind])), CUBE)


@pytest.mark.parametrize(
    "how",
    [
        {"zarr_format": 2, "compressors": numcodecs.BZ2()},
        {"zarr_format": 2, "filters": numcodecs.Shuffle(2)},
        {"filters": codecs.TransposeCodec(order=(1, 0, 2))},
        {"compressors": [codecs.ZstdCodec(), codecs.GzipCodec()], "shards": (4, 10, 12)},
    ],
)
def test_other_zarr_is_left_to_its_library(tmp_path, how):
    assert_reads_in_place(reader_of(write_zarr(tmp_path / "a.zarr", **how)), CUBE)


@pytest.mark.parametrize("dtype", ["?", ">i2", "c8", "M8[s]", "m8[s]"])
def test_zarr_2_with_no_fill_value_and_no_chunk(tmp_path, dtype):
    how = {"shape": 4, "chunks": 2, "dtype": dtype, "fill_value": None, "zarr_format": 2}
    array = zarr.create_array(tmp_path / "a.zarr", **how)
    array[:2] = np.ones(2, dtype)
    assert_same(load(tmp_path / "a.zarr", "data"), array[:])


@pytest.mark.parametrize("name", [None, "blosc", "zstd", "lz4", "zlib", "gzip"])
def test_a_zarr_chunk_of_the_wrong_size_is_refused(tmp_path, name):
    codec = name and numcodecs.get_codec({"id": name})
    path = write_zarr(tmp_path / "a.zarr", zarr_format=2, compressors=codec)
    encode = codec.encode if codec else np.ndarray.tobytes
    whole = bytes(encode(CUBE[:2]))
    for data in (encode(CUBE[:1]), encode(CUBE[:3]), whole[:-9], whole[:7], b""):
        (path / "0.0.0").write_bytes(data)
        assert "'data', which may be truncated or corrupt (0.0.0: " in refusal(path)


@pytest.mark.parametrize("name", ["zstd", "gzip"])
def test_a_zarr_chunk_in_several_frames(tmp_path, name):
    codec = numcodecs.get_codec({"id": name})
    path = write_zarr(tmp_path / "a.zarr", zarr_format=2, compressors=codec)
    compress = gzip.compress if name == "gzip" else codec.encode
    (path / "0.0.0").write_bytes(compress(CUBE[0].tobytes()) + compress(CUBE[1].tobytes()))
    assert_same(load(path), CUBE)


@pytest.mark.parametrize(("kind", "at"), [("3-blosc-checksum", 40), ("3-shards", -10)])
def test_zarr_checksums_are_checked(tmp_path, kind, at):
    chunk = write_zarr(tmp_path / "a.zarr", **ZARRS[kind]) / "c/0/0/0"
    data = bytearray(chunk.read_bytes())
    data[at] ^= 1
    chunk.write_bytes(data)
    assert "checksum" in refusal(tmp_path / "a.zarr")


def test_a_shard_that_is_cut_short_is_refused(tmp_path):
    shard = write_zarr(tmp_path / "a.zarr", **ZARRS["3-index-first"]) / "c/0/0/0"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert "does not hold what its index describes" in refusal(tmp_path / "a.zarr")


@pytest.mark.parametrize(
    "how",
    [
        {"chunks": (2, 10, 12)},
        {"chunks": (2, 10, 12), "compression": 1, "shuffle": True},
        {"chunks": (2, 4, 5), "compression": 1, "maxshape": (None, 25, 12)},
        {"chunks": (2, 4, 5), "maxshape": (9, 30, 20)},
        {"chunks": (2, 4, 5), "maxshape": (None, None, 12), "fill_time": "never"},
    ],
    ids=str,
)
@pytest.mark.parametrize("file_how", [{}, {"libver": "latest", "userblock_size": 512}], ids=str)
def test_usual_hdf5_is_read_without_its_library(tmp_path, monkeypatch, how, file_how):
    monkeypatch.setattr(hdf5_chunks, "_SMALLEST_CHUNK", 0)
    with h5py.File(tmp_path / "a.h5", "w", **file_how) as file:
        array = file.create_dataset("x", CUBE.shape, CUBE.dtype, **how)
        array[:2], array[4:] = CUBE[:2], CUBE[4:]
    reader = reader_of(tmp_path / "a.h5")
    monkeypatch.setattr(h5py, "File", pytest.fail)
    assert_reads_in_place(reader, CUBE)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"chunks": (2, 4, 5), "fill_time": "never", "compression": "lzf"},
        {"chunks": (2, 4, 5), "maxshape": (7, None, 12)},
    ],
    ids=str,
)
def test_other_hdf5(tmp_path, monkeypatch, how):
    monkeypatch.setattr(hdf5_chunks, "_SMALLEST_CHUNK", 0)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        array = file.create_dataset("x", CUBE.shape, CUBE.dtype, **how)
        array[:2], array[4:] = CUBE[:2], CUBE[4:]
    assert_reads_in_place(reader_of(tmp_path / "a.h5"), CUBE)


def test_a_short_hdf5_chunk_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("x", (1 << 13,), "f8", chunks=(1 << 13,), compression=1)
        array.id.write_direct_chunk((0,), zlib.compress(bytes(800)))
    assert "a.h5: cannot read 'x'" in refusal(tmp_path / "a.h5")


def test_parquet(tmp_path):
    floats = CUBE.ravel()
    counts = np.ma.masked_array(np.arange(floats.size), floats < 0)
    pq.write_table(pa.table({"x": floats, "n": counts}), tmp_path / "a.parquet", row_group_size=100)
    for name, values in (("x", floats), ("n", counts)):
        keys = [np.s_[:], np.s_[100:200], np.s_[150:777]]
        assert_reads_in_place(reader_of(tmp_path / "a.parquet", name), values, keys)
